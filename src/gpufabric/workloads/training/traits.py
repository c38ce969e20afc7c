"""How a model departs from GPT-2. A program builds only those whose every trait it has."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from gpufabric.workloads.model import Model
from gpufabric.workloads.model.attention import Attention
from gpufabric.workloads.model.latent_attention import LatentAttention
from gpufabric.workloads.model.layer import Layer
from gpufabric.workloads.model.mixer import Mixer
from gpufabric.workloads.model.recurrent import DeltaAttention, Recurrent
from gpufabric.workloads.model.sparse_attention import SparseLatentAttention

TRAITS = {
    "block_sparse": "block-sparse attention",
    "compressed": "compressed attention",
    "sparse_mla": "sparse latent attention",
    "kimi_delta": "Kimi Delta Attention",
    "mamba": "Mamba layers",
    "gated_delta": "gated linear attention",
    "mla": "latent attention",
    "unlike_layers": "layers of unlike shapes",
    "latent_experts": "latent experts",
    "experts": "routed experts",
    "dense_beside_experts": "shared experts or dense layers among those of experts",
    "chunks": "chunked attention",
    "window": "sliding windows",
    "latent_variant": "latent attention with a gate or a window",
    "output_gate": "gated attention",
    "value_size": "values of another size than the keys",
    "head_size": "heads that do not add up to the hidden size",
    "grouped_queries": "grouped-query attention",
    "gated_mlp": "gated MLPs",
    "rotary": "rotary positions",
    "untied": "untied embeddings",
}
"""In words, the rarest first."""
_CHUNKED = "llama4_text"
"""The model type whose windows are fixed chunks."""


@lru_cache(maxsize=64)
def traits_of(model: Model, seq_len: int) -> tuple[str, ...]:
    layers = [layer for layer, _ in model.layer_kinds]
    experts = [layer.experts for layer in layers if layer.experts]
    mlps = [*(layer.mlp for layer in layers if layer.mlp), *(each.each for each in experts)]
    held = {
        "rotary": not model.learned_positions,
        "untied": not model.tied_embeddings,
        "gated_mlp": any(mlp.gated for mlp in mlps),
        "experts": experts,
        "latent_experts": any(each.latent_size for each in experts),
        "dense_beside_experts": experts and any(layer.mlp for layer in layers),
        "unlike_layers": _has_unlike_layers(model, seq_len),
    }
    found = {name for name, has in held.items() if has}
    found.update(name for layer in layers for name in _mixer_traits(model, layer, seq_len))
    return tuple(name for name in TRAITS if name in found)


def window_of(mixer: Mixer | None, seq_len: int) -> int | None:
    """A window that holds the whole sequence is none."""
    window = mixer.window if isinstance(mixer, Attention | LatentAttention) else None
    return window if window and window < seq_len else None


def indexer_spacing(model: Model) -> tuple[int, int] | None:
    """The leading layers that each have an indexer, and the period of the later ones. None if irregular."""
    mixers = [layer.mixer for layer in model.layers]
    indexed = [isinstance(mixer, SparseLatentAttention) and bool(mixer.indexer) for mixer in mixers]
    leading = [*indexed, False].index(False)
    period = max((b - a for a, b in pairwise(n for n, has in enumerate(indexed) if has)), default=1)
    regular = [max(number - leading, 0) % period == 0 for number in range(1, len(mixers) + 1)]
    return (leading, period) if regular == indexed else None


def _mixer_traits(model: Model, layer: Layer, seq_len: int) -> Iterator[str]:
    mixer = layer.mixer
    if isinstance(mixer, DeltaAttention):
        yield "kimi_delta"
    elif isinstance(mixer, Recurrent):
        # A Mamba block is a layer by itself.
        yield "gated_delta" if layer.mlp or layer.experts else "mamba"
    elif mixer:
        yield mixer.kind
    if isinstance(mixer, LatentAttention) and (mixer.output_gate or window_of(mixer, seq_len)):
        yield "latent_variant"
    if isinstance(mixer, Attention):
        held = {
            "chunks" if model.architecture == _CHUNKED else "window": window_of(mixer, seq_len),
            "grouped_queries": mixer.kv_heads < mixer.heads,
            "head_size": mixer.heads * mixer.head_size != model.hidden_size,
            "value_size": mixer.value_size not in (None, mixer.head_size),
            "output_gate": mixer.output_gate,
        }
        yield from (name for name, has in held.items() if has)


def _has_unlike_layers(model: Model, seq_len: int) -> bool:
    """Whether one set of flags cannot describe every block of a kind."""
    layers = [layer for layer, _ in model.layer_kinds]
    mixers = [layer.mixer for layer in layers]
    shapes = (
        {replace(mixer, window=None) for mixer in mixers if isinstance(mixer, Attention)},
        {mixer for mixer in mixers if isinstance(mixer, Recurrent)},
        {window_of(mixer, seq_len) for mixer in mixers} - {None},
        {layer.mlp for layer in layers if layer.mlp and not layer.experts},
        {(layer.experts, layer.mlp) for layer in layers if layer.experts},
    )
    # Only Mamba's hybrids have a pattern that can leave a block out of a layer.
    partial = any(not layer.mixer or not (layer.mlp or layer.experts) for layer in layers)
    return (
        any(len(kinds) > 1 for kinds in shapes)
        or (partial and "recurrent" not in model.mixer_kinds)
        or ("sparse_mla" in model.mixer_kinds and not indexer_spacing(model))
    )
