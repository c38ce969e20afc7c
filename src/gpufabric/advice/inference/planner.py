"""The plan: the best layouts of several systems, ranked together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose

from gpufabric.advice.inference.curves import merit
from gpufabric.advice.inference.frontier import FrontierPoint, frontier_of
from gpufabric.advice.inference.goal import InferenceGoal, Objective
from gpufabric.advice.inference.launch.benchmark import benchmark_command
from gpufabric.advice.inference.launch.script import launch_command
from gpufabric.advice.inference.notes import (
    Interactive,
    interactive,
    margin_near_target,
    why_best,
    why_nothing,
)
from gpufabric.advice.inference.one_user import OneUser, one_user
from gpufabric.advice.inference.ranking import best_first, tie_notes
from gpufabric.advice.inference.search import Findings, search
from gpufabric.advice.plan import Candidate, Plan, RuledOut
from gpufabric.advice.standings import Standing, SystemComparison, compare_systems, require_price
from gpufabric.errors import InputError
from gpufabric.records import Progress
from gpufabric.topology.system import System
from gpufabric.workloads.inference.confidence import warnings_of
from gpufabric.workloads.inference.estimate import InferenceEstimate, estimate_inference
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.resolve import job_defaults
from gpufabric.workloads.model import Model

InferenceCandidate = Candidate[InferenceLayout, InferenceEstimate]

_ROWS = 8
_MOST_DISAGGREGATED_ROWS = 3
_WORTH_LISTING = 1 / 3
_ALIKE = 0.05
_SYSTEMS_EXPLAINED = 4


@dataclass(frozen=True)
class InferencePlan(Plan[InferenceLayout, InferenceEstimate]):
    model: str
    objective: Objective
    targets: str
    """The latency targets in words; empty without any."""
    interactive: Interactive | None
    """Offered where throughput was sought without a target."""
    frontier: tuple[FrontierPoint, ...]
    """Of the best few systems."""
    one_user: tuple[OneUser, ...] = ()
    """Where several systems each serve one request at a time."""
    comparison: SystemComparison | None = None
    """Where several systems were given."""


def plan(
    systems: Sequence[System], model: Model, goal: InferenceGoal, progress: Progress | None = None
) -> InferencePlan:
    searched, ruled_out, refusals = _search_all(systems, model, goal, progress)
    rows = goal.top or max(_ROWS // len(systems), 1 if len(systems) > _ROWS else 2)
    # A second row shows whether the first is tied, even where it is not listed.
    chosen = {findings: _candidates(findings, goal, max(rows, 2), ruled_out) for findings in searched}
    candidates = _best_first([each for found in chosen.values() for each in found[:rows]], goal)
    order = [candidate.system.name for candidate in candidates]
    ranked = sorted((each for each in searched if chosen[each]), key=lambda f: order.index(f.system.name))
    notes: list[str] = []
    if candidates:
        best = candidates[0]
        rivals = sorted([*candidates[1:], *chosen[ranked[0]][rows:]], key=lambda c: -_merit(c, goal))
        notes += tie_notes([best, *rivals], lambda c: _merit(c, goal), best.estimate.band)
        notes += why_best(ranked[0], model, goal, best.estimate)
    failed = [findings for findings in searched if not chosen[findings]]
    if len(failed) <= _SYSTEMS_EXPLAINED or not candidates:
        # The system with the most memory comes nearest.
        failed.sort(key=lambda each: (not each.curves, -_memory_bytes(each.system)))
        notes += [
            note for findings in failed[:_SYSTEMS_EXPLAINED] for note in why_nothing(findings, model, goal)
        ]
    if not candidates:
        notes += warnings_of(model, failed[0].base.layout.request_tokens)
    return InferencePlan(
        candidates=tuple(candidates),
        evaluated=sum(findings.evaluated for findings in searched),
        ruled_out=tuple(RuledOut(count, reason) for reason, count in ruled_out.most_common() if count),
        notes=tuple(notes),
        assumptions=candidates[0].estimate.assumptions if candidates else _assumed(failed[0], model, goal),
        model=model.name,
        objective=goal.objective,
        targets=goal.targets,
        interactive=interactive(ranked[0], model, goal, candidates[0].estimate) if candidates else None,
        frontier=tuple(point for findings in ranked[:_SYSTEMS_EXPLAINED] for point in frontier_of(findings)),
        one_user=_one_user([(findings, chosen[findings][0]) for findings in ranked]),
        comparison=compare_systems(
            candidates,
            _standing,
            refusals | {each.system.name: _failure(each, goal) for each in failed},
            goal.objective,
            band=candidates[0].estimate.band if candidates else None,
            size_matters=goal.objective != "latency" and goal.concurrency != 1,
            more_cautions=margin_near_target(ranked[:2], model, goal),
        ),
    )


def _standing(best: InferenceCandidate) -> Standing:
    estimate = best.estimate
    latencies = {"tpot_s": estimate.tpot_s, "request_s": estimate.request_s}
    return Standing.of(best, estimate.output_tokens_per_s, **latencies)


def _failure(findings: Findings, goal: InferenceGoal) -> str:
    if findings.curves:
        return f"No layout on it meets {goal.targets}."
    return "The model does not fit on it." if findings.too_big else "No layout on it has the options given."


def _one_user(leaders: list[tuple[Findings, InferenceCandidate]]) -> tuple[OneUser, ...]:
    names = {each.system.name for _, each in leaders}
    if not 1 < len(names) == len(leaders) or any(each.layout.concurrency != 1 for _, each in leaders):
        return ()
    return tuple(one_user(findings.base.laid_out(each.layout), each.estimate) for findings, each in leaders)


def best_candidates(
    system: System, model: Model, goal: InferenceGoal
) -> tuple[list[InferenceCandidate], int]:
    """A plan's rows and its count of points, without the further searches that its notes take."""
    findings = search(system, model, goal)
    return _candidates(findings, goal, goal.top or _ROWS, Counter()), findings.evaluated


def _search_all(
    systems: Sequence[System], model: Model, goal: InferenceGoal, progress: Progress | None
) -> tuple[list[Findings], Counter[str], dict[str, InputError]]:
    """A system that cannot take the job at all is an error only where none can."""
    searched, errors = [], {}
    ruled_out: Counter[str] = Counter()
    for done, system in enumerate(systems, start=1):
        try:
            require_price(system, goal.objective)
            searched.append(search(system, model, goal))
            ruled_out += searched[-1].ruled_out
        except InputError as error:
            errors[system.name] = error
            ruled_out[f"on {system.name}: {error}"] += 1
        if progress:
            progress(done / len(systems))
    if not searched:
        raise next(iter(errors.values()))
    return searched, ruled_out, errors


def _candidates(
    findings: Findings, goal: InferenceGoal, rows: int, ruled_out: Counter[str]
) -> list[InferenceCandidate]:
    missed = f"slower than {goal.targets}"
    ruled_out[missed] += sum(curve.best is None for curve in findings.curves)
    disaggregated_rows = rows if goal.must_disaggregate or goal.top else _MOST_DISAGGREGATED_ROWS
    kept: list[InferenceEstimate] = []
    least = 0 if goal.top else _WORTH_LISTING * max((curve.merit for curve in findings.curves), default=0)
    ruled_out["under a third as good as the best"] += sum(0 < each.merit < least for each in findings.curves)
    for curve in findings.curves:
        if curve.best is None or curve.merit < least or len(kept) == rows:
            break
        if (
            curve.layout.prefill_gpus
            and sum(bool(each.layout.prefill_gpus) for each in kept) == disaggregated_rows
        ):
            continue
        job = curve.job_at(curve.best).at(goal.fidelity)
        estimate = estimate_inference(job, job_defaults(job, goal))
        if not goal.met_by(estimate.ttft_s, estimate.tpot_s):
            ruled_out[missed] += 1
        elif not any(_alike(estimate, other) for other in kept):
            kept.append(estimate)
    found = [
        Candidate(
            findings.system,
            each.layout,
            each,
            launch_command(findings.base.laid_out(each.layout), each.running_requests),
            benchmark=benchmark_command(findings.base.laid_out(each.layout), each.running_requests),
        )
        for each in kept
    ]
    return _best_first(found, goal)


def _best_first(candidates: list[InferenceCandidate], goal: InferenceGoal) -> list[InferenceCandidate]:
    return best_first(candidates, lambda each: _merit(each, goal), lambda each: each.estimate.band)


def _alike(a: InferenceEstimate, b: InferenceEstimate) -> bool:
    """The same split of a layer, with figures that the model cannot tell apart."""
    splits = {(each.tp, each.attention_dp, each.prefill_gpus > 0) for each in (a.layout, b.layout)}
    return (
        len(splits) == 1
        and isclose(a.output_tokens_per_s, b.output_tokens_per_s, rel_tol=_ALIKE)
        and isclose(a.tpot_s, b.tpot_s, rel_tol=2 * _ALIKE)
    )


def _merit(candidate: InferenceCandidate, goal: InferenceGoal) -> float:
    estimate = candidate.estimate
    return merit(goal, estimate.output_tokens_per_s, estimate.request_s, estimate.cost)


def _memory_bytes(system: System) -> int:
    return system.gpu_count * system.gpu_models(1)[0].memory_bytes


def _assumed(findings: Findings, model: Model, goal: InferenceGoal) -> tuple[str, ...]:
    return (*job_defaults(findings.base, goal), *model.assumptions, *findings.system.assumptions)
