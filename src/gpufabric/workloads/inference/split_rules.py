"""What engines ask of a split. The catalog says which engine has which rule."""

import math
from collections.abc import Callable, Iterator

from gpufabric.workloads.inference.dispatch import low_latency_tokens
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.releases import release_of, takes_deepep
from gpufabric.workloads.inference.speculation import method_of
from gpufabric.workloads.model.compressed_attention import CompressedAttention
from gpufabric.workloads.model.mixer import Mixer
from gpufabric.workloads.model.recurrent import Recurrent

_VOCABULARY_PADDING = 64
_OTHER_TP = "Choose another --tp."

Broken = tuple[str, str] | None
"""The cause and the fix."""


def _attention_tp(pool: InferenceLayout) -> int:
    return pool.tp // pool.schedulers


def _mixers(job: InferenceJob) -> Iterator[Mixer]:
    return (layer.mixer for layer, _ in job.model.layer_kinds if layer.mixer)


def _undivided(job: InferenceJob, counts: Iterator[int], what: str) -> Broken:
    tp = _attention_tp(job.layout)
    uneven = next((count for count in counts if count % tp), None)
    return (f"a tp that does not divide the {uneven:,} {what}", _OTHER_TP) if uneven else None


def _kv_heads(job: InferenceJob) -> Broken:
    """A KV head may also be copied to several GPUs."""
    tp = _attention_tp(job.layout)
    return _undivided(job, (count for count in job.model.kv_head_counts if tp % count), "KV heads")


def _recurrent_groups(job: InferenceJob) -> Broken:
    groups = (mixer.key_heads for mixer in _mixers(job) if isinstance(mixer, Recurrent))
    return _undivided(job, (count for count in groups if count > 1), "groups of a recurrent layer")


def _output_groups(job: InferenceJob) -> Broken:
    groups = (mixer.output_groups for mixer in _mixers(job) if isinstance(mixer, CompressedAttention))
    return _undivided(job, groups, "output groups of the attention")


def _widths(job: InferenceJob) -> Broken:
    widths = (layer.mlp.width for layer, _ in job.model.layer_kinds if layer.mlp)
    return _undivided(job, widths, "units of an MLP")


def _vocabulary(job: InferenceJob) -> Broken:
    padded = math.ceil(job.model.vocab_size / _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    return _undivided(job, iter([padded]), "rows of the padded vocabulary")


def _scale_blocks(job: InferenceJob) -> Broken:
    """Weights that share a scale must stay on one GPU. Kernels for routed experts cut the blocks finer."""
    model, tp = job.model, _attention_tp(job.layout)
    if tp == 1 or not model.scale_block or job.layout.weights != model.weights:
        return None
    pairs = zip(model.layers, job.formats.storage.layers, strict=True)
    widths = {layer.mlp.width for layer, stored in pairs if layer.mlp and stored.mlp.bytes_per_weight < 2}
    if any(width / tp % model.scale_block for width in widths):
        return f"a tp that cuts the checkpoint's blocks of {model.scale_block} weights", "Lower --tp."
    return None


def _whole_experts(job: InferenceJob) -> Broken:
    experts = job.model.expert_count
    if experts % job.layout.ep:
        return f"an ep that does not divide the {experts} experts", "Choose another --ep."
    return None


def _all_experts_spread(job: InferenceJob) -> Broken:
    if 1 < job.layout.ep < job.layout.tp:
        return "an ep between 1 and tp", "Use --ep 1, or one equal to --tp."
    return None


def _data_parallel_stages(job: InferenceJob) -> Broken:
    """It numbers a rank's stages first, so a stage's experts would not lie on neighbouring GPUs."""
    if job.layout.attention_dp and job.layout.pp > 1:
        return "data-parallel attention in a pipeline of neighbouring stages", "Use --pp 1, or SGLang."
    return None


def _model_splits(job: InferenceJob) -> Broken:
    release, layout, model = release_of(job.engine.name), job.layout, job.model
    if layout.pp > 1 and model.architecture in release.unstaged_types:
        return f"a pipeline for {model.name}", "Use --pp 1, or --engine vllm."
    if layout.attention_dp and not release.dispatches(model):
        return f"data-parallel attention for {model.name}", "Use --no-attention-dp, or --engine vllm."
    if layout.dispatches and layout.expert_overlap and not release.overlaps(model):
        return f"expert overlap for {model.name}", "Use --no-expert-overlap."
    if layout.attention_dp and layout.speculation and method_of(layout) in release.undivided_speculation:
        return "this speculation with data-parallel attention", "Use --no-attention-dp, or mtp or eagle."
    wants_deepep = layout.expert_overlap or layout.dispatcher not in (None, "all_to_all")
    if layout.dispatches and wants_deepep and not takes_deepep(job):
        return f"DeepEP for {layout.weights} experts on these GPUs", "Use --dispatcher all_to_all."
    return None


def _low_latency_step(job: InferenceJob) -> Broken:
    most = release_of(job.engine.name).low_latency_tokens
    if low_latency_tokens(job) > most:
        limit = "--max-sequences" if job.engine.switches_dispatcher else "--max-batch-tokens"
        cause = f"DeepEP's low-latency mode with over {most:,} tokens per rank in a step"
        return cause, f"Lower {limit}, or use --dispatcher deepep."
    return None


def _slots(job: InferenceJob) -> Broken:
    most = release_of(job.engine.name).most_sequences
    if (job.layout.max_sequences or 0) > most:
        return f"more than {most} requests at once", "Lower --max-sequences."
    return None


def _unstaged_decode(job: InferenceJob) -> Broken:
    return ("a pipeline that takes KV caches from prefill", "Use --pp 1.") if job.layout.pp > 1 else None


def _unstaged_states(job: InferenceJob) -> Broken:
    if job.layout.prefill_pool().pp > 1 and job.model.mixer_kinds & {"recurrent", "compressed"}:
        return "a prefill pipeline for recurrent or compressed layers", "Use --prefill-pp 1."
    return None


def _equal_stages(job: InferenceJob) -> Broken:
    if job.layout.pp not in (1, job.layout.prefill_pool().pp):
        return "a decode pipeline of another length than prefill's", "Use --pp 1, or equal to --prefill-pp."
    return None


def _dividing_pools(job: InferenceJob) -> Broken:
    narrow, wide = sorted(map(_attention_tp, (job.layout, job.layout.prefill_pool())))
    if wide % narrow:
        return "a prefill tp and a decode tp of which neither divides the other", "Change --prefill-tp."
    return None


Rule = Callable[[InferenceJob], Broken]

REPLICA_RULES: dict[str, Rule] = {
    "kv_heads": _kv_heads,
    "recurrent_groups": _recurrent_groups,
    "output_groups": _output_groups,
    "widths": _widths,
    "vocabulary": _vocabulary,
    "scale_blocks": _scale_blocks,
    "whole_experts": _whole_experts,
    "all_experts_spread": _all_experts_spread,
    "data_parallel_stages": _data_parallel_stages,
    "model_splits": _model_splits,
    "low_latency_step": _low_latency_step,
    "slots": _slots,
}
"""For one pool's job."""

HANDOVER_RULES: dict[str, Rule] = {
    "unstaged_decode": _unstaged_decode,
    "unstaged_states": _unstaged_states,
    "equal_stages": _equal_stages,
    "dividing_pools": _dividing_pools,
}
"""For a whole disaggregated job."""
