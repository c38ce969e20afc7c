"""A model's shape as Megatron-LM's flags."""

import math
import shlex
from collections.abc import Iterable
from itertools import groupby, islice

from gpufabric.advice.launch.shell import Command
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.attention import Attention
from gpufabric.workloads.model.compressed_attention import CompressedAttention
from gpufabric.workloads.model.latent_attention import LatentAttention
from gpufabric.workloads.model.layer import Layer
from gpufabric.workloads.model.recurrent import Recurrent
from gpufabric.workloads.model.sparse_attention import SparseLatentAttention
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.traits import indexer_spacing, window_of

_COMPRESSED_SYMBOLS = {None: "W", 4: "C", 128: "H"}
_LONGEST_PERIOD = 8
_VOCAB_MULTIPLE = 128


def add_model(command: Command, job: TrainingJob, tp: int, chunks: list[int]) -> None:
    """`chunks` has the layers of each chunk of the pipeline, which a hybrid's pattern also states."""
    model, traits = job.model, job.traits
    if job.is_hybrid:
        command.add("--hybrid-layer-pattern", shlex.quote(_pattern(job, chunks)))
    else:
        command.add("--num-layers", len(model.layers))
    command.add("--mtp-num-layers", job.mtp_layers, when=job.mtp_layers)
    command.add("--hidden-size", model.hidden_size)
    multiple = _VOCAB_MULTIPLE * tp
    command.add("--padded-vocab-size", math.ceil(model.vocab_size / multiple) * multiple)
    command.add("--untie-embeddings-and-output-weights", when="untied" in traits)
    command.add("--max-position-embeddings", max(job.seq_len, model.learned_positions))
    if "rotary" in traits:
        command.add("--position-embedding-type", "none" if "mamba" in traits else "rope")
        command.add("--normalization", "RMSNorm")
        command.add("--swiglu" if "gated_mlp" in traits else "--squared-relu")
    else:
        command.add("--swiglu", when="gated_mlp" in traits)
    command.add("--disable-bias-linear", when="rotary" in traits)
    command.add("--attention-dropout", 0)
    command.add("--hidden-dropout", 0)
    _add_mlps(command, model)
    _add_attention(command, job)
    _add_latent_attention(command, model)
    _add_compressed_attention(command, model)
    _add_recurrent(command, job)


def _pattern(job: TrainingJob, chunks: list[int]) -> str:
    layers = iter(job.model.layers)
    stages = "|".join("".join(map(_symbols, islice(layers, size))) for size in chunks)
    attention = "W" if "compressed" in job.traits else "*"
    return stages + f"/{attention}{'E' if job.model.expert_count else '-'}" * job.mtp_layers


def _symbols(layer: Layer) -> str:
    if isinstance(layer.mixer, CompressedAttention):
        mixer = _COMPRESSED_SYMBOLS[layer.mixer.tokens_per_entry]
    else:
        mixer = "M" if isinstance(layer.mixer, Recurrent) else "*" if layer.mixer else ""
    return mixer + ("E" if layer.experts else "-" if layer.mlp else "")


def _by_layer(marks: Iterable[object]) -> str:
    """A 1 or a 0 for each layer, as the Python expression that Megatron reads."""
    bits = [int(bool(mark)) for mark in marks]
    choices = []
    for period in range(1, _LONGEST_PERIOD + 1):
        runs = groupby(bits[start : start + period] for start in range(0, len(bits), period))
        choices.append("+".join(f"{unit}*{len(list(run))}".replace(" ", "") for unit, run in runs))
    return shlex.quote(f"({min(choices, key=len)})")


def _add_mlps(command: Command, model: Model) -> None:
    layers = [layer for layer, _ in model.layer_kinds]
    dense = next((layer.mlp for layer in layers if layer.mlp and not layer.experts), None)
    routed = next((layer for layer in layers if layer.experts), None)
    experts = routed.experts if routed else None
    if widest := dense or (experts and experts.each):
        command.add("--ffn-hidden-size", widest.width)
    if not (routed and experts):
        return
    command.add("--num-experts", experts.count)
    command.add("--moe-ffn-hidden-size", experts.each.width)
    command.add("--moe-router-topk", experts.per_token)
    command.add("--moe-router-pre-softmax", when=experts.per_token == 1)
    command.add("--moe-router-num-groups", experts.groups, when=experts.groups > 1)
    command.add("--moe-router-group-topk", experts.top_groups, when=experts.groups > 1)
    command.add("--moe-latent-size", experts.latent_size, when=experts.latent_size)
    command.add("--moe-shared-expert-intermediate-size", routed.mlp and routed.mlp.width, when=routed.mlp)
    command.add("--moe-layer-freq", _by_layer(layer.experts for layer in model.layers), when=dense)


def _add_attention(command: Command, job: TrainingJob) -> None:
    mixers = [layer.mixer for layer in job.model.layers]
    attention = next((mixer for mixer in mixers if isinstance(mixer, Attention)), None)
    command.add("--num-attention-heads", attention.heads if attention else job.model.heads)
    if not attention:
        return
    command.add("--kv-channels", attention.head_size)
    command.add("--group-query-attention", when="grouped_queries" in job.traits)
    command.add("--num-query-groups", attention.kv_heads, when="grouped_queries" in job.traits)
    command.add("--attention-output-gate", when=attention.output_gate)
    windows = [window_of(mixer, job.seq_len) for mixer in mixers]
    if window := next(filter(None, windows), None):
        # Megatron counts the tokens before the query's own.
        command.add("--window-size", f"{window - 1},0")
        command.add("--window-attn-skip-freq", _by_layer(windows))


def _add_latent_attention(command: Command, model: Model) -> None:
    mixer = model.layers[0].mixer
    if not isinstance(mixer, LatentAttention):
        return
    command.add("--multi-latent-attention")
    command.add("--qk-layernorm")
    command.add("--q-lora-rank", mixer.query_rank, when=mixer.query_rank)
    command.add("--kv-lora-rank", mixer.kv_rank)
    command.add("--qk-head-dim", mixer.nope_size)
    command.add("--qk-pos-emb-head-dim", mixer.rope_size)
    command.add("--v-head-dim", mixer.value_size)
    if isinstance(mixer, SparseLatentAttention) and (spacing := indexer_spacing(model)):
        leading, period = spacing
        command.add("--experimental-attention-variant", "dsa")
        command.add("--dsa-indexer-topk-freq", period, when=period > 1)
        command.add("--dsa-indexer-skip-topk-offset", leading, when=period > 1)
        _add_indexer(command, mixer)


def _add_compressed_attention(command: Command, model: Model) -> None:
    mixers = [layer.mixer for layer in model.layers if isinstance(layer.mixer, CompressedAttention)]
    if not mixers:
        return
    mixer, streams = next((each for each in mixers if each.indexer), mixers[0]), model.layers[0].streams
    command.add("--multi-latent-attention")
    command.add("--qk-layernorm")
    command.add("--q-lora-rank", mixer.query_rank)
    command.add("--v-head-dim", mixer.head_size)
    command.add("--output-projection-groups", mixer.output_groups)
    command.add("--output-projection-lora-rank", mixer.output_rank)
    command.add("--csa-window-size", mixer.window)
    command.add("--enable-mhc-connections", when=streams > 1)
    command.add("--mhc-num-residual-streams", streams, when=streams > 1)
    _add_indexer(command, mixer)


def _add_indexer(command: Command, mixer: SparseLatentAttention | CompressedAttention) -> None:
    if mixer.indexer:
        command.add("--dsa-indexer-n-heads", mixer.indexer.heads)
        command.add("--dsa-indexer-head-dim", mixer.indexer.head_size)
        command.add("--dsa-indexer-topk", mixer.selected)
    command.add("--dsa-kernel-backend", "cudnn")
    command.add("--no-rope-fusion")


def _add_recurrent(command: Command, job: TrainingJob) -> None:
    mixers = [layer.mixer for layer in job.model.layers]
    mixer = next((each for each in mixers if isinstance(each, Recurrent)), None)
    if mixer and "mamba" in job.traits:
        command.add("--mamba-num-heads", mixer.heads)
        command.add("--mamba-head-dim", mixer.head_size)
        command.add("--mamba-state-dim", mixer.state_size)
        command.add("--mamba-num-groups", mixer.key_heads)
    elif mixer:
        command.add("--experimental-attention-variant", "gdn")
        command.add("--linear-attention-freq", _by_layer(isinstance(each, Recurrent) for each in mixers))
        command.add("--linear-num-value-heads", mixer.heads)
        command.add("--linear-value-head-dim", mixer.head_size)
        command.add("--linear-num-key-heads", mixer.key_heads)
        command.add("--linear-key-head-dim", mixer.state_size)
        command.add("--linear-conv-kernel-dim", mixer.conv_kernel)
