"""What a replica's GPUs send each other in an engine step. The Fabric prices all of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpufabric.arrays import Floats
from gpufabric.collectives.fabric import Dispatcher, Op, Pattern, TokenRouting
from gpufabric.workloads.compute import ACTIVATION_BYTES, native_arithmetic
from gpufabric.workloads.inference.demand import Batch
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.placement import crosses_network, groups_of
from gpufabric.workloads.inference.releases import takes_all_to_all
from gpufabric.workloads.inference.stages import Pipeline
from gpufabric.workloads.inference.step import Part
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.experts import Experts


@dataclass(frozen=True, eq=False)
class StepCollective:
    """A collective that recurs in every step, in all replicas at once."""

    part: Part
    pattern: Pattern
    size_bytes: Callable[[Batch], Floats]
    """From the batch of the busiest GPU."""
    counts: Floats
    """How often each stage runs it in a step."""
    with_prompts: bool | None = None
    """Whether it runs only in the steps that carry prompts, or only in the others. None is all steps."""

    def runs_in(self, batch: Batch) -> Floats:
        carrying = batch.prefill_tokens > 0
        return np.ones(len(carrying)) if self.with_prompts is None else (carrying == self.with_prompts) * 1.0


def transfers_of(job: InferenceJob, pipeline: Pipeline, dispatcher: Dispatcher) -> list[StepCollective]:
    """The collectives inside the stages."""
    model, layout = job.model, job.layout
    if layout.tp == 1:
        return []
    if layout.attention_dp:
        return _expert_transfers(job, pipeline, dispatcher) if model.expert_count else []
    groups = groups_of(layout, layout.tp)
    reductions = StepCollective(
        "tensor_parallel",
        Pattern("all_reduce", groups, library="engine"),
        _per_token(model.hidden_size * ACTIVATION_BYTES),
        pipeline.summed([shard.blocks for shard in pipeline.shards]),
    )
    if job.fidelity == "textbook":
        return [reductions]
    gathering = StepCollective(
        "tensor_parallel",
        Pattern("all_gather", groups),
        lambda batch: batch.logit_rows * (model.vocab_size * ACTIVATION_BYTES),
        np.eye(layout.pp)[-1],
    )
    return [reductions, gathering]


def hop_of(model: Model, layout: InferenceLayout) -> StepCollective | None:
    """Each GPU of a stage passes its share of the activations to its counterpart in the next."""
    if layout.pp == 1:
        return None
    return StepCollective(
        "pipeline_hops",
        Pattern("send", groups_of(layout, layout.pp, stride=layout.tp)),
        _per_token(model.stream_size * ACTIVATION_BYTES * layout.schedulers / layout.tp),
        1 - np.eye(layout.pp)[-1],
    )


def uses_all_to_all(job: InferenceJob) -> bool:
    """Sending each token only to its experts pays once there are more GPUs than experts per token.

    The engines have kernels for it only inside Blackwell's NVLink. Elsewhere every GPU gathers every token.
    """
    layout = job.layout
    has_kernels = takes_all_to_all(job) and not crosses_network(job.system, layout.tp)
    pays = layout.dispatches and bool(job.model.expert_count) and layout.ep > _routed(job.model).per_token
    return pays and (has_kernels or job.fidelity == "textbook")


def _expert_transfers(job: InferenceJob, pipeline: Pipeline, dispatcher: Dispatcher) -> list[StepCollective]:
    transfers = _exchange(job, pipeline, dispatcher)
    if dispatcher != "deepep_low_latency" or not job.engine.switches_dispatcher:
        return transfers
    return [replace(each, with_prompts=False) for each in transfers] + [
        replace(each, with_prompts=True) for each in _exchange(job, pipeline, "deepep")
    ]


def _exchange(job: InferenceJob, pipeline: Pipeline, dispatcher: Dispatcher) -> list[StepCollective]:
    """Tokens go out to the experts in the experts' own precision, and come back in 16 bits."""
    model, layout, experts, weights = job.model, job.layout, _routed(job.model), pipeline.formats.weights
    quantised = native_arithmetic(pipeline.gpus[0], weights.arithmetic) != "16bit"
    out_bytes = weights.bytes_per_weight if quantised else ACTIVATION_BYTES
    ops: tuple[Op, Op] = ("all_gather", "reduce_scatter")
    copies: float = layout.tp
    routing = None
    if dispatcher != "all_to_all":
        top_nodes = experts.top_nodes(-(-layout.ep // job.system.gpus_per_node))
        ops, copies, routing = (
            ("dispatch", "combine"),
            1,
            TokenRouting(experts.per_token, dispatcher, top_nodes),
        )
    elif uses_all_to_all(job):
        ops = ("all_to_all", "all_to_all")
        # A token travels once to each GPU that holds any of its experts.
        copies = layout.ep * (1 - (1 - 1 / layout.ep) ** experts.per_token)
    groups = groups_of(layout, layout.tp)
    counts = pipeline.summed([shard.experts is not None for shard in pipeline.shards])
    return [
        StepCollective(
            "expert_exchange",
            Pattern(op, groups, routing=routing),
            _per_token(copies * model.routed_size * width),
            counts,
        )
        for op, width in zip(ops, (out_bytes, ACTIVATION_BYTES), strict=True)
    ]


def _routed(model: Model) -> Experts:
    return next(layer.experts for layer, _ in model.layer_kinds if layer.experts)


def _per_token(size_bytes: float) -> Callable[[Batch], Floats]:
    return lambda batch: batch.tokens * size_bytes
