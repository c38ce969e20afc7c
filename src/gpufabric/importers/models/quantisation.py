"""The number format of each module of a quantised checkpoint, from the settings that quantisers write."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, ConfigDict, Field

from gpufabric.errors import InputError, excerpt
from gpufabric.importers.models.modules import Module, modules_of
from gpufabric.importers.models.patterns import Patterns
from gpufabric.options import Options
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.storage import PARTS, LayerStorage, Storage, resized
from gpufabric.workloads.number_formats import NumberFormat, number_format

_BY_METHOD = {
    "fp8": "fp8",
    "fbgemm_fp8": "fp8",
    "mxfp8": "fp8",
    "mxfp4": "mxfp4",
    "nvfp4": "fp4",
    "eetq": "int8",
}
# NVIDIA's Model Optimizer names an algorithm, such as W4A16_AWQ or NVFP4.
_BY_ALGORITHM = {
    "MXFP4": "mxfp4",
    "FP4": "fp4",
    "W4": "int4",
    "INT4": "int4",
    "FP8": "fp8",
    "W8": "int8",
    "INT8": "int8",
}
_MX_GROUP = 32
_USUAL_GROUP = 128
_NF4_BITS, _NF4_NESTED_BITS = 4 + 32 / 64, 4 + 8 / 64 + 32 / (64 * 256)
"""bitsandbytes has a 32-bit scale for 64 weights, which double quantisation cuts to 8 (arXiv:2305.14314)."""

_GroupSize = Annotated[int, Field(ge=-1)]
"""Weights to a scale. -1 and 0 mean a whole row."""


def _grouped(name: str, group: int | None, *, zero_points: bool = False) -> NumberFormat:
    """A format with a scale for each `group` weights: of 16 bits for integers, and of 8 for floats."""
    if name == "fp4" and group == _MX_GROUP:
        name = "mxfp4"
    if group is None:
        return number_format(name)
    bits = int(name[-1])
    extra_bits = 16 + bits * zero_points if name.startswith("int") else 8
    return resized(number_format(name), (bits + (extra_bits / group if group > 0 else 0)) / 8)


def _of_algorithm(algorithm: str, group: int | None) -> NumberFormat | None:
    name = next((name for mark, name in _BY_ALGORITHM.items() if mark in algorithm.upper()), None)
    if name == "fp8":
        group = _MX_GROUP if "MXFP8" in algorithm.upper() else None
    return _grouped(name, group) if name else None


class _Settings(Options):
    model_config = ConfigDict(extra="ignore")


class _Scheme(_Settings):
    num_bits: int
    type: Literal["int", "float"] = "int"
    group_size: _GroupSize | None = None
    symmetric: bool = True


class _Group(_Settings):
    """One of the `config_groups` of compressed-tensors. A group without weights quantises activations."""

    weights: _Scheme | None = None
    targets: tuple[str, ...] = ("Linear",)


class _Algorithm(_Settings):
    quant_algo: str
    group_size: _GroupSize | None = None


class Quantisation(_Settings):
    quant_method: str = ""
    quant_algo: str | None = None
    bits: float | None = Field(None, validation_alias=AliasChoices("bits", "w_bit"))
    group_size: _GroupSize | None = Field(None, validation_alias=AliasChoices("group_size", "q_group_size"))
    zero_point: bool = True
    weight_block_size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    bnb_4bit_use_double_quant: bool = False
    quark_dtype: str = Field("", validation_alias=AliasPath("global_quant_config", "weight", "dtype"))
    config_groups: dict[str, _Group] = Field(default_factory=dict)
    quantized_layers: dict[str, _Algorithm] = Field(default_factory=dict)
    lm_head: bool = False
    dynamic: dict[str, Any] | bool = False
    """GPTQModel's rules by regex, of which those that begin `-:` skip modules."""
    modules_to_not_convert: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ignored_layers: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    exclude_modules: tuple[str, ...] = ()
    llm_int8_skip_modules: tuple[str, ...] = ()

    @property
    def narrowest(self) -> NumberFormat:
        """The format by which the checkpoint is known."""
        formats = [*self._targeted, *filter(None, [self._default])]
        if not formats:
            raise self._not_understood(self.bits)
        return min(formats, key=lambda each: each.bytes_per_weight)

    @property
    def scale_block(self) -> int:
        if self.weight_block_size:
            return self.weight_block_size[1]
        schemes = (group.weights.group_size for group in self.config_groups.values() if group.weights)
        return max(0, *(size or 0 for size in (self.group_size, *schemes)))

    def format_of(self, module: Module, layer: int) -> NumberFormat | None:
        """None for a module that is not quantised."""
        if self._skipped.match(module.names(layer)):
            # A checkpoint that was in fp8 before a second quantiser ran keeps it where that one skips.
            return self._in_blocks if self.config_groups else None
        targeted = (each for each, targets in self._targeted.items() if targets.match(module.names(layer)))
        return next(targeted, self._default)

    @property
    def head(self) -> NumberFormat | None:
        """The output table is quantised only where the settings ask for it by name."""
        targeted = (each for each, targets in self._targeted.items() if targets.match(["lm_head"]))
        return next(targeted, self._default if self.lm_head else None)

    @cached_property
    def _skipped(self) -> Patterns:
        rules = self.dynamic if isinstance(self.dynamic, dict) else {}
        return Patterns(
            [
                *self.modules_to_not_convert,
                *self.ignore,
                *self.ignored_layers,
                *self.exclude,
                *self.exclude_modules,
                *self.llm_int8_skip_modules,
                *(f"re:{rule[2:]}" for rule in rules if rule.startswith("-:")),
            ]
        )

    @cached_property
    def _targeted(self) -> dict[NumberFormat, Patterns]:
        targets: dict[NumberFormat, list[str]] = defaultdict(list)
        for group in self.config_groups.values():
            if group.weights:
                targets[self._of_scheme(group.weights)] += [n for n in group.targets if not _is_class(n)]
        for name, entry in self.quantized_layers.items():
            if stored := _of_algorithm(entry.quant_algo, entry.group_size):
                targets[stored].append(name)
        return {stored: Patterns(names) for stored, names in targets.items() if names}

    @cached_property
    def _default(self) -> NumberFormat | None:
        """The format of the linear maps that no pattern picks out."""
        if schemes := [
            (group.weights, group.targets) for group in self.config_groups.values() if group.weights
        ]:
            general = (scheme for scheme, targets in schemes if any(map(_is_class, targets)))
            return next(map(self._of_scheme, general), None)
        method = self.quant_method.lower()
        if self._in_blocks:
            return self._in_blocks
        if method in _BY_METHOD:
            return _grouped(_BY_METHOD[method], _MX_GROUP if method == "mxfp8" else None)
        if self.quark_dtype:
            return _of_algorithm(self.quark_dtype, _MX_GROUP if self.quark_dtype == "fp4" else None)
        if stored := _of_algorithm(self.quant_algo or "", self.group_size):
            return stored
        if self.load_in_4bit:
            bits = _NF4_NESTED_BITS if self.bnb_4bit_use_double_quant else _NF4_BITS
            return resized(number_format("int4"), bits / 8)
        if self.load_in_8bit:
            return number_format("int8")
        if self.bits in (4, 8):
            group = _USUAL_GROUP if self.group_size is None else self.group_size
            return _grouped(f"int{self.bits:.0f}", group, zero_points=self.zero_point)
        return None

    @cached_property
    def _in_blocks(self) -> NumberFormat | None:
        """fp8 with a scale for each block of weights."""
        scale_bytes = {"fp8": 4, "mxfp8": 1}.get(self.quant_method.lower())
        if not (scale_bytes and self.weight_block_size):
            return None
        rows, columns = self.weight_block_size
        return resized(number_format("fp8"), 1 + scale_bytes / (rows * columns))

    def _of_scheme(self, scheme: _Scheme) -> NumberFormat:
        if scheme.num_bits == 16:
            return number_format("bf16")
        if scheme.num_bits not in (4, 8):
            raise self._not_understood(scheme.num_bits)
        name = f"{'fp' if scheme.type == 'float' else 'int'}{scheme.num_bits}"
        return _grouped(name, scheme.group_size, zero_points=not scheme.symmetric)

    def _not_understood(self, bits: float | None) -> InputError:
        return InputError(
            f"the quantisation {excerpt(self.quant_method)}{f' at {bits:g} bits' if bits else ''} is not "
            "understood. Give the unquantised model's config.json, and the nearest format with --weights."
        )


def _is_class(target: str) -> bool:
    """A target such as `Linear` names a class of modules."""
    return target[:1].isupper()


def storage_of(
    model: Model, settings: Quantisation, *, experts: NumberFormat | None, mlp_beside_experts: bool
) -> Storage:
    """`experts` is a format that the config gives the routed experts, apart from its settings."""
    wide = number_format("bf16")
    modules = {
        layer: modules_of(layer, model.hidden_size, mlp_beside_experts=mlp_beside_experts)
        for layer, _ in model.layer_kinds
    }
    layers = []
    for index, layer in enumerate(model.layers):
        parts = dict.fromkeys(PARTS, wide)
        for part, members in modules[layer].items():
            parts[part] = _mean(
                (settings.format_of(each, index) or wide, each.parameters) for each in members
            )
        if experts and layer.experts:
            parts["experts"] = experts
        layers.append(LayerStorage(**parts))
    head = None if model.tied_embeddings else settings.head
    return Storage(tuple(layers), wide, head or wide, "settings")


def _mean(modules: Iterable[tuple[NumberFormat, float]]) -> NumberFormat:
    """The format of most of the weights, at the mean size of them all."""
    counts: dict[NumberFormat, float] = defaultdict(float)
    for stored, parameters in modules:
        counts[stored] += parameters
    commonest = max(counts, key=counts.__getitem__)
    if len(counts) == 1:
        return commonest
    size_bytes = sum(stored.bytes_per_weight * count for stored, count in counts.items())
    return resized(commonest, size_bytes / sum(counts.values()))
