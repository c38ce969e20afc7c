"""The choice of a network: the leaders, their cost against their slowdown, and the winner's bill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpufabric.advice.design.jobs import token_s
from gpufabric.advice.design.results import DesignCandidate, NetworkDesign, PriceRange, RuledOutDesigns
from gpufabric.advice.prices.bill import Bill
from gpufabric.catalog.links import network_facts
from gpufabric.units import (
    format_count,
    format_millions,
    format_share,
    format_time,
    format_usd,
    listed,
    plural,
)
from gpufabric.views.bill import bill_blocks, list_prices
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.report import (
    Block,
    Bullets,
    Chart,
    Facts,
    Report,
    Table,
    Text,
    assumed,
    confidence,
    describe,
    notes,
    warned,
)
from gpufabric.workloads.training.estimate import TrainingEstimate

_FRONTIER_ROWS = 5
_NAMES_SHOWN = 2
_NOTABLE = 1.01


@dataclass(frozen=True)
class DesignSections:
    """The parts of the report, which a page lays out its own way."""

    verdict: str
    ranking: tuple[Block, ...]
    chart: Chart
    job: Facts
    risks: tuple[Block, ...]
    bill: tuple[Block, ...]
    small_print: tuple[Block, ...]


@describe.register
def design_report(result: NetworkDesign, top: int | None = None) -> Report:
    if not result.candidates:
        return Report(f"No network for {result.model}", (Text(" ".join(result.notes)), ruled_out(result)))
    best, sections = result.candidates[0], design_sections(result, top)
    system, work = best.system, "training" if isinstance(best.estimate, TrainingEstimate) else "serving"
    return Report(
        f"A network for {work} {result.model} on {system.node_count:,} × {system.name}",
        (
            Text(sections.verdict),
            *sections.ranking,
            sections.chart,
            sections.job,
            notes(result.notes),
            warned(result.warnings),
            *sections.risks,
            *sections.bill,
            *sections.small_print,
        ),
    )


def design_sections(result: NetworkDesign, top: int | None) -> DesignSections:
    """Of a result that has a candidate."""
    best = result.candidates[0]
    shown = result.candidates[:top] if top else _leaders(result)
    title = f"Best first, of {plural(len(result.candidates), 'design')}"
    return DesignSections(
        _verdict(result),
        (Table.of([_row(each) for each in shown], title), _key(result, shown, whole=bool(top))),
        Chart(lambda: _chart(result), "Cost against slowdown"),
        _facts(best),
        (*_by_node_price(result), *_setbacks(result)),
        (*bill_blocks(best.bill, "Bill of materials"), list_prices(each.bill for each in shown)),
        (ruled_out(result), assumed(result.assumptions)),
    )


def ruled_out(result: NetworkDesign) -> Bullets:
    return Bullets("Ruled out", tuple(map(_ruled_out, result.ruled_out)))


def network_price(bill: Bill) -> str:
    return "" if bill.usd is None else "~" * bill.indicative + format_millions(bill.usd)


@describe.register
def candidate_report(candidate: DesignCandidate) -> Report:
    bill = bill_blocks(candidate.bill, "Bill of materials")
    return Report(candidate.name, (Table.of([_row(candidate)]), *bill, list_prices([candidate.bill])))


def _verdict(result: NetworkDesign) -> str:
    best = result.candidates[0]
    if best.relative_cost is not None:
        price = best.usd_per_million_tokens
        return f"{best.name} makes a token cheapest" + (
            f", at {format_usd(price)} per million." if price else "."
        )
    own = next((each for each in result.winners_by_node_price if each.name == best.name), None)
    if own is None:
        return f"{best.name} has the fewest switches of those within 1% of the fastest."
    if len(result.winners_by_node_price) == 1:
        return f"{best.name} makes a token cheapest, whatever a node costs."
    needed = listed([key for key in result.missing if key in ("node_usd", "gpu_usd")])
    ask = f" For a firm answer, quote {needed}, with 0 for one that the other includes." if needed else ""
    return (
        f"{best.name} comes within 1% of the fastest, and makes a token cheapest where a node costs "
        f"{_range(own)}.{ask}"
    )


def _leaders(result: NetworkDesign) -> list[DesignCandidate]:
    """The best of the frontier, the best of each kind of network, and the usual build."""
    frontier = [each for each in result.candidates if each.on_frontier]
    by_kind = {each.keys["network"]: each for each in reversed(result.candidates)}
    chosen = (*frontier[:_FRONTIER_ROWS], min(frontier, key=lambda each: each.slowdown), *by_kind.values())
    names = {result.baseline, *(each.name for each in chosen)}
    return [each for each in result.candidates if each.name in names or each.setbacks]


def time_lost(factor: float | None, *, at_most: bool = False) -> str:
    if factor is None:
        return "stops"
    return (
        "0%"
        if factor < 1.0005
        else ("<" if at_most and factor > _NOTABLE else "+") + format_share(factor - 1)
    )


def _row(design: DesignCandidate) -> dict[str, object]:
    bill = design.bill
    return {
        "Design": "* " * design.on_frontier + design.name,
        "Network": network_price(bill),
        "Switches": bill.usd is None and f"{bill.switches:,}",
        "Slowdown": time_lost(design.slowdown, at_most=not design.searched),
        "Second job": design.second_job and time_lost(design.second_job.slowdown),
        "Token cost": design.relative_cost and time_lost(design.relative_cost),
        "Layout": str(design.estimate.layout),
    }


def _key(result: NetworkDesign, shown: Sequence[DesignCandidate], *, whole: bool) -> Text:
    terms = ["* nothing is both cheaper and as fast", "slowdown is against the fastest design"]
    if any(not each.searched and each.slowdown > _NOTABLE for each in shown):
        terms.append(
            "< is at most, since only other designs' best layouts were tried (--exhaustive tries all)"
        )
    if result.second_model:
        terms.append(f"the second job is {result.second_model}")
    if any(each.bill.indicative for each in shown):
        terms.append("~ includes list prices")
    more = (
        ""
        if whole or len(shown) == len(result.candidates)
        else " The table adds the best of each network, and the usual build; --top lists more."
    )
    return Text(f"Key: {'; '.join(terms)}.{more}")


def _facts(best: DesignCandidate) -> Facts:
    estimate = best.estimate
    if isinstance(estimate, TrainingEstimate):
        label, time_s = "Step", estimate.step_s
    else:
        label, time_s = "TPOT", estimate.tpot_s
    facts = {
        "Layout": estimate.layout,
        label: format_time(time_s),
        "Likely range": confidence(time_s, estimate.band),
        "Tokens/s": format_count(1 / token_s(estimate)),
    }
    return Facts.of(facts, "The job on it")


def _range(prices: PriceRange) -> str:
    low = format_millions(prices.from_usd)
    if prices.to_usd is None:
        return f"{low} or more"
    high = format_millions(prices.to_usd)
    return f"{low} to {high}" if prices.from_usd else f"up to {high}"


def _by_node_price(result: NetworkDesign) -> Iterator[Block]:
    if len(result.winners_by_node_price) > 1:
        rows = tuple((_range(each), each.name) for each in result.winners_by_node_price)
        yours = "" if result.node_usd is None else f" (yours is {format_millions(result.node_usd)})"
        yield Table(("A node with its GPUs", "Cheapest token"), rows, f"Where the choice flips{yours}")


def _setbacks(result: NetworkDesign) -> Iterator[Block]:
    rows = [
        {
            "Design": each.name,
            "NIC link": time_lost(own.lost_nic_link),
            "Uplink": time_lost(own.lost_uplink),
            "Spine": time_lost(own.lost_spine),
            "Tenant": time_lost(own.second_tenant),
            "Simulated": each.simulated_ratio and f"{each.simulated_ratio:.3f}×",
        }
        for each in result.candidates
        if (own := each.setbacks)
    ]
    yield Table.of(rows, "Time lost to one dead part, or to a second tenant")
    words = "The tenant has every other node, and sends half its line rate past the leaves."
    if any(row["NIC link"] == "stops" for row in rows):
        words += " A node that loses its only link to a plane, or to the network, must be swapped out."
    if rows[0]["Simulated"]:
        words += " Simulated is the engine's time for the healthy network, over the closed form's."
    yield Text(words)


def _ruled_out(designs: RuledOutDesigns) -> str:
    names = "; ".join(designs.names[:_NAMES_SHOWN]) + "; …" * (designs.count > _NAMES_SHOWN)
    return f"{plural(designs.count, 'design')} ({names}): {designs.reason}"


def _chart(result: NetworkDesign) -> Any:
    priced = result.candidates[0].bill.usd is not None

    def series(name: str, designs: Sequence[DesignCandidate], *, joined: bool = False) -> Series:
        cost = [(each.bill.usd or 0) / 1e6 if priced else each.bill.switches for each in designs]
        lost = [100 * (each.slowdown - 1) for each in designs]
        return Series(name, cost, lost, [f"{each.name}: {each.estimate.layout}" for each in designs], joined)

    frontier = sorted(
        (each for each in result.candidates if each.on_frontier), key=lambda each: each.slowdown
    )
    kinds = dict.fromkeys(each.keys["network"] for each in result.candidates)
    figure = line_chart(
        [
            *(
                series(
                    network_facts(kind).title,
                    [each for each in result.candidates if each.keys["network"] == kind],
                )
                for kind in kinds
            ),
            series("Frontier", frontier, joined=True),
            series("Best", result.candidates[:1]),
        ],
        "The network's price, $M" if priced else "Switches",
        "Slowdown, %",
    )
    figure.update_traces(mode="lines", hoverinfo="skip", line_dash="solid", selector={"name": "Frontier"})
    ring = {"symbol": "circle-open", "size": 16, "line_width": 2}
    figure.update_traces(marker=ring, selector={"name": "Best"})
    figure.update_traces(cliponaxis=False)
    return figure
