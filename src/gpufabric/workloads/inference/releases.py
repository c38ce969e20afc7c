"""What each engine can run, in the release that its launch is written for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gpufabric.catalog.gpus import Gpu
from gpufabric.catalog.store import read_table
from gpufabric.workloads.compute import native_arithmetic
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.model import Model


@dataclass(frozen=True)
class Unsupported:
    """A combination of GPU, formats and model. An empty condition always holds."""

    cause: str
    fix: str
    on: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    kv_dtype: tuple[str, ...] = ()
    model_types: tuple[str, ...] = ()
    mixers: tuple[str, ...] = ()

    def holds(self, gpu: Gpu, model: Model, layout: InferenceLayout) -> bool:
        conditions = (
            (self.on, {gpu.architecture}),
            (self.weights, {layout.weights}),
            (self.kv_dtype, {layout.kv_dtype}),
            (self.model_types, {model.architecture}),
            (self.mixers, model.mixer_kinds),
        )
        return all(not listed or not actual.isdisjoint(listed) for listed, actual in conditions)


@dataclass(frozen=True)
class Release:
    release: str
    router: str
    """The release of what stands in front of several servers."""
    source: str
    port: int
    """Where it takes requests by default."""
    vendors: tuple[str, ...]
    rules: tuple[str, ...]
    """What it asks of a split."""
    refuses: tuple[Unsupported, ...]
    low_latency_tokens: int = 0
    """The most that a rank can send in a step of DeepEP's low-latency mode."""
    most_sequences: int = 0
    balances_experts: bool = False
    unbalanced_weights: tuple[str, ...] = ()
    """The formats of experts that its load balancer cannot move."""
    unstaged_types: tuple[str, ...] = ()
    """The model types that it cannot split into pipeline stages."""
    dispatch_types: tuple[str, ...] | None = None
    """Those with data-parallel attention, dispatchers and a load balancer. None for all."""
    overlap_types: tuple[str, ...] | None = None
    """Those whose exchange with the experts it can overlap. None for all."""
    overlaps_hybrids: bool = True
    """Whether it does so for multimodal models, and those with recurrent layers."""
    dispatches_unpacked: bool = True
    """Whether DeepEP can feed the kernels that unpack quantised experts to 16 bits."""
    no_deepep_weights: tuple[str, ...] = ()
    no_all_to_all_weights: tuple[str, ...] = ()
    """The formats of experts whose kernels cannot follow each dispatcher."""
    deep_gemm_types: tuple[str, ...] = ()
    """The model types whose default kernels cannot follow DeepEP, so that DeepGEMM must be named."""
    undivided_speculation: tuple[str, ...] = ()
    """The methods that do not go with data-parallel attention."""

    def dispatches(self, model: Model) -> bool:
        return self.dispatch_types is None or model.architecture in self.dispatch_types

    def overlaps(self, model: Model) -> bool:
        if not self.overlaps_hybrids and (is_multimodal(model) or "recurrent" in model.mixer_kinds):
            return False
        return self.overlap_types is None or model.architecture in self.overlap_types


@lru_cache
def release_of(engine: str) -> Release:
    entry = dict(read_table("engine_releases")["engines"][engine])
    entry["refuses"] = [_unsupported(each) for each in entry["refuses"]]
    return Release(**_frozen(entry))


def has_load_balancer(job: InferenceJob) -> bool:
    release = release_of(job.engine.name)
    can_move = job.layout.weights not in release.unbalanced_weights
    return release.balances_experts and can_move and release.dispatches(job.model)


def takes_deepep(job: InferenceJob) -> bool:
    release, weights = release_of(job.engine.name), job.weights
    is_unpacked = (
        weights.bytes_per_weight < 2 and native_arithmetic(job.gpu_models[0], weights.arithmetic) == "16bit"
    )
    has_kernels = job.layout.weights not in release.no_deepep_weights
    return has_kernels and (release.dispatches_unpacked or not is_unpacked)


def takes_all_to_all(job: InferenceJob) -> bool:
    """The engines have kernels for it only on Blackwell."""
    is_refused = job.layout.weights in release_of(job.engine.name).no_all_to_all_weights
    return job.gpu_models[0].architecture == "blackwell" and not is_refused


def is_multimodal(model: Model) -> bool:
    """The language part of such a checkpoint has a `model_type` of its own."""
    return bool(model.vision_bytes) or model.architecture.endswith("_text")


def runs_remote_code(model: Model) -> bool:
    return model.architecture in read_table("engine_releases")["remote_code"]


def _unsupported(entry: Mapping[str, Any]) -> Unsupported:
    keys, generations = dict(entry), read_table("engine_releases")["nvidia_generations"]
    if "before" in keys:
        keys["on"] = generations[: generations.index(keys.pop("before"))]
    return Unsupported(**_frozen(keys))


def _frozen(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
