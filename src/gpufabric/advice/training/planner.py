"""The best ways to train a model on one system or several."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from gpufabric.advice.plan import Candidate, Plan, RuledOut
from gpufabric.advice.standings import Standing, SystemComparison, compare_systems, require_price
from gpufabric.advice.training.gains import DomainGain, RecipeGain, domain_gain, recipe_gains
from gpufabric.advice.training.launch import launch_command
from gpufabric.advice.training.notes import fp8_note, plan_notes, routing_note
from gpufabric.advice.training.scaling import ScalingPoint, scaling_curve
from gpufabric.advice.training.search import Finalist, Search, search
from gpufabric.advice.training.shortfall import shortfall
from gpufabric.collectives.dispatchers import check_dispatcher
from gpufabric.collectives.fabric import Groups
from gpufabric.errors import InputError
from gpufabric.options import ANY_CASE, Options, flag
from gpufabric.records import Progress
from gpufabric.topology.system import System
from gpufabric.units import format_number
from gpufabric.workloads.cost import billed
from gpufabric.workloads.model import Model
from gpufabric.workloads.training.estimate import TrainingEstimate, estimate_step, job_assumptions
from gpufabric.workloads.training.job import TrainingJob, make_job
from gpufabric.workloads.training.layouts import TrainingLayout, given_columns
from gpufabric.workloads.training.options import TrainingOptions
from gpufabric.workloads.training.refusals import refusal_warnings
from gpufabric.workloads.training.run import TrainingRun
from gpufabric.workloads.training.savers import leaner_jobs

_ROWS_A_KIND = 2
"""Further layouts of one tp and ep differ only in their stages, and make way for other choices."""
_CLOSE = 1.15
_BENCHMARK = """\
# Let the launch run for 20 steps, ending it with `2>&1 | tee train.log`.
# Then judge it. `gpufabric calibrate` takes the same file.
# gpufabric doctor train.log --system "$SYSTEM\""""


class TrainingGoal(Options):
    objective: Annotated[Literal["throughput", "cost"], ANY_CASE] = "throughput"
    max_days: Annotated[float, Field(gt=0)] | None = None
    top: Annotated[int, Field(ge=1, le=1000)] = 8
    scaling: bool = False


@dataclass(frozen=True)
class TrainingPlan(Plan[TrainingLayout, TrainingEstimate]):
    model: str
    objective: str
    scaling: tuple[ScalingPoint, ...]
    """The best layout at each GPU count, where asked for."""
    recipe_gains: tuple[RecipeGain, ...] = ()
    """This and the next are for an MoE model, on the best system."""
    domain_gain: DomainGain | None = None
    comparison: SystemComparison | None = None
    """Where several systems were given."""


def plan(
    systems: Sequence[System],
    model: Model,
    options: TrainingOptions,
    goal: TrainingGoal,
    progress: Progress | None,
) -> TrainingPlan:
    if goal.max_days and not options.tokens:
        raise InputError(
            "--max-days needs the length of the run. Give --tokens, such as 15T.", field="tokens"
        )
    searches, refusals = _search_each(systems, model, options, goal, progress)
    jobs, given = [found.job for found in searches], given_columns(options)
    ruled_out = sum((found.ruled_out for found in searches), Counter[str]())
    if given and not any(found.evaluated for found in searches):
        raise contradiction(given, searches[0])
    finalists = sorted((each for found in searches for each in found.finalists), key=lambda f: _rank(f, goal))
    in_time = [each for each in finalists if not goal.max_days or _days(each) <= goal.max_days]
    if len(in_time) < len(finalists):
        ruled_out[f"they take more than {goal.max_days:g} days"] = len(finalists) - len(in_time)
    candidates = sorted(
        map(candidate_of, _shortlist(in_time, goal.top)), key=lambda c: _rank_estimate(c, goal)
    )

    unfit = [found.job for found in searches if not found.finalists]
    if candidates:
        notes = plan_notes(candidates) + fp8_note(in_time[0])
        notes += routing_note(in_time[0])
    elif finalists:
        notes = [_too_slow(min(finalists, key=_days), goal)]
    else:
        notes = shortfall(max(unfit, key=lambda job: job.gpus * job.memory_limit_bytes), given)
    skipped = (f"{name} is skipped. {error}" for name, error in refusals.items())
    ranked = {each.system.name for each in candidates}
    failures = {f.job.system.name: _failure(f, goal) for f in searches if f.job.system.name not in ranked}
    winner = next((found for found in searches if in_time and found.job is in_time[0].job), None)
    return TrainingPlan(
        candidates=tuple(candidates),
        evaluated=sum(found.evaluated for found in searches),
        ruled_out=tuple(RuledOut(count, reason) for reason, count in ruled_out.most_common()),
        notes=(*notes, *(() if candidates else (*skipped, *model.warnings))),
        assumptions=candidates[0].estimate.assumptions if candidates else job_assumptions(jobs[0]),
        model=model.name,
        objective=goal.objective,
        scaling=tuple(point for job in jobs if goal.scaling for point in scaling_curve(job, options)),
        recipe_gains=recipe_gains(winner, given) if winner else (),
        domain_gain=domain_gain(winner, given) if winner else None,
        comparison=compare_systems(
            candidates,
            _standing,
            refusals | failures,
            goal.objective,
            band=candidates[0].estimate.band if candidates else None,
            size_matters=True,
        ),
    )


def _standing(best: Candidate[TrainingLayout, TrainingEstimate]) -> Standing:
    speed, run = best.estimate.tokens_per_s, best.estimate.run
    return Standing.of(best, speed * run.goodput, days=run.days) if run else Standing.of(best, speed)


def _failure(found: Search, goal: TrainingGoal) -> str:
    if found.finalists:
        days = format_number(min(map(_days, found.finalists)))
        return f"It takes {days} days, and the limit is {goal.max_days:g}."
    return "No layout fits on it. Plan for it alone to see what would."


def _search_each(
    systems: Sequence[System],
    model: Model,
    options: TrainingOptions,
    goal: TrainingGoal,
    progress: Progress | None,
) -> tuple[list[Search], dict[str, InputError]]:
    """A search of each system that can take the job, and why the others cannot."""
    searches, errors = [], {}
    for done, system in enumerate(systems):
        try:
            require_price(system, goal.objective)
            job = make_job(system, model, options, searched=True)
            run = partial(search, progress=_share_of(progress, done, len(systems)))
            searches.append(search_to_fit(job, options, run))
        except InputError as error:
            errors[system.name] = error
    if not searches:
        raise next(iter(errors.values()))
    return searches, errors


def search_to_fit(
    job: TrainingJob, options: TrainingOptions, run: Callable[[TrainingJob, dict[str, int]], Search]
) -> Search:
    """With memory savers only where nothing fits without."""
    _require_dispatcher(job, options)
    given = given_columns(options)
    plain = run(job, given)
    if plain.finalists or not plain.evaluated:
        return plain
    leaner = (run(lean, given) for lean in leaner_jobs(job, options))
    return next((found for found in leaner if found.finalists), plain)


def _require_dispatcher(job: TrainingJob, options: TrainingOptions) -> None:
    # A rule says why no stack has the low-latency mode.
    asked = None if options.dispatcher == "deepep_low_latency" else options.dispatcher
    if asked and options.ep and job.gpus % options.ep == 0:
        check_dispatcher(job.allocation, Groups(job.gpus, options.ep), asked)


def contradiction(given: dict[str, int], found: Search) -> InputError:
    flags = ", ".join(map(flag, given))
    reasons = "; ".join(found.ruled_out) or "the stack and the hardware cannot combine them"
    return InputError(
        f"No layout is possible: {reasons}. Change {flags}, or leave it to the search.",
        field=next(iter(given)),
    )


def _share_of(progress: Progress | None, done: int, parts: int) -> Progress | None:
    return progress and (lambda share: progress((done + share) / parts))


def _merit(
    system: System, gpus: int, tokens_per_s: float, run: TrainingRun | None, goal: TrainingGoal
) -> float:
    """Seconds, or money, per token that is kept. Lower is better."""
    hourly = billed(system, gpus)[0] * (system.usd_per_hour or 0) if goal.objective == "cost" else 1
    return hourly / tokens_per_s / (run.goodput if run else 1)


def _rank(finalist: Finalist, goal: TrainingGoal) -> float:
    return _merit(finalist.job.system, finalist.job.gpus, finalist.tokens_per_s, finalist.run, goal)


def _rank_estimate(candidate: Candidate[TrainingLayout, TrainingEstimate], goal: TrainingGoal) -> float:
    estimate = candidate.estimate
    return _merit(candidate.system, candidate.layout.gpus, estimate.tokens_per_s, estimate.run, goal)


def _days(finalist: Finalist) -> float:
    return finalist.run.days if finalist.run else 0


def _shortlist(ranked: list[Finalist], top: int) -> list[Finalist]:
    """The best of every system; then close rivals that split the model another way; then the rest."""
    bests = {id(each.job): each for each in reversed(ranked)}
    alike: Counter[tuple[int, int, int]] = Counter()
    rivals: list[Finalist] = []
    rest: list[Finalist] = []
    for each in ranked:
        best, kind = bests[id(each.job)], (id(each.job), int(each.layout.tp[0]), int(each.layout.ep[0]))
        alike[kind] += 1
        if each is not best:
            novel = alike[kind] <= _ROWS_A_KIND and each.step_s <= _CLOSE * best.step_s
            (rivals if novel and best is ranked[0] else rest).append(each)
    return [*reversed(bests.values()), *[*rivals, *rest][: max(top - len(bests), 0)]]


def candidate_of(finalist: Finalist) -> Candidate[TrainingLayout, TrainingEstimate]:
    job = finalist.job
    estimate = estimate_step(job, finalist.layout)
    if refusal_warnings(job, finalist.layout):
        return Candidate(job.system, estimate.layout, estimate, "")
    benchmark = _BENCHMARK if job.program.launcher in ("megatron", "torchtitan") else ""
    return Candidate(
        job.system, estimate.layout, estimate, launch_command(job, estimate), benchmark=benchmark
    )


def _too_slow(fastest: Finalist, goal: TrainingGoal) -> str:
    days, job = _days(fastest), fastest.job
    return (
        f"Nothing finishes in {goal.max_days:g} days. The fastest layout, {fastest.layout.record(job)} on "
        f"{job.system.name}, takes {format_number(days)} days with its failures, so the job needs at least "
        f"{format_number(days / (goal.max_days or days))}× the GPUs."
    )
