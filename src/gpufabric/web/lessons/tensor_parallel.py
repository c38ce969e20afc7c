"""One tensor-parallel forward pass: its compute, and its communication over each link."""

from copy import copy
from dataclasses import dataclass
from functools import cache

from gpufabric.collectives.fabric import Fidelity
from gpufabric.collectives.fidelity import fabric_for
from gpufabric.options import checked
from gpufabric.web.lessons.link_kinds import NVLINK_4, LinkKind, machine_with
from gpufabric.workloads.inference.demand import Batch
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.options import DEFAULT_INPUT_LEN, InferenceOptions
from gpufabric.workloads.inference.resolve import resolve
from gpufabric.workloads.inference.step import COMMUNICATION
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.bare_shape import BareShape, model_of_shape

ROUND_SHAPES = {
    "round-70b": {"parameters": 70e9, "layers": 80, "hidden_size": 8192},
    "round-8b": {"parameters": 8e9, "layers": 32, "hidden_size": 4096},
}


@dataclass(frozen=True)
class ForwardPass:
    compute_s: float
    """The pass if its links took no time."""
    communication_s: float
    """What the link adds to that."""
    hidden_s: float
    """The rest of the all-reduces, which run while the GPUs would wait for the host to launch kernels."""
    fits: bool

    @property
    def total_s(self) -> float:
        return self.compute_s + self.communication_s

    @property
    def communication_share(self) -> float:
        return self.communication_s / self.total_s


@cache
def round_model(name: str) -> Model:
    """A model with the round figures that textbooks use."""
    return model_of_shape(checked(BareShape, ROUND_SHAPES[name]))


def forward_pass(link: LinkKind, model: Model, tp: int, tokens: int, fidelity: Fidelity) -> ForwardPass:
    """One token is a decode step, and more are a prefill.

    The compute is an H100's whatever the link, so that only the link differs between passes.
    """
    system = machine_with(link if link.gpu == NVLINK_4.gpu else NVLINK_4)
    options = checked(InferenceOptions, {"gpus": tp, "tp": tp, "weights": "bf16", "input_len": tokens})
    replica = Deployment(resolve(system, model, options).at(fidelity))
    replica.fabric = fabric_for(machine_with(link), fidelity)
    silent = copy(replica)
    silent.transfers = []
    batch = Batch.of(1, DEFAULT_INPUT_LEN, 0, 0) if tokens == 1 else Batch.of(0, 0, tokens, tokens / 2)
    step, compute_s = replica.step(batch), float(silent.step(batch).stages_s.sum())
    sending_s = sum(float(step.stage_parts[part].sum()) for part in COMMUNICATION if part in step.stage_parts)
    added_s = max(float(step.stages_s.sum()) - compute_s, 0)
    return ForwardPass(compute_s, round(added_s, 12), round(sending_s - added_s, 12), replica.fits)
