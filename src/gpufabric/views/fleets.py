"""A fleet: what to rent, how sure that is, what a token costs, and why the others lost."""

from gpufabric.advice.fleets.results import FleetCandidate, FleetPlan, Loser, Slowdown
from gpufabric.advice.inference.goal import targets_in_words
from gpufabric.units import format_number, format_share, format_time, format_usd, plural
from gpufabric.views.cost import cost_block
from gpufabric.views.inference import job_words, speculation_words
from gpufabric.views.plans import launch_blocks, layout_key
from gpufabric.views.report import (
    Block,
    Bullets,
    Facts,
    Report,
    Table,
    Text,
    assumed,
    describe,
    notes,
)
from gpufabric.views.serving import TAILS_NOT_VALIDATED
from gpufabric.views.standings import best_cost_block, comparison_blocks, leaders_warnings, limits_block

_LOSERS_NAMED = 5


@describe.register
def fleet_report(plan: FleetPlan) -> Report:
    title = f"A fleet for {plan.model} at {format_number(plan.rate)} requests per second"
    target = f"{targets_in_words(plan.ttft_s, plan.tpot_s)} at p99"
    if not plan.candidates:
        return Report(
            title,
            (
                Text(f"No fleet meets the target of {target}."),
                notes(plan.notes),
                _losers(plan),
                assumed(plan.assumptions),
            ),
        )
    best = plan.candidates[0]
    return Report(
        title,
        (
            Text(f"{_answer(plan)} The target is {target}."),
            *comparison_blocks(plan.comparison),
            leaders_warnings(plan),
            *fleet_ranking(plan),
            _best(best),
            Text(f"{_slowdown_words(plan.slowdown)}{TAILS_NOT_VALIDATED}", "Likely range"),
            limits_block(best.estimate.limit, plan.comparison),
            notes(plan.notes),
            _cost(plan),
            _losers(plan),
            assumed(plan.assumptions),
            *launch_blocks(plan),
        ),
    )


def _answer(plan: FleetPlan) -> str:
    best = plan.candidates[0]
    provider = plan.instances[0].provider if plan.instances else None
    nodes = f"{plural(best.system.node_count, 'node')} of {best.system.name}"
    answer = f"The best is {best.layout}, on {nodes}{f' at {provider}' if provider else ''}"
    if not (best.estimate.cost and best.prices):
        return f"{answer}."
    return (
        f"{answer}: {format_usd(best.estimate.cost.usd_per_hour)} per hour, or "
        f"{format_usd(best.prices.usd_per_million_input_tokens)} per million input tokens and "
        f"{format_usd(best.prices.usd_per_million_output_tokens)} per million output tokens."
    )


def fleet_ranking(plan: FleetPlan) -> tuple[Table, Text]:
    """The short list, and its key."""
    several = len(plan.systems) > 1
    rows = [
        {
            "Layout": f"{each.system.name}:\n{each.layout}" if several else each.layout,
            "Nodes": f"{each.system.node_count:,}",
            "GPUs": f"{each.layout.gpus:,} {each.system.gpu_models(1)[0].name if several else ''}".strip(),
            "TTFT": format_time(each.estimate.ttft_s.p99),
            "TPOT": format_time(each.estimate.tpot_s.p99),
            "$/hour": each.estimate.cost and format_usd(each.estimate.cost.usd_per_hour),
        }
        for each in plan.candidates
    ]
    key = layout_key([each.layout for each in plan.candidates], {"both are at p99": True})
    return Table.of(rows, "Best first"), key


def _best(best: FleetCandidate) -> Facts:
    result, layout = best.estimate, best.layout
    gpus = f"{layout.gpus:,} × {best.system.gpu_models(1)[0].title}"
    figures = {
        "GPUs": f"{gpus}, of which {layout.prefill_gpus:,} only prefill" if layout.prefill_gpus else gpus,
        "Job": job_words(layout),
        "Speculation": layout.speculation and speculation_words(layout),
        **{
            name: f"{format_time(latency.mean)} on average, and {format_time(latency.p99)} at p99"
            for name, latency in (("TTFT", result.ttft_s), ("TPOT", result.tpot_s))
        },
        "Reused": result.prefix_reuse and f"{format_share(result.prefix_reuse)} of the input tokens",
    }
    return Facts.of(figures, "The best")


def _slowdown_words(slowdown: Slowdown | None) -> str:
    if slowdown is None:
        return ""
    why = "the edge of their error band" if slowdown.is_measured else "a guess, as this kind was not measured"
    case = f"If steps take {format_share(slowdown.factor - 1)} longer than predicted ({why})"
    if slowdown.nodes is None:
        return f"{case}, this layout misses the target even on four times the nodes. "
    bill = f", at {format_usd(slowdown.usd_per_hour)} per hour" if slowdown.usd_per_hour else ""
    return f"{case}, this layout needs {plural(slowdown.nodes, 'node')}{bill}. "


def _cost(plan: FleetPlan) -> Block:
    best = plan.candidates[0]
    cost, prices = best.estimate.cost, best.prices
    if cost is None or prices is None:
        return best_cost_block(None, plan.comparison)
    cached = ", cached or not" if best.estimate.prefix_reuse else ""
    by_token = {
        "Input tokens": f"{format_usd(prices.usd_per_million_input_tokens)} per million{cached}",
        "Output tokens": f"{format_usd(prices.usd_per_million_output_tokens)} per million, on top of that",
    }
    return cost_block(cost, by_token=by_token)


def _losers(plan: FleetPlan) -> Bullets:
    named = [_loser_words(loser) for loser in plan.losers[:_LOSERS_NAMED]]
    if len(plan.losers) > _LOSERS_NAMED:
        counts = "; ".join(f"{each.count:,} that {each.reason}" for each in plan.ruled_out)
        named.append(f"In all: {counts}. --json has each.")
    return Bullets("Ruled out", tuple(named))


def _loser_words(loser: Loser) -> str:
    return f"{f'{loser.layout} on ' if loser.layout else ''}{loser.system} {loser.reason}."
