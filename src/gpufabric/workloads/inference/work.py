"""The GPUs' own time in an engine step, stage by stage: the textbook's, and the calibrated model's."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpufabric.catalog.constants import Constants
from gpufabric.workloads.compute import TextbookCompute
from gpufabric.workloads.inference.demand import Batch, LayerDemand, demand_of
from gpufabric.workloads.inference.engines import Engine
from gpufabric.workloads.inference.formats import LoadedLayer
from gpufabric.workloads.inference.host import Host
from gpufabric.workloads.inference.kernels import GgmlKernels, GpuKernels
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.stages import Pipeline
from gpufabric.workloads.inference.step import Parts
from gpufabric.workloads.model import Model


class GpuWork(Protocol):
    def times_s(self, whole: Batch, own: Batch) -> Parts:
        """Each part for each stage (rows) and step (columns). `own` is one GPU's part of the batch."""
        ...


@dataclass(frozen=True)
class TextbookWork:
    """A step reads the weights once or multiplies by them, whichever takes longer at peak rates."""

    model: Model
    layout: InferenceLayout
    pipeline: Pipeline
    host: Host | None

    def times_s(self, whole: Batch, own: Batch) -> Parts:
        model, weights = self.model, self.pipeline.formats.weights
        routed = np.zeros_like(whole.tokens)
        for layer, count in model.layer_kinds:
            if layer.experts:
                held = count * layer.expert_parameters(model.hidden_size)
                routed += held * layer.experts.touched_share(whole.tokens, skew=0)
        read = model.parameters - model.expert_parameters + routed
        computes = [TextbookCompute(gpu) for gpu in self.pipeline.gpus]
        shares = self.pipeline.layers.sum(axis=1, keepdims=True) / len(model.layers) / self.layout.tp
        flops = 2.0 * model.active_parameters * whole.tokens
        on_gpus = shares * read
        if self.layout.cpu_experts:
            expert_layers = sum(count for layer, count in model.layer_kinds if layer.experts)
            on_gpus = on_gpus - self.pipeline.cpu_experts.sum(axis=1, keepdims=True) / expert_layers * routed
        reading = on_gpus * [[compute.memory_s(weights.bytes_per_weight)] for compute in computes]
        multiplying = shares * [compute.arithmetic_s(flops, weights.arithmetic) for compute in computes]
        parts: Parts = {
            "weights": np.where(reading >= multiplying, reading, 0),
            "arithmetic": np.where(reading >= multiplying, 0, multiplying),
        }
        if self.host:
            parts["cpu_layers"], parts["uploads"] = np.zeros((2, *reading.shape))
            host_bytes = (read - on_gpus.sum(axis=0)) * weights.bytes_per_weight
            parts["cpu_layers"][0] = host_bytes / self.host.memory_bytes_per_s
        return parts


class CalibratedWork:
    def __init__(self, pipeline: Pipeline, constants: Constants, engine: Engine, host: Host | None) -> None:
        self._pipeline, self._constant, self._host = pipeline, constants.of(engine.name), host
        kind = GgmlKernels if engine.layer_split else GpuKernels
        self._kernels = {gpu: kind(gpu, pipeline.formats, constants, engine.name) for gpu in pipeline.gpus}
        self._fixed_s = pipeline.kernels * [[self._kernels[gpu].kernel_s] for gpu in pipeline.gpus]
        self._stages_on = {gpu: np.array([[each == gpu] for each in pipeline.gpus]) for gpu in self._kernels}

    def times_s(self, whole: Batch, own: Batch) -> Parts:
        pipeline = self._pipeline
        kinds = [
            (demand_of(shard, loaded, pipeline.formats.kv, self._constant, whole, own), loaded)
            for shard, loaded in zip(pipeline.shards, pipeline.loaded, strict=True)
        ]
        layers, with_experts, by_gpu = pipeline.layers, pipeline.layers - pipeline.cpu_experts, []
        for gpu, kernels in self._kernels.items():
            layer_s = np.stack([kernels.layer_s(*kind) for kind in kinds], axis=1)
            experts_s = np.stack([kernels.experts_s(*kind) for kind in kinds], axis=1)
            here = self._stages_on[gpu]
            by_gpu.append((here * layers) @ layer_s + (here * with_experts) @ experts_s)
        weights_s, kv_reads_s, arithmetic_s = np.sum(by_gpu, axis=0)
        logits = self._kernels[pipeline.gpus[-1]].products_s(
            pipeline.head_bytes,
            2 * pipeline.table_parameters * own.logit_rows,
            [(pipeline.formats.storage.head, 1)],
        )
        weights_s[-1] += logits.memory_s
        arithmetic_s[-1] += logits.arithmetic_s
        parts: Parts = {
            "weights": weights_s,
            "kv_reads": kv_reads_s,
            "arithmetic": arithmetic_s,
            "overhead": self._fixed_s + np.zeros_like(own.tokens),
        }
        if self._host is not None:
            self._add_offloaded(self._host, parts, kinds)
        return parts

    def _add_offloaded(self, host: Host, parts: Parts, kinds: list[tuple[LayerDemand, LoadedLayer]]) -> None:
        """The CPU runs a small batch itself. For a large one, it sends the weights to the first GPU."""
        pipeline, first = self._pipeline, self._kernels[self._pipeline.gpus[0]]
        parts["cpu_layers"], parts["uploads"] = np.zeros((2, *parts["weights"].shape))
        counts = zip(pipeline.cpu_layers, pipeline.cpu_experts.sum(axis=0), strict=True)
        for (demand, loaded), (whole, only_experts) in zip(kinds, counts, strict=True):
            experts = (whole + only_experts) * bool(loaded.experts_bytes)
            attention_flops = demand.decode_attention_flops + demand.prefill_attention_flops
            read_bytes = whole * (demand.dense_bytes + demand.cache_bytes) + experts * demand.expert_bytes
            flops = whole * (demand.dense_flops + attention_flops) + experts * demand.expert_flops
            on_gpu_s = whole * first.layer_s(demand, loaded) + experts * first.experts_s(demand, loaded)
            on_cpu_s = host.cpu_s(read_bytes, flops, max(experts - whole, 0), self._constant)
            parts["cpu_layers"][0] += ~demand.is_batched * on_cpu_s
            parts["uploads"][0] += demand.is_batched * read_bytes / host.upload_bytes_per_s
            parts["arithmetic"][0] += demand.is_batched * on_gpu_s.sum(axis=0)
