"""A model's shape: what its arithmetic, its memory and its traffic follow from."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from gpufabric.records import Record
from gpufabric.workloads.model.layer import Layer
from gpufabric.workloads.model.storage import Storage, uniform_storage
from gpufabric.workloads.number_formats import NumberFormat, number_format


@dataclass(frozen=True)
class Model(Record):
    """The language model of a checkpoint. Vision towers and draft heads are not among its parameters."""

    name: str
    architecture: str
    hidden_size: int
    vocab_size: int
    layers: tuple[Layer, ...] = field(repr=False)
    tied_embeddings: bool = False
    max_context: int | None = None
    learned_positions: int = 0
    weights: str = "bf16"
    """The checkpoint's number format."""
    only_experts_quantised: bool = False
    """The checkpoint keeps all but its routed experts in 16 bits."""
    checkpoint: str | None = None
    """The Hugging Face id, folder or GGUF file that a launch command names, where known."""
    assumptions: tuple[str, ...] = ()
    parameters: int = 0
    """Counted from the layers unless given."""
    active_parameters: int = 0
    """Those that one token uses. For an MoE model, its makers do not count the input embeddings."""
    storage: Storage | None = field(default=None, repr=False)
    """The size of each part, where more is known than the name of the format."""
    vision_bytes: float = 0
    draft_layers: int = 0
    """Multi-token prediction layers, which an engine loads only to speculate."""
    warnings: tuple[str, ...] = ()
    """Where the shape itself is a guess. Reports print these beside the answer."""
    draft: "Model | None" = field(default=None, repr=False)
    """A smaller model that is served with it, to speculate."""
    scale_block: int = 0
    """The neighbouring inputs whose quantised weights share a scale. 0 for a whole row or tensor."""

    def __post_init__(self) -> None:
        hidden, kinds = self.hidden_size, self.layer_kinds
        active = self.embedding_parameters + sum(n * layer.active_parameters(hidden) for layer, n in kinds)
        fixed = sum(n * (layer.mixer_parameters(hidden) + layer.mlp_parameters(hidden)) for layer, n in kinds)
        total = self.embedding_parameters + fixed + self.expert_parameters
        if self.expert_count and not self.tied_embeddings:
            active -= self.vocab_size * hidden
        object.__setattr__(self, "parameters", self.parameters or total)
        object.__setattr__(self, "active_parameters", self.active_parameters or active)

    @cached_property
    def layer_kinds(self) -> tuple[tuple[Layer, int], ...]:
        """Each distinct layer, with how many there are."""
        return tuple(Counter(self.layers).items())

    @property
    def embedding_parameters(self) -> int:
        tables = 1 if self.tied_embeddings else 2
        return (tables * self.vocab_size + self.learned_positions) * self.hidden_size

    @cached_property
    def expert_parameters(self) -> int:
        return sum(n * layer.expert_parameters(self.hidden_size) for layer, n in self.layer_kinds)

    @cached_property
    def expert_count(self) -> int:
        """Routed experts in a layer that has them; 0 for a dense model."""
        return max((layer.experts.count for layer, _ in self.layer_kinds if layer.experts), default=0)

    @cached_property
    def stream_size(self) -> int:
        """The values per token that one layer passes to the next."""
        return self.hidden_size * max(layer.streams for layer, _ in self.layer_kinds)

    @cached_property
    def routed_size(self) -> int:
        """The values per token that go to a routed expert, and come back."""
        routed = (layer.experts for layer, _ in self.layer_kinds if layer.experts)
        return max((experts.token_size(self.hidden_size) for experts in routed), default=self.hidden_size)

    @cached_property
    def heads(self) -> int:
        """The fewest query heads of any layer, which tensor parallelism must divide."""
        return min((layer.mixer.heads for layer, _ in self.layer_kinds if layer.mixer), default=1)

    @cached_property
    def kv_head_counts(self) -> frozenset[int]:
        """Of the layers whose KV heads tensor parallelism shares out."""
        mixers = (layer.mixer for layer, _ in self.layer_kinds if layer.mixer)
        return frozenset(mixer.split_kv_heads for mixer in mixers if mixer.split_kv_heads)

    @cached_property
    def mixer_kinds(self) -> frozenset[str]:
        return frozenset(layer.mixer.kind for layer, _ in self.layer_kinds if layer.mixer)

    def stored_as(self, weights: NumberFormat | None) -> Storage:
        """The checkpoint's own sizes, or those of the model converted to another format."""
        if self.storage and (weights is None or weights.name == self.weights):
            return self.storage
        weights = weights or number_format(self.weights)
        return uniform_storage(len(self.layers), weights, only_experts=self.only_experts_quantised)

    @cached_property
    def layer_bytes(self) -> tuple[float, ...]:
        shards = {layer: layer.shard(self.hidden_size) for layer, _ in self.layer_kinds}
        pairs = zip(self.layers, self.stored_as(None).layers, strict=True)
        return tuple(sum(stored.part_bytes(shards[layer]).values()) for layer, stored in pairs)

    @property
    def stored_bytes(self) -> float:
        """The language model, as its checkpoint stores it."""
        storage = self.stored_as(None)
        head = 0 if self.tied_embeddings else storage.head.bytes_per_weight
        tables = self.vocab_size * self.hidden_size * (storage.embeddings.bytes_per_weight + head)
        return sum(self.layer_bytes) + tables

    @property
    def is_gguf(self) -> bool:
        return bool(self.storage and self.storage.embeddings.gguf)

    def __hash__(self) -> int:
        return hash((self.name, self.parameters, self.weights))
