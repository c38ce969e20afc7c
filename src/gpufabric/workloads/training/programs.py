"""The programs that training launches start: what each can run, in the release that is launched."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from gpufabric.catalog.store import read_table
from gpufabric.workloads.model import Model

Launcher = Literal["megatron", "torchtitan", "trl", "nanotron"]

_SAME_SIZE = 1e-3
"""Biases and some norms are not counted in a model's parameters."""


@dataclass(frozen=True)
class Flavor:
    """One of torchtitan's own models."""

    model_type: str
    module: str
    name: str
    layers: int
    parameters: int
    seq_len: int
    """The longest that it accepts."""


@dataclass(frozen=True, eq=False)
class Program:
    release: str
    source: str
    launcher: Launcher
    vendors: tuple[str, ...]
    precisions: tuple[str, ...]
    splits: tuple[str, ...]
    """The options that may leave their defaults, beside dp and sequence parallelism."""
    zero_stages: tuple[int, ...]
    recompute: tuple[str, ...]
    rules: tuple[str, ...]
    """What it asks of a layout."""
    vendors_alone: tuple[str, ...] = ()
    """Those on whose GPUs it runs only as one process."""
    too_old: tuple[str, ...] = ()
    """This and the next are GPU architectures."""
    too_old_for_sparse_attention: tuple[str, ...] = ()
    not_with_experts: tuple[str, ...] = ()
    """The precisions that it has only for dense models."""
    flash_attention: tuple[bool, ...] = (True, False)
    widens_bf16_gradients: bool = False
    """It reduces them only in fp32."""
    builds: tuple[str, ...] | None = None
    """The traits that a model may have, where the launch states its shape."""
    needs: tuple[str, ...] = ()
    """The traits that a model must have."""
    flavors: tuple[Flavor, ...] = ()
    """The only models that it builds, where the launch names one."""
    environment: tuple[str, ...] = ()
    """What it needs whatever the layout."""
    torchrun_underscores: bool = False
    """It is older than PyTorch 2.0, which first took dashes in torchrun's flags."""
    missing_flags: tuple[str, ...] = ()
    """Flags of its launcher's newest release that this one lacks."""
    quantises: tuple[str, ...] = ()
    """The formats to which it converts a 16-bit checkpoint's frozen weights."""
    keeps_packed: tuple[str, ...] = ()
    """The formats of checkpoint that it trains adapters over as they are."""
    unpacks: tuple[str, ...] = ()
    """Those that it loads in 16 bits."""
    remote_code: tuple[str, ...] = ()
    """The model types that only a checkpoint's own code builds."""
    attention_kernels: Mapping[str, str] = field(default_factory=dict)
    """The best that a model type has, where that is not PyTorch's fused one."""

    def flavor_of(self, model: Model) -> Flavor | None:
        for flavor in self.flavors:
            alike = (flavor.model_type, flavor.layers) == (model.architecture, len(model.layers))
            if alike and math.isclose(flavor.parameters, model.parameters, rel_tol=_SAME_SIZE):
                return flavor
        return None


@lru_cache
def find_program(name: str) -> Program:
    entry: dict[str, Any] = dict(read_table("training_programs")[name])
    entry["flavors"] = [Flavor(**flavor) for flavor in entry.get("flavors", ())]
    entry |= {key: tuple(value) for key, value in entry.items() if isinstance(value, list)}
    return Program(**entry)
