"""An inference plan: the layouts best first, why the first wins, and how to start it."""

from typing import Any

from gpufabric.advice.inference.frontier import FrontierPoint
from gpufabric.advice.inference.one_user import fastest_words
from gpufabric.advice.inference.planner import InferenceCandidate, InferencePlan
from gpufabric.units import format_bytes, format_number, format_share, format_time, plural
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.cost import PRICE_KEY, price_clause, token_price
from gpufabric.views.inference import job_words, layout_words, placement_words, tpot_words
from gpufabric.views.plans import OBJECTIVE_TITLES, launch_blocks, layout_key, no_way_report, ruled_out_block
from gpufabric.views.report import (
    Block,
    Chart,
    Facts,
    Report,
    Table,
    Text,
    assumed,
    confidence,
    describe,
    notes,
)
from gpufabric.views.standings import best_cost_block, comparison_blocks, leaders_warnings, limits_block
from gpufabric.workloads.inference.layout import InferenceLayout

_FRONTIER_ROWS = 5


@describe.register
def inference_plan_report(plan: InferencePlan) -> Report:
    if not plan.candidates:
        return no_way_report(plan, f"serve {plan.model}")
    best = plan.candidates[0]
    systems = len(plan.systems)
    several = systems > 1
    return Report(
        f"Serving {plan.model} on {plural(systems, 'system') if several else best.system.name}",
        (
            Text(_answer(best, several=plan.comparison is not None) + _interactive(plan)),
            *comparison_blocks(plan.comparison),
            leaders_warnings(plan),
            *serving_ranking(plan),
            *_one_user(plan),
            _best(best),
            limits_block(best.estimate.limit, plan.comparison),
            notes(plan.notes),
            *_frontier(plan),
            best_cost_block(best.estimate.cost, plan.comparison, "output tokens"),
            ruled_out_block(plan),
            assumed(plan.assumptions),
            *launch_blocks(plan),
        ),
    )


def serving_ranking(plan: InferencePlan) -> tuple[Table, Text]:
    """The layouts, and their key."""
    several = len(plan.systems) > 1
    return _table(plan, several=several), _key(plan, several=several)


def _answer(best: InferenceCandidate, *, several: bool) -> str:
    estimate, concurrency = best.estimate, best.layout.concurrency
    where = f" of {best.system.name}" if several else ""
    load = "offline" if concurrency == "max" else f"with {plural(concurrency, 'request')} in flight"
    return (
        f"The best is {placement_words(estimate)}{where}: {format_number(estimate.output_tokens_per_s)} "
        f"output tokens/s {load}, at {format_time(estimate.tpot_s)} per output token (TPOT)"
        f"{price_clause(estimate.cost)}."
    )


def _one_user(plan: InferencePlan) -> tuple[Block, ...]:
    if not plan.one_user:
        return ()
    tables = (
        Table(
            ("System", "Tokens/s", "Most of the time goes to"),
            tuple(
                (each.system, format_number(speed.tokens_per_s), speed.bound_by)
                for each, speed in zip(plan.one_user, speeds, strict=True)
            ),
            title,
        )
        for title, speeds in (
            ("Decode, for one user", [each.decode for each in plan.one_user]),
            ("Prefill, for one user", [each.prefill for each in plan.one_user]),
        )
    )
    return *tables, Text(" ".join(fastest_words(plan.one_user)) + " Rates are the hardware's peaks.")


def _interactive(plan: InferencePlan) -> str:
    if plan.interactive is None:
        return ""
    estimate = plan.interactive.estimate
    return (
        " With no latency target, each layout runs at the concurrency where its throughput levels off. "
        "For interactive use, "
        f"--tpot {plan.interactive.tpot_s * 1e3:.0f}ms gives {estimate.layout}: "
        f"{format_number(estimate.output_tokens_per_s)} tokens/s "
        f"with {_concurrency(estimate.layout)} in flight."
    )


def _table(plan: InferencePlan, *, several: bool) -> Table:
    def cells(candidate: InferenceCandidate) -> dict[str, str]:
        estimate, layout = candidate.estimate, candidate.layout
        return {
            "Layout": (f"{candidate.system.name}: " if several else "") + layout_words(layout),
            "Concurrency": _concurrency(layout),
            "TTFT": format_time(estimate.ttft_s),
            "TPOT": format_time(estimate.tpot_s),
            "Tokens/s": format_number(estimate.output_tokens_per_s),
            "Memory": "" if several else format_bytes(estimate.memory_bytes),
            "Comm.": format_share(estimate.communication_share),
            "$/Mtok": token_price(estimate.cost),
        }

    within = f", within {plan.targets}" if plan.targets else ""
    title = f"{OBJECTIVE_TITLES[plan.objective]} first{within}"
    return Table.of([cells(candidate) for candidate in plan.candidates], title)


def _concurrency(layout: InferenceLayout) -> str:
    return "max" if layout.concurrency == "max" else f"{layout.concurrency:,}"


def _key(plan: InferencePlan, *, several: bool) -> Text:
    terms = {
        "concurrency is requests in flight": True,
        "memory is per GPU": not several,
        "Comm. is communication's share of TPOT": True,
        PRICE_KEY: any(token_price(each.estimate.cost) for each in plan.candidates),
    }
    return layout_key([each.layout for each in plan.candidates], terms)


def _best(best: InferenceCandidate) -> Facts:
    estimate = best.estimate
    figures = {
        "Job": job_words(best.layout),
        "TPOT": tpot_words(estimate),
        "Likely range": confidence(estimate.tpot_s, estimate.band),
        "Memory": f"{format_bytes(estimate.memory_bytes)} of {format_bytes(estimate.memory.gpu_bytes)}",
        "KV capacity": f"{estimate.memory.kv_tokens:,} tokens per replica, "
        f"and up to {estimate.memory.longest_context:,} in one request",
    }
    return Facts.of(figures, "The best")


def _frontier(plan: InferencePlan) -> tuple[Block, ...]:
    points = [point for point in plan.frontier if point.system == plan.candidates[0].system.name]
    if len(points) < 2:
        return ()
    shown = sorted({round(i * (len(points) - 1) / (_FRONTIER_ROWS - 1)) for i in range(_FRONTIER_ROWS)})
    rows = tuple(
        (
            layout_words(point.layout),
            _concurrency(point.layout),
            format_number(point.user_tokens_per_s),
            format_number(point.gpu_tokens_per_s),
        )
        for point in (points[i] for i in shown)
    )
    columns = ("Layout", "Concurrency", "Tokens/s per user", "Tokens/s per GPU")
    title = "Speed per user against throughput per GPU"
    return Table(columns, rows, title), Chart(lambda: frontier_chart(plan))


def frontier_chart(plan: InferencePlan) -> Any:
    by_system: dict[str, list[FrontierPoint]] = {}
    for point in plan.frontier:
        by_system.setdefault(point.system, []).append(point)
    series = (
        Series(
            name,
            [point.user_tokens_per_s for point in points],
            [point.gpu_tokens_per_s for point in points],
            [f"{point.layout}, {point.layout.concurrency} in flight" for point in points],
        )
        for name, points in by_system.items()
    )
    return line_chart(series, "Tokens/s per user", "Output tokens/s per GPU")
