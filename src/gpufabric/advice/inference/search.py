"""The search of one system: every layout, in every placement, at every load."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpufabric.advice.inference.curves import KNEE, Curve
from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.inference.layouts import LayoutSpace, dispatch_obstacle, reason_of
from gpufabric.advice.inference.pairings import pairings
from gpufabric.advice.inference.placements import Placer
from gpufabric.advice.inference.pools import for_pools
from gpufabric.advice.inference.ranking import best_first
from gpufabric.records import Band
from gpufabric.topology.system import System
from gpufabric.workloads.inference.engines import find_engine
from gpufabric.workloads.inference.estimate import estimate_inference
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.offload import with_offload
from gpufabric.workloads.inference.refusals import handover_refusals, job_refusals, split_refusals
from gpufabric.workloads.inference.resolve import base_job, offered_gpus, split_job, with_dispatcher
from gpufabric.workloads.inference.service import Service, deploy
from gpufabric.workloads.inference.validity import check_engine, check_prefill_gpus
from gpufabric.workloads.model import Model
from gpufabric.workloads.refusal import Refusal

_PAIRINGS_TRIED = 12
_WORTH_REFINING = 0.85
_WORTH_REDISPATCHING = 0.3
"""Both are shares of the best merit."""
_MOST_REDISPATCHED = 2
_FEWEST_TO_DISAGGREGATE = 4
_LARGER_CHUNKS = (1024, 2048, 4096)


@dataclass(frozen=True, eq=False)
class Findings:
    base: InferenceJob
    """The job on one GPU."""
    curves: list[Curve]
    """One for each shape that fits, best first."""
    evaluated: int
    ruled_out: Counter[str]
    too_big: list[InferenceLayout]
    refused: list[str]
    """Why the engine would not run those that were dropped for that, the commonest reason first."""
    passed_over: tuple[Refusal, ...] = ()
    """Why the default engine was not taken."""

    @property
    def system(self) -> System:
        return self.base.system


def search(system: System, model: Model, goal: InferenceGoal) -> Findings:
    findings = _LayoutSearch(base_job(system, model, goal).at(goal.search_fidelity), goal).run()
    if _might_need_llama_cpp(findings, goal):
        other = search(system, model, goal.model_copy(update={"engine": find_engine("llama.cpp")}))
        if other.curves and not any(job_refusals(other.base)):
            return replace(other, passed_over=tuple(job_refusals(findings.base)))
    return findings


def _might_need_llama_cpp(findings: Findings, goal: InferenceGoal) -> bool:
    """It runs on older GPUs, and offloads MXFP4 experts as they are published."""
    base = findings.base
    split = goal.tp or goal.ep or goal.attention_dp or goal.must_disaggregate
    engines_own = goal.memory_share or goal.speculation or goal.dispatcher or goal.expert_overlap
    free = not (goal.engine or base.engine.layer_split or split or engines_own)
    too_big = not findings.curves and base.weights.name == "mxfp4" and base.system.node_count == 1
    return free and (too_big or any(job_refusals(base)))


def _band(curve: Curve) -> Band | None:
    return estimate_inference(curve.job_at(curve.best or 0)).band


class _LayoutSearch:
    def __init__(self, base: InferenceJob, goal: InferenceGoal) -> None:
        self._system, self._base, self._goal = base.system, base, goal
        self._offered = offered_gpus(base.system, goal)
        self._check_held_options()
        self._placer = Placer(base.system)
        self._evaluated = 0

    def run(self) -> Findings:
        space = LayoutSpace(self._base, self._goal)
        layouts = list(space.layouts())
        if space.obstacles and not layouts:
            raise space.obstacles[-1]
        together = [] if self._goal.must_disaggregate else [self._best_variant(layout) for layout in layouts]
        curves = self._with_best_dispatchers(together) + self._with_best_dispatchers(
            self._disaggregated(layouts)
        )
        curves = self._runnable(curves, space.refused)
        least = _WORTH_REFINING * max((curve.merit for curve in curves), default=0)
        curves = [curve.refined() if curve.most_merit > least else curve for curve in curves]
        ruled_out = space.ruled_out + space.refused
        ruled_out["too big for the GPUs' memory"] = len(space.too_big)
        refused = [reason for reason, _ in space.refused.most_common()]
        ranked = best_first(curves, lambda curve: curve.merit, _band)
        return Findings(self._base, ranked, self._evaluated, ruled_out, space.too_big, refused)

    def _runnable(self, curves: list[Curve], reasons: Counter[str]) -> list[Curve]:
        """Those that the engine would refuse stay only where the user has left no others."""
        refused = {curve: next(split_refusals(curve.service), None) for curve in curves}
        runnable = [curve for curve in curves if not refused[curve]]
        if self._goal.forces_split and not runnable:
            return curves
        reasons.update(reason_of(self._base, refusal) for refusal in refused.values() if refusal)
        return runnable

    def _check_held_options(self) -> None:
        goal = self._goal
        check_engine(self._base.varied(prefill_gpus=int(goal.must_disaggregate)))
        goal.check_disaggregation()
        check_prefill_gpus(self._offered, goal.prefill_gpus or 0)
        if goal.tp or goal.pp or goal.ep or goal.attention_dp:
            # As one replica, which the search then repeats.
            held = goal.model_dump(include={"tp", "pp", "ep", "attention_dp", "devices"})
            gpus = None if goal.must_disaggregate else goal.gpus
            split_job(
                self._base.varied(dispatcher=None, expert_overlap=None), InferenceGoal(**held, gpus=gpus)
            )

    def _deploy(self, layout: InferenceLayout) -> Service:
        return deploy(self._base.laid_out(layout))

    def _curve(self, service: Service) -> Curve:
        curve = Curve.of(service, self._goal)
        self._evaluated += len(curve.concurrency)
        return curve

    def _best_variant(self, layout: InferenceLayout) -> Curve:
        services = [service for variant in self._variants(layout) if (service := self._deploy(variant)).fits]
        curves = [self._curve(service) for service in services or [self._deploy(layout)]]
        return max(curves, key=lambda curve: curve.merit)

    def _with_best_dispatchers(self, curves: list[Curve]) -> list[Curve]:
        """The leading layouts that dispatch try each dispatcher that the engine and wiring allow."""
        if self._goal.dispatcher or self._goal.fidelity == "textbook":
            return curves
        least = _WORTH_REDISPATCHING * max((curve.merit for curve in curves), default=0)
        leaders = [curve for curve in curves if curve.layout.dispatches and curve.merit > least]
        leaders = sorted(leaders, key=lambda curve: -curve.merit)[:_MOST_REDISPATCHED]
        return [self._best_dispatcher(curve) if curve in leaders else curve for curve in curves]

    def _best_dispatcher(self, usual: Curve) -> Curve:
        job, used = usual.service.job, usual.service.decode.dispatcher
        jobs = (with_dispatcher(job, self._goal, name) for name in job.engine.dispatchers if name != used)
        services = (deploy(other) for other in jobs if not dispatch_obstacle(other))
        others = [self._curve(each) for each in services if each.fits and not any(split_refusals(each))]
        return max((usual, *others), key=lambda curve: curve.merit * (1 if curve is usual else KNEE))

    def _variants(self, layout: InferenceLayout) -> Iterator[InferenceLayout]:
        """One shape of replica at each size of job, in each placement."""
        for gpus in self._job_sizes(layout):
            for chunked in self._chunkings(replace(layout, gpus=gpus)):
                yield from self._placer.placed(chunked)

    def _chunkings(self, layout: InferenceLayout) -> Iterator[InferenceLayout]:
        """Each chunk of a prompt reads all the experts again, so llama.cpp's small default can cost much."""
        yield layout
        goal, job = self._goal, self._base.laid_out(layout)
        if goal.max_batch_tokens or not (job.engine.layer_split and job.model.expert_count):
            return
        for tokens in (each for each in _LARGER_CHUNKS if each < 2 * layout.input_len):
            yield with_offload(job.varied(max_batch_tokens=tokens), goal.cpu_layers, goal.cpu_experts).layout

    def _job_sizes(self, layout: InferenceLayout) -> list[int]:
        goal, size = self._goal, layout.replica_gpus
        if goal.gpus or goal.concurrency == "max":
            return [layout.gpus]
        if goal.concurrency is None:
            return [size if goal.objective == "latency" else layout.gpus]
        most = min(layout.gpus, goal.concurrency * size)
        if goal.objective != "cost":
            return [most]
        # A given load costs least on the fewest nodes that carry it.
        billed = max(size, self._system.gpus_per_node // size * size)
        return [*(billed << shift for shift in range(most.bit_length()) if billed << shift < most), most]

    def _disaggregated(self, layouts: list[InferenceLayout]) -> list[Curve]:
        """For each shape of decode replica among the most promising pairings, its best."""
        goal = self._goal
        is_worth_trying = self._offered >= _FEWEST_TO_DISAGGREGATE and goal.might_disaggregate(self._base)
        if not (goal.must_disaggregate or is_worth_trying):
            return []
        prefill_layouts = layouts
        if goal.for_prefill != goal:
            prefill_layouts = list(LayoutSpace(self._base, goal.for_prefill).layouts())
        best: dict[str, Curve] = {}
        promising = pairings(self._pools(layouts), self._pools(prefill_layouts), goal, self._offered)
        promising.sort(key=lambda pairing: any(handover_refusals(self._base.laid_out(pairing.layout))))
        for pairing in promising[:_PAIRINGS_TRIED]:
            curve = self._curve(self._deploy(pairing.layout))
            shape = pairing.layout.replica_name
            best[shape] = max(best.get(shape, curve), curve, key=lambda each: each.merit)
        return list(best.values())

    def _pools(self, layouts: list[InferenceLayout]) -> list[InferenceJob]:
        smaller = [layout for layout in layouts if layout.replica_gpus < self._offered]
        return for_pools([self._deploy(replace(layout, concurrency="max")).decode for layout in smaller])
