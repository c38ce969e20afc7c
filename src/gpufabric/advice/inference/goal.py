"""What a plan is asked for: the options held fixed, the latency targets, and the objective."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gpufabric.collectives.fabric import Fidelity
from gpufabric.collectives.fidelity import for_search
from gpufabric.errors import InputError
from gpufabric.options import ANY_CASE, Seconds
from gpufabric.units import format_time
from gpufabric.workloads.compute import Values
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.options import InferenceOptions

Objective = Literal["throughput", "latency", "cost"]
PREFILL_OPTIONS = tuple(name for name in InferenceOptions.model_fields if name.startswith("prefill_"))


def targets_in_words(ttft_s: float | None, tpot_s: float | None) -> str:
    named = (("TTFT", ttft_s), ("TPOT", tpot_s))
    return " and ".join(f"{format_time(time_s)} {name}" for name, time_s in named if time_s)


class InferenceGoal(InferenceOptions):
    ttft_s: Seconds | None = None
    tpot_s: Seconds | None = None
    objective: Annotated[Objective, ANY_CASE] = "throughput"
    separate_prefill: bool | None = None
    """None considers both."""
    top: Annotated[int, Field(ge=1, le=1000)] | None = None

    @property
    def must_disaggregate(self) -> bool:
        return bool(self.separate_prefill) or any(getattr(self, name) for name in PREFILL_OPTIONS)

    @property
    def forces_split(self) -> bool:
        """Whether what is held may leave only layouts that the engine would refuse."""
        degrees = (self.tp, self.pp, self.ep, self.prefill_tp, self.prefill_pp, self.prefill_ep)
        others = (self.attention_dp, self.prefill_attention_dp, self.dispatcher, self.expert_overlap)
        return any((each or 1) > 1 for each in degrees) or any(others) or bool(self.max_sequences)

    def check_disaggregation(self) -> None:
        if self.must_disaggregate and (self.separate_prefill is False or self.prefill_gpus == 0):
            raise InputError("The options both ask for disaggregation and rule it out. Drop one.")

    def might_disaggregate(self, base: InferenceJob) -> bool:
        """Unasked, disaggregation is tried only on servers, and only for throughput or cost."""
        if self.separate_prefill is False or self.prefill_gpus == 0 or self.objective == "latency":
            return False
        on_desktop = any(gpu.geforce for gpu in base.system.gpu_models())
        return not (on_desktop or self.fidelity == "textbook" or base.engine.layer_split)

    @property
    def for_prefill(self) -> Self:
        """The goal with the degrees that are held for the replicas that prefill."""
        degrees = ("tp", "pp", "ep", "attention_dp")
        held = {name: getattr(self, f"prefill_{name}") for name in degrees}
        # A dispatcher that is held needs only one pool to use it.
        return self.model_copy(update=held | {"dispatcher": None, "expert_overlap": None})

    @property
    def together(self) -> Self:
        """The goal without disaggregation."""
        return self.model_copy(update=dict.fromkeys(PREFILL_OPTIONS) | {"separate_prefill": False})

    @property
    def search_fidelity(self) -> Fidelity:
        return for_search(self.fidelity)

    @property
    def targets(self) -> str:
        """In words; empty without any."""
        return targets_in_words(self.ttft_s, self.tpot_s)

    def met_by(self, ttft_s: Values, tpot_s: Values) -> NDArray[np.bool_]:
        return np.asarray((ttft_s <= (self.ttft_s or np.inf)) & (tpot_s <= (self.tpot_s or np.inf)))
