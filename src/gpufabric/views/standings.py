"""Systems side by side in a plan's report: the margin, each one's figures, and what limits each."""

from collections.abc import Iterator
from typing import Any

from gpufabric.advice.plan import Plan
from gpufabric.advice.standings import Standing, SystemComparison
from gpufabric.records import Limit
from gpufabric.units import format_number, format_time, format_usd, listed
from gpufabric.views.cost import cost_block
from gpufabric.views.report import Block, Bullets, Table, Text, limit_block, warned
from gpufabric.workloads.cost import Cost

_OWN_PRICE = "A system takes its own as --system NAME,usd_per_hour=N."


def verdict_words(comparison: SystemComparison, price_hint: str = _OWN_PRICE) -> str:
    """What must stand beside the answer."""
    return " ".join(filter(None, (comparison.margin, *comparison.cautions, *_gaps(comparison, price_hint))))


def _gaps(comparison: SystemComparison, price_hint: str) -> Iterator[str]:
    for each in comparison.left_out:
        yield f"{each.system} is left out. {each.reason}"
    unpriced = [each.system for each in comparison.standings if each.usd_per_hour is None]
    partly_priced = 0 < len(unpriced) < len(comparison.standings)
    if partly_priced:
        outcome = "ranked by GPUs, not by cost" if comparison.ranked_by == "gpus" else "not compared on cost"
        yield f"With no price for {listed(unpriced)}, they are {outcome}."
    if partly_priced or any(each.lacks_price for each in comparison.left_out):
        yield price_hint


def comparison_blocks(comparison: SystemComparison | None) -> tuple[Block, ...]:
    if comparison is None:
        return ()
    verdict = Text(verdict_words(comparison))
    return (verdict, standings_table(comparison)) if is_contested(comparison) else (verdict,)


def is_contested(comparison: SystemComparison | None) -> bool:
    return comparison is not None and len(comparison.standings) > 1


def standings_table(comparison: SystemComparison) -> Table:
    by_latency = comparison.ranked_by == "latency"
    title = "Each at its best" + ", failures included" * bool(comparison.standings[0].days)
    return Table.of([_cells(each, by_latency=by_latency) for each in comparison.standings], title)


def _cells(standing: Standing, *, by_latency: bool) -> dict[str, object]:
    idle = f" of {standing.system_gpus:,}" if standing.gpus < standing.system_gpus else ""
    hourly, per_million = standing.usd_per_hour, standing.usd_per_million_tokens
    return {
        "System": standing.system,
        "GPUs": f"{standing.gpus:,}{idle}",
        "Tokens/s": format_number(standing.tokens_per_s),
        "Per GPU": format_number(standing.tokens_per_s_per_gpu),
        "TPOT": not by_latency and standing.tpot_s and format_time(standing.tpot_s),
        "Latency": by_latency and standing.request_s and format_time(standing.request_s),
        "Days": standing.days and format_number(standing.days),
        "$/hour": hourly is not None and format_usd(hourly),
        "$/Mtok": per_million is not None and format_usd(per_million),
    }


def leaders_warnings(plan: Plan[Any, Any]) -> Bullets:
    """Of each system's best layout. What holds for only some systems is said under their names."""
    leaders = {each.system.name: each.estimate.warnings for each in reversed(plan.candidates)}
    found = (
        warning if all(warning in others for others in leaders.values()) else f"On {name}: {warning}"
        for name, warnings in reversed(leaders.items())
        for warning in warnings
    )
    return warned(dict.fromkeys(found))


def limits_block(best: Limit, comparison: SystemComparison | None) -> Block:
    if comparison is None or not is_contested(comparison):
        return limit_block(best)
    return Bullets("Limit", tuple(f"On {each.system}: {each.limit}" for each in comparison.standings))


def best_cost_block(cost: Cost | None, comparison: SystemComparison | None, tokens: str = "tokens") -> Block:
    """`--set` would give every system the same price."""
    if cost is None and comparison is not None:
        return Text(f"The price per node-hour is missing. {_OWN_PRICE}", "Cost")
    return cost_block(cost, tokens=tokens)
