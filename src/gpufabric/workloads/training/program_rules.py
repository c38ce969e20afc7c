"""What programs ask of a layout. `training_programs.toml` names the rules of each.

A rule's `field` is the last column that it reads, in the order in which the search fills them in.
"""

import math
from functools import lru_cache
from itertools import accumulate

import numpy as np

from gpufabric.options import flag
from gpufabric.workloads.model.recurrent import Recurrent
from gpufabric.workloads.model.sparse_attention import SparseLatentAttention
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import Array, Layouts
from gpufabric.workloads.training.programs import Program
from gpufabric.workloads.training.rules import Rule
from gpufabric.workloads.training.split import Split, chunk_layers

_DEEPEP_NODE_GPUS = 8
"""Between nodes, DeepEP takes only whole nodes of so many GPUs."""


def _kv_heads(job: TrainingJob) -> int:
    return math.gcd(*job.model.kv_head_counts) or job.model.heads


def _micro_batches(job: TrainingJob, x: Layouts) -> Array:
    return np.asarray(job.global_batch // (x.dp * x.micro_batch))


def _cuts_a_width(job: TrainingJob, x: Layouts) -> Array:
    layers = [layer for layer, _ in job.model.layer_kinds]
    dense = math.gcd(*(layer.mlp.width for layer in layers if layer.mlp))
    routed = math.gcd(*(layer.experts.each.width for layer in layers if layer.experts))
    return np.asarray((dense % x.tp != 0) | (routed % x.expert_tp != 0))


def _cuts_a_recurrent_head(job: TrainingJob, x: Layouts) -> Array:
    """Mamba alone copies its groups over cp."""
    mixers = [layer.mixer for layer, _ in job.model.layer_kinds if isinstance(layer.mixer, Recurrent)]
    heads, groups = math.gcd(*(m.heads for m in mixers)), math.gcd(*(m.key_heads for m in mixers))
    ways = x.tp * x.cp
    copied = ("mamba" in job.traits) & (groups % x.tp == 0) & (ways % max(groups, 1) == 0)
    return np.asarray((heads % ways != 0) | (groups % ways != 0) & ~copied)


def _has_unequal_middle(job: TrainingJob, x: Layouts) -> Array:
    longer = (job.layers - job.layers // x.pp) % np.maximum(x.pp - 1, 1)
    return np.asarray((longer != 0) & (longer != x.pp - 2))


def _parts_an_indexer(job: TrainingJob, x: Layouts) -> Array:
    """A selection of tokens does not pass between chunks, and an MTP layer copies the layer before it."""
    broken = np.zeros(len(x), dtype=bool)
    if "sparse_mla" not in job.traits:
        return broken
    mixers = enumerate(layer.mixer for layer in job.model.layers)
    starts = {n for n, mixer in mixers if isinstance(mixer, SparseLatentAttention) and mixer.indexer}
    _, rows, kinds = np.unique(
        x.pp * (x.vpp.max(initial=1) + 1) + x.vpp, return_index=True, return_inverse=True
    )
    split = Split(job, x.take(rows))
    for kind, row in enumerate(rows):
        chunks = chunk_layers(split.stage_layers(kind), int(x.vpp[row]), job.mtp_layers)
        broken[kinds == kind] = not starts.issuperset(accumulate(chunks[:-1]))
    return broken


def _cuts_a_dispatchers_group(job: TrainingJob, x: Layouts) -> Array:
    whole_nodes = (x.ep % _DEEPEP_NODE_GPUS == 0) & (job.island_gpus == job.node_gpus == _DEEPEP_NODE_GPUS)
    across = x.has("dispatcher", "deepep") & (x.ep > job.node_gpus) & ~whole_nodes
    return np.asarray((x.dispatcher > 0) & (x.expert_tp > 1) | across)


def _cannot_pair(job: TrainingJob, x: Layouts) -> Array:
    """Megatron pairs one chunk's forward pass with another's backward, and recomputes neither whole."""
    paired = ((x.pp == 1) | (x.vpp > 1)) & (x.zero < 2) & (job.mtp_layers <= 1 and not job.is_hybrid)
    return np.asarray((x.expert_overlap > 0) & ~(paired & x.has("recompute", "none", "selective")))


def _has_changing_shapes(job: TrainingJob, x: Layouts) -> Array:
    """A full graph needs fixed shapes: HybridEP's, and those of the fused experts of MXFP8."""
    fused = job.gpu.architecture == "blackwell" and job.arithmetic == "fp8"
    fixed = x.has("dispatcher", "hybridep") & fused | (not job.model.expert_count)
    return np.asarray(x.has("cuda_graphs", "full") & ~fixed)


_RULES = {
    "kv_heads": Rule(
        "tp",
        lambda job, x: _kv_heads(job) % x.tp != 0,
        "tp must divide the model's KV heads",
        "Lower --tp.",
    ),
    "kv_heads_or_copies": Rule(
        "tp",
        lambda job, x: (_kv_heads(job) % x.tp != 0) & (x.tp % _kv_heads(job) != 0),
        "tp must divide the model's KV heads, or be a multiple of them",
        "Choose another --tp than {tp}.",
    ),
    "untied_stages": Rule(
        "pp",
        lambda job, x: (x.pp > 1) & job.model.tied_embeddings,
        "tied embeddings cannot be split into pipeline stages",
        "Use --pp 1.",
    ),
    "equal_stages": Rule(
        "pp",
        lambda job, x: job.layers % x.pp != 0,
        "pp must divide the model's layers",
        "Choose another --pp than {pp}.",
    ),
    "equal_middle_stages": Rule(
        "pp",
        _has_unequal_middle,
        "only the first and last stages may have fewer layers than the rest",
        "Choose a --pp that divides the layers.",
    ),
    "whole_compressed_attention": Rule(
        "cp",
        lambda job, x: (x.tp * x.cp > 1) & ("compressed" in job.traits),
        "compressed attention takes neither tp nor a ring of cp",
        "Use --tp 1 and --cp 1.",
    ),
    "recurrent_heads": Rule(
        "cp",
        _cuts_a_recurrent_head,
        "tp × cp must divide the heads and groups of the recurrent layers",
        "Lower --tp or --cp.",
    ),
    "sequence_halves": Rule(
        "cp",
        lambda job, x: (x.cp > 1) & (job.seq_len % (2 * x.cp) != 0),
        "2 × cp must divide the sequence",
        "Change --cp or --seq-len.",
    ),
    "ring_attention": Rule(
        "cp",
        lambda job, x: (x.cp > 1) & ("window" in job.traits or not job.flash_attention),
        "the ring of cp needs flash attention, and takes no sliding window",
        "Use --cp 1.",
    ),
    "widths": Rule(
        "ep",
        _cuts_a_width,
        "tp must divide the width of each MLP",
        "Choose another --tp than {tp}.",
    ),
    "whole_experts": Rule(
        "ep",
        lambda job, x: (x.expert_tp > 1) & bool(job.model.expert_count),
        "ep must be a multiple of tp, since experts are not sliced",
        "Use --ep {tp} or a multiple, or lower --tp.",
    ),
    "filled_pipeline": Rule(
        "micro_batch",
        lambda job, x: _micro_batches(job, x) < x.pp,
        "a pipeline needs as many micro-batches as stages",
        "Raise --global-batch, or lower --micro-batch or --pp.",
    ),
    "nearly_filled_pipeline": Rule(
        "micro_batch",
        lambda job, x: _micro_batches(job, x) < x.pp - 1,
        "a pipeline needs at least pp − 1 micro-batches",
        "Raise --global-batch, or lower --micro-batch or --pp.",
    ),
    "whole_rounds": Rule(
        "vpp",
        lambda job, x: (x.vpp > 1) & (_micro_batches(job, x) % x.pp != 0),
        "interleaving needs a multiple of pp micro-batches",
        "Change --global-batch, or use --vpp 1.",
    ),
    "equal_chunks": Rule(
        "vpp",
        lambda job, x: (x.vpp > 1) & (x.pp > 1) & (job.layers % (x.pp * x.vpp) != 0),
        "interleaving needs pp × vpp to divide the model's layers",
        "Change --pp or --vpp.",
    ),
    "layer_a_chunk": Rule(
        "vpp",
        lambda job, x: (x.pp > 1) & (x.pp * x.vpp > job.layers),
        "each chunk of a pipeline needs a layer",
        "Lower --pp or --vpp.",
    ),
    "whole_indexers": Rule(
        "vpp",
        _parts_an_indexer,
        "each chunk of a pipeline must start at a layer that has an indexer",
        "Change --pp or --vpp.",
    ),
    "three_stages": Rule(
        "vpp",
        lambda job, x: (x.vpp > 1) & (x.pp == 2),
        "interleaving needs more than two stages",
        "Raise --pp, or use --vpp 1.",
    ),
    "fsdp_without_stages": Rule(
        "zero",
        lambda job, x: (x.zero >= 2) & (x.pp > 1),
        "ZeRO 2 and 3 are launched only without a pipeline",
        "Use --zero 1, or --pp 1.",
    ),
    "sharded_moments": Rule(
        "zero",
        lambda job, x: (x.zero == 0) & (x.replicas > 1) & (job.optimizer_dtype == "bf16"),
        "only its sharded optimizer keeps Adam's moments in bf16",
        "Use --zero 1.",
    ),
    "shardable_weights": Rule(
        "zero",
        lambda job, x: (x.zero == 3) & (x.replicas > 1) & (not job.frozen_weights_shard),
        "frozen weights are sharded only in 16 bits, or in 4 from a 16-bit checkpoint",
        "Use --zero 0, or another --weights.",
    ),
    "shards_span_groups": Rule(
        "shard_gpus",
        lambda job, x: (x.shard_gpus % x.cp != 0) | (x.shard_gpus * x.tp % x.ep != 0),
        "the GPUs that share one copy of the weights must hold whole cp and ep groups",
        "Use --zero 3, without --shard-gpus.",
    ),
    "scattered_sequence": Rule(
        "sequence_parallel",
        lambda job, x: (x.sequence_parallel > 0) & (job.seq_len % (x.tp * x.cp) != 0),
        "sequence parallelism needs tp × cp to divide the sequence",
        "Change --seq-len or --tp.",
    ),
    "experts_scattered": Rule(
        "sequence_parallel",
        lambda job, x: (x.sequence_parallel == 0) & (x.tp > 1) & bool(job.model.expert_count),
        "experts under tp need sequence parallelism",
        "Add --sequence-parallel.",
    ),
    "paired_passes": Rule(
        "expert_overlap",
        _cannot_pair,
        "expert overlap needs interleaved stages or none, ZeRO 0 or 1, at most selective recomputation, "
        "at most one MTP layer, and no Mamba layers or compressed attention",
        "Omit --expert-overlap.",
    ),
    "dispatcher_groups": Rule(
        "dispatcher",
        _cuts_a_dispatchers_group,
        "the dispatcher needs whole experts, and between nodes DeepEP needs whole nodes of 8 GPUs",
        "Change --ep, or omit --dispatcher.",
    ),
    "dispatcher_bf16": Rule(
        "dispatcher",
        lambda job, x: (x.dispatcher > 0) & (job.precision == "fp16"),
        "the dispatcher does not carry fp16",
        "Use --precision bf16, or omit --dispatcher.",
    ),
    "dispatcher_bf16_only": Rule(
        "dispatcher",
        lambda job, x: (x.dispatcher > 0) & (job.arithmetic == "fp8"),
        "DeepEP does not pad the tokens as MXFP8 experts need",
        "Use --precision bf16, or omit --dispatcher.",
    ),
    "graphs": Rule(
        "cuda_graphs",
        lambda job, x: (x.cuda_graphs > 0) & ((x.zero >= 2) | x.has("recompute", "moe", "full")),
        "CUDA graphs need ZeRO 0 or 1, and at most selective recomputation",
        "Omit --cuda-graphs.",
    ),
    "full_graph": Rule(
        "cuda_graphs",
        _has_changing_shapes,
        "a full CUDA graph of an MoE model needs HybridEP and MXFP8",
        "Use --cuda-graphs partial.",
    ),
}

_SPLITS = {
    **{
        name: Rule(
            name,
            lambda job, x, name=name: getattr(x, name) > 1,  # type: ignore[misc]
            f"it has no {words}",
            f"Omit {flag(name)}.",
        )
        for name, words in (
            ("tp", "tensor parallelism"),
            ("pp", "pipeline parallelism"),
            ("cp", "context parallelism"),
            ("ep", "expert parallelism"),
            ("vpp", "interleaving"),
        )
    },
    "placement": Rule(
        "placement",
        lambda job, x: (x.placement > 0) & (x.pp > 1) & (x.dp > 1),
        "it has only one order of ranks",
        "Omit --placement.",
    ),
    "shard_gpus": Rule(
        "shard_gpus",
        lambda job, x: (x.zero > 0) & (x.shard_gpus < x.replicas),
        "it has no hybrid sharding",
        "Omit --shard-gpus.",
    ),
}
"""The rule of a program that lacks a split."""


@lru_cache
def rules_of(program: Program) -> tuple[Rule, ...]:
    zero = Rule(
        "zero",
        lambda job, x: x.zero > max(program.zero_stages),
        f"it has no ZeRO stage above {max(program.zero_stages)}",
        "Lower --zero.",
    )
    recompute = Rule(
        "recompute",
        lambda job, x: ~x.has("recompute", *program.recompute),
        f"it takes only --recompute {' or '.join(program.recompute)}",
        "Use one of those.",
    )
    lacking = (rule for name, rule in _SPLITS.items() if name not in program.splits)
    return (*lacking, zero, recompute, *(_RULES[name] for name in program.rules))


def keeps(rules: tuple[Rule, ...], job: TrainingJob, x: Layouts, *columns: str) -> Array:
    """Whether each layout keeps the rules on these columns."""
    kept = np.ones(len(x), dtype=bool)
    for rule in rules:
        if rule.field in columns:
            kept &= ~rule.broken(job, x)
    return kept
