"""Serving engines: how each budgets memory and forms batches."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from gpufabric.catalog.store import match_name, read_table
from gpufabric.errors import unknown_name
from gpufabric.options import Dispatcher
from gpufabric.units import GB, GIB

if TYPE_CHECKING:  # `--help` imports this module
    from gpufabric.catalog.gpus import Gpu
    from gpufabric.workloads.inference.layout import InferenceLayout

_LOGIT_BYTES = 4
_OTHER_NAMES = {"tensorrt-llm": "trtllm", "llamacpp": "llama.cpp"}


@dataclass(frozen=True)
class BatchLimits:
    """The most that one engine step takes."""

    tokens: int
    sequences: int


@dataclass(frozen=True)
class _Tier:
    """An engine's defaults from one size of GPU memory upward."""

    limits: BatchLimits
    from_bytes: int
    not_on: str | None
    tp_reserve_bytes: float
    least_reserve_bytes: float


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    share_of: Literal["all", "static", "free"] | None
    """What its `memory_share` bounds: all that it holds, its weights and KV cache, or the cache's part of
    the memory that is free."""
    memory_share: float | None
    """The default, where that is one number."""
    reserve_bytes: float
    reserve_bytes_per_token: float
    reserve_bytes_per_gpu: float
    sampler_copies: float
    reserved_output: float
    """The share of its output for which a running request holds KV cache, on average."""
    sequences_per_rank: bool
    """Under data-parallel attention, whether its limit on requests is each rank's or the replica's."""
    decoders_keep_prefixes: bool
    """Whether a replica that only decodes holds a common prefix once, and is sent only the rest."""
    speculates_in_pipelines: bool
    dispatchers: tuple[Dispatcher, ...]
    switches_dispatcher: bool
    """Whether it leaves DeepEP's low-latency mode for steps that carry prompts."""
    overlaps_experts: bool
    quantised_kv: bool
    """Whether its fp8 and fp4 checkpoints keep the KV cache in fp8."""
    layer_split: bool
    """Whether it splits only by layers, runs one batch at a time, and can leave layers on the CPU."""
    mxfp4_tile: tuple[int, int]
    """The multiples to which it pads the inputs and the width of one GPU's slice of an MXFP4 expert."""
    tiers: tuple[_Tier, ...]

    def default_limits(self, gpu: "Gpu") -> BatchLimits:
        return self._tier(gpu).limits

    def rank_limits(self, gpu: "Gpu", layout: "InferenceLayout") -> BatchLimits:
        """Of each rank that batches its own requests."""
        given, ranks = layout.max_sequences, 1 if self.sequences_per_rank else layout.schedulers
        sequences = max(given // ranks, 1) if given else self.default_limits(gpu).sequences
        return BatchLimits(layout.max_batch_tokens, sequences)

    def reserve_on(self, gpu: "Gpu", layout: "InferenceLayout", vocab_size: int) -> float:
        """Bytes for activations, buffers and CUDA graphs."""
        tier, limits = self._tier(gpu), self.rank_limits(gpu, layout)
        logits_bytes = min(limits.sequences, limits.tokens) * vocab_size * _LOGIT_BYTES
        # The activations are freed before sampling begins.
        peak = max(self.reserve_bytes_per_token * limits.tokens, self.sampler_copies * logits_bytes)
        buffers = self.tp_reserve_on(gpu, layout.tp) + self.reserve_bytes_per_gpu * layout.replica_gpus
        return max(self.reserve_bytes + peak + buffers, tier.least_reserve_bytes)

    def tp_reserve_on(self, gpu: "Gpu", tp: int) -> float:
        """The collectives' buffers, which no setting of the batch shrinks."""
        return self._tier(gpu).tp_reserve_bytes if tp > 1 else 0

    def _tier(self, gpu: "Gpu") -> _Tier:
        reached = (tier for tier in reversed(self.tiers) if gpu.memory_bytes >= tier.from_bytes)
        return next(tier for tier in reached if tier.not_on != gpu.architecture)


@lru_cache
def find_engine(typed: str) -> Engine:
    table = read_table("engines")
    found = match_name(typed, [*table, *_OTHER_NAMES])
    if found is None:
        raise unknown_name("engine", typed, table, field="engine")
    name = _OTHER_NAMES.get(found, found)
    entry = table[name]
    return Engine(
        name=name,
        title=entry["title"],
        share_of=entry.get("share_of"),
        memory_share=entry.get("memory_share"),
        reserve_bytes=entry["reserve_gb"] * GB,
        reserve_bytes_per_token=entry["reserve_mb_per_token"] * 1e6,
        reserve_bytes_per_gpu=entry.get("reserve_mb_per_gpu", 0) * 1e6,
        sampler_copies=entry.get("sampler_copies", 0),
        reserved_output=entry.get("reserved_output", 1.0),
        sequences_per_rank=entry.get("sequences_per_rank", True),
        decoders_keep_prefixes=entry.get("decoders_keep_prefixes", False),
        speculates_in_pipelines=entry.get("speculates_in_pipelines", True),
        dispatchers=("all_to_all", *entry.get("dispatchers", ())),
        switches_dispatcher=entry.get("switches_dispatcher", False),
        overlaps_experts=entry.get("overlaps_experts", False),
        quantised_kv=entry.get("quantised_kv", False),
        layer_split=entry.get("layer_split", False),
        mxfp4_tile=(entry.get("mxfp4_inputs", 1), entry.get("mxfp4_width", 1)),
        tiers=tuple(
            _Tier(
                BatchLimits(tier["batch_tokens"], tier["sequences"]),
                tier["from_gib"] * GIB,
                tier.get("not_on"),
                tier.get("tp_reserve_gb", 0) * GB,
                tier.get("least_reserve_gb", 0) * GB,
            )
            for tier in entry["limits"]
        ),
    )
