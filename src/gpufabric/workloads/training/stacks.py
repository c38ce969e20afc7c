"""Training stacks: how each works."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from gpufabric.catalog.store import match_name, read_table
from gpufabric.errors import unknown_name
from gpufabric.options import Dispatcher
from gpufabric.workloads.training.options import Width
from gpufabric.workloads.training.programs import Launcher, Program, find_program

Feature = Literal[
    "expert_overlap", "cuda_graphs", "mtp_layers", "recompute_moe", "optimizer_dtype", "chunked_loss"
]


@dataclass(frozen=True)
class Recomputation:
    """The shares of a forward pass that are run again, and of its activations that are kept."""

    attention: float
    matmul: float
    elementwise: float
    keeps: float


@dataclass(frozen=True)
class Stack:
    name: str
    title: str
    source: str
    program: Program
    zero: int
    """The default ZeRO stage."""
    zero_stages: tuple[int, ...]
    """The stages that the planner tries."""
    splits: tuple[str, ...]
    """The options that the planner varies, beside the ZeRO stage, the micro-batch and recomputation."""
    flash_attention: bool
    """This and the next two are defaults."""
    sequence_parallel: bool
    reduce_dtype: Width
    bucket_bytes: float
    """Gradients are reduced in buckets of this size, or of `bucket_bytes_per_rank` a member if larger."""
    selective: Recomputation
    selective_with_experts: Recomputation
    bucket_bytes_per_rank: float = 0.0
    reduces_after_backward: tuple[int, ...] = ()
    """The ZeRO stages at which whole gradients are all-reduced after the backward pass, with no overlap."""
    balances_stages: bool = False
    """The last pipeline stage gives up layers to make room for the logits."""
    shortens_last_stage: bool = False
    """Where the layers do not divide evenly, the last stage takes the whole shortfall."""
    dispatchers: tuple[Dispatcher, ...] = ("all_to_all",)
    features: tuple[Feature, ...] = ()

    @property
    def launcher(self) -> Launcher:
        return self.program.launcher

    def lacks(self, options: Mapping[str, object]) -> list[str]:
        """The flags of the options that ask for what this stack cannot do."""
        asked: dict[Feature, object] = {
            "expert_overlap": options.get("expert_overlap") and "--expert-overlap",
            "cuda_graphs": options.get("cuda_graphs") in ("partial", "full") and "--cuda-graphs",
            "mtp_layers": options.get("mtp_layers") and "--mtp-layers",
            "recompute_moe": options.get("recompute") == "moe" and "--recompute moe",
            "optimizer_dtype": options.get("optimizer_dtype") == "bf16" and "--optimizer-dtype bf16",
            "chunked_loss": options.get("chunked_loss") and "--chunked-loss",
        }
        flags = [str(flag) for feature, flag in asked.items() if flag and feature not in self.features]
        if (dispatcher := options.get("dispatcher")) not in (None, *self.dispatchers):
            flags.append(f"--dispatcher {dispatcher}")
        return flags


def stack_names() -> tuple[str, ...]:
    return tuple(read_table("training_stacks")["stacks"])


@lru_cache
def find_stack(name: str) -> Stack:
    found = match_name(name, stack_names())
    if found is None:
        raise unknown_name("stack", name, stack_names(), field="stack")
    entry: dict[str, Any] = dict(read_table("training_stacks")["stacks"][found])
    entry |= {key: tuple(value) for key, value in entry.items() if isinstance(value, list)}
    entry["selective_with_experts"] = Recomputation(**entry.get("selective_with_experts", entry["selective"]))
    entry["selective"] = Recomputation(**entry["selective"])
    entry["program"] = find_program(entry["program"])
    return Stack(name=found, **entry)
