"""The layouts worth trying on a system."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.errors import InputError
from gpufabric.topology.routes.router import router_for
from gpufabric.topology.system import System
from gpufabric.workloads.inference.dispatch import check_dispatch
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.memory import fits
from gpufabric.workloads.inference.offload import with_offload
from gpufabric.workloads.inference.refusals import replica_refusals
from gpufabric.workloads.inference.resolve import offered_gpus
from gpufabric.workloads.inference.validity import speculation_obstacle
from gpufabric.workloads.refusal import Refusal

_MOST_STAGES = 64
_WIDEST_TP = 64
_FP8_BLOCK = 128
_NEEDLESS_STAGES = 4
"""Beyond one node, a pipeline this many times longer than the shortest that fits only adds delay."""


def domain_size(system: System) -> int:
    return len(router_for(system).domain(0))


def reason_of(job: InferenceJob, refusal: Refusal) -> str:
    """Why a layout is ruled out."""
    return f"{job.engine.title}{refusal.cause.removeprefix('it')}"


def dispatch_obstacle(job: InferenceJob) -> InputError | None:
    try:
        check_dispatch(job)
    except InputError as error:
        return error
    return None


class LayoutSpace:
    """Replicas of every valid shape, each repeated over the GPUs. The counters have the rest by reason."""

    def __init__(self, base: InferenceJob, goal: InferenceGoal) -> None:
        self._model, self._goal, self._job, self._base = base.model, goal, base, base.layout
        self._offered = offered_gpus(base.system, goal)
        self._node = base.system.gpus_per_node
        self._by_layers = base.engine.layer_split
        self.ruled_out: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        self.too_big: list[InferenceLayout] = []
        self.obstacles: list[InputError] = []

    def layouts(self) -> Iterator[InferenceLayout]:
        for stage in self._stages():
            shortest = None
            for pp in self._pipelines(stage):
                size = stage.tp * pp
                job = self._job.laid_out(replace(stage, pp=pp, gpus=self._offered - self._offered % size))
                job = with_offload(job, self._goal.cpu_layers, self._goal.cpu_experts)
                if shortest and size > self._node and pp >= _NEEDLESS_STAGES * shortest:
                    self.ruled_out["far more pipeline stages than the memory calls for"] += 1
                elif not fits(job):
                    self.too_big.append(job.layout)
                elif obstacle := self._obstacle(job):
                    self.obstacles.append(obstacle)
                    self.ruled_out[str(obstacle).partition(". ")[0]] += 1
                elif not self._goal.forces_split and (refusal := next(replica_refusals(job), None)):
                    self.refused[reason_of(job, refusal)] += 1
                else:
                    shortest = shortest or pp
                    yield job.layout

    def _obstacle(self, job: InferenceJob) -> InputError | None:
        """Why this shape cannot speculate or dispatch as it is held to."""
        if reason := speculation_obstacle(job, job.layout):
            return InputError(reason, field="speculation")
        if job.layout.dispatches or self._goal.dispatcher or self._goal.expert_overlap:
            return dispatch_obstacle(job)
        return None

    def _stages(self) -> Iterator[InferenceLayout]:
        """The ways to split one pipeline stage."""
        goal = self._goal
        widest = 1 if self._by_layers else min(self._offered, max(_WIDEST_TP, self._model.expert_count))
        for tp in [goal.tp] if goal.tp else filter(self._tiles, range(1, widest + 1)):
            for stage in self._expert_splits(replace(self._base, tp=tp)):
                # What the user holds fixed has been checked, and runs even where it splits unevenly.
                if not goal.tp and (reason := self._uneven(stage)):
                    self.ruled_out[reason] += 1
                else:
                    yield stage

    def _expert_splits(self, stage: InferenceLayout) -> list[InferenceLayout]:
        """Experts sliced like the rest; shared out whole; and so with data-parallel attention."""
        goal, tp = self._goal, stage.tp
        splits = [replace(stage, ep=goal.ep or 1)]
        if tp > 1 and self._model.expert_count:
            splits += [replace(stage, ep=goal.ep or tp, attention_dp=dp) for dp in (False, True)]
        allowed = (each for each in splits if goal.attention_dp in (None, each.attention_dp))
        return [each for each in dict.fromkeys(allowed) if tp % each.ep == 0]

    def _uneven(self, stage: InferenceLayout) -> str | None:
        model, tp = self._model, stage.tp
        layers = [layer for layer, _ in model.layer_kinds]
        if not stage.attention_dp and model.heads % tp:
            return f"a tp that does not divide the {model.heads} attention heads"
        if not stage.attention_dp and tp > _WIDEST_TP:
            return f"a tp above {_WIDEST_TP}"
        if stage.ep > max(model.expert_count, 1):
            return f"an ep above the {model.expert_count} experts"
        widths = {layer.experts.each.width * stage.ep / tp for layer in layers if layer.experts}
        if stage.ep < tp and any(
            w < _FP8_BLOCK or (stage.weights == "fp8" and w % _FP8_BLOCK) for w in widths
        ):
            return f"slices of the experts that do not fill the kernels' blocks of {_FP8_BLOCK}"
        return None

    def _pipelines(self, stage: InferenceLayout) -> list[int]:
        room = min(self._node, self._offered) if self._by_layers else self._offered // stage.tp
        if self._goal.pp:
            lengths = [self._goal.pp] if self._goal.pp <= room else []
        else:
            longest = min(room, len(self._model.layers), 1 if stage.attention_dp else _MOST_STAGES)
            lengths = [pp for pp in range(1, longest + 1) if pp == 1 or self._tiles(stage.tp * pp)]
            if not self._by_layers:
                # Of the lengths that give as many replicas, the longest leaves the fewest GPUs idle.
                lengths = sorted({*lengths[:1], *{room // pp: pp for pp in lengths}.values()})
        exact = self._goal.gpus and not self._goal.must_disaggregate
        return [pp for pp in lengths if not exact or self._offered % (stage.tp * pp) == 0]

    def _tiles(self, size: int) -> bool:
        """Whether groups of this size keep to the boundaries of nodes."""
        return self._offered <= self._node or self._node % size == 0 or size % self._node == 0
