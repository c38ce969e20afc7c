"""A plan as the home page shows it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpufabric.advice.fleets.results import FleetPlan
from gpufabric.advice.inference.planner import InferencePlan
from gpufabric.advice.plan import Plan
from gpufabric.advice.prices.cheapest_serving import CheapestServing
from gpufabric.advice.prices.cheapest_training import CheapestTraining
from gpufabric.advice.standings import SystemComparison
from gpufabric.advice.training.planner import TrainingPlan
from gpufabric.records import Band, Limit
from gpufabric.units import format_count, format_number, format_share, format_time, format_usd, plural
from gpufabric.views.cheapest import cheapest_serving_report, cheapest_training_report
from gpufabric.views.cost import cost_block
from gpufabric.views.fleets import fleet_ranking, fleet_report
from gpufabric.views.inference import inference_report, layout_words
from gpufabric.views.inference_plan import inference_plan_report, serving_ranking
from gpufabric.views.report import Bars, Block, Bullets, Chart, Report, Table, Text, Verbatim, confidence
from gpufabric.views.standings import is_contested, limits_block, standings_table, verdict_words
from gpufabric.views.training import run_days, time_bars
from gpufabric.views.training_plan import training_plan_report, training_ranking
from gpufabric.web.answer import Answer, AnswerCard, Figure, blocks_of, blocks_titled
from gpufabric.workloads.cost import Cost
from gpufabric.workloads.inference.estimate import InferenceEstimate
from gpufabric.workloads.training.estimate import TrainingEstimate

_PRICE_HINT = "Enter a price per node-hour under each machine."


def serving_answer(plan: InferencePlan, upgrades: Sequence[AnswerCard]) -> Answer:
    report = inference_plan_report(plan)
    if not plan.candidates:
        return _nothing_works(report)
    best = plan.candidates[0].estimate
    return Answer(
        f"Serve {plan.model} on {best.system.name} as {layout_words(best.layout)}",
        _detail(best.limit, plan.comparison),
        _serving_figures(best),
        (
            *_opening_cards(report, best.limit, plan.comparison),
            _ranking(plan, *serving_ranking(plan)),
            *_serving_cards(best),
            AnswerCard(
                "The frontier: speed per user against throughput per GPU", (*blocks_of(report, Chart),)
            ),
            *upgrades,
            *_closing_cards(report, _likely(best.tpot_s, best.band)),
        ),
    )


def training_answer(plan: TrainingPlan, upgrades: Sequence[AnswerCard]) -> Answer:
    report = training_plan_report(plan)
    if not plan.candidates:
        return _nothing_works(report)
    best = plan.candidates[0].estimate
    return Answer(
        f"Train {plan.model} on {best.system.name} as {best.layout}",
        _detail(best.limit, plan.comparison),
        _training_figures(best),
        (
            *_opening_cards(report, best.limit, plan.comparison),
            _ranking(plan, *training_ranking(plan)),
            *_training_cards(best),
            *upgrades,
            *_closing_cards(report, _likely(best.step_s, best.band)),
        ),
    )


def fleet_answer(plan: FleetPlan) -> Answer:
    report = fleet_report(plan)
    if not plan.candidates:
        return _nothing_works(report, title=f"No fleet serves {plan.model} within the targets")
    best = plan.candidates[0]
    result, cost = best.estimate, best.estimate.cost
    bill = (
        Figure("Per hour", format_usd(cost.usd_per_hour), "for whole nodes")
        if cost
        else _no_price("Per hour")
    )
    return Answer(
        f"Serve {format_number(plan.rate)} requests per second of {plan.model} on "
        f"{plural(best.system.node_count, 'node')} of {best.system.name}",
        _opening(report) if plan.instances else _detail(result.limit, plan.comparison),
        (
            Figure("GPUs", f"{best.layout.gpus:,}", f"as {best.layout}"),
            Figure("Time per output token (TPOT)", format_time(result.tpot_s.p99), _at_p99(plan.tpot_s)),
            Figure("Time to first token (TTFT)", format_time(result.ttft_s.p99), _at_p99(plan.ttft_s)),
            bill,
        ),
        (
            *_opening_cards(report, result.limit, plan.comparison),
            _ranking(plan, *fleet_ranking(plan)),
            *(_cards_of(report, "Limit") if plan.instances else ()),
            *_cards_of(report, "Likely range", *(["Cost"] if cost else []), half=True),
            *_closing_cards(report),
        ),
    )


def cheapest_serving_answer(found: CheapestServing) -> Answer:
    report = cheapest_serving_report(found)
    if not found.candidates:
        return _nothing_works(report)
    best = found.candidates[0].estimate
    return Answer(
        f"Serve {found.model} on {_rented(best)} as {layout_words(best.layout)}",
        _opening(report),
        _serving_figures(best),
        (
            *_rental_cards(found, report),
            *_serving_cards(best),
            *_closing_cards(report, _likely(best.tpot_s, best.band)),
        ),
    )


def cheapest_training_answer(found: CheapestTraining) -> Answer:
    report = cheapest_training_report(found)
    if not found.candidates:
        return _nothing_works(report)
    best = found.candidates[0].estimate
    return Answer(
        f"Train {found.model} on {_rented(best)} as {best.layout}",
        _opening(report),
        _training_figures(best),
        (
            *_rental_cards(found, report),
            *_training_cards(best),
            *_closing_cards(report, _likely(best.step_s, best.band)),
        ),
    )


def _rented(best: InferenceEstimate | TrainingEstimate) -> str:
    return f"{best.cost.nodes if best.cost else 1:,} × {best.system.name}"


def _opening(report: Report) -> str:
    return blocks_of(report, Text)[0].text


def _detail(limit: Limit, comparison: SystemComparison | None) -> str:
    """Where machines compete, their limits stand together in a card."""
    verdict = verdict_words(comparison, _PRICE_HINT) if comparison else ""
    return verdict if is_contested(comparison) else f"{verdict} {limit}".strip()


def _serving_figures(best: InferenceEstimate) -> tuple[Figure, ...]:
    return (
        Figure("Output tokens/s", format_number(best.output_tokens_per_s), f"on {plural(best.gpus, 'GPU')}"),
        Figure("Time per output token (TPOT)", format_time(best.tpot_s), _range(best.tpot_s, best.band)),
        Figure("Time to first token (TTFT)", format_time(best.ttft_s), "on average"),
        _price(best.cost),
    )


def _training_figures(best: TrainingEstimate) -> tuple[Figure, ...]:
    days = f", {run_days(best.run)} days in total" if best.run else ""
    return (
        Figure("Tokens/s", format_count(best.tokens_per_s), f"on {plural(best.layout.gpus, 'GPU')}{days}"),
        Figure("Step", format_time(best.step_s), _range(best.step_s, best.band)),
        Figure("MFU", format_share(best.mfu), f"{format_share(best.communication_share)} communication"),
        _price(best.cost),
    )


def _range(time_s: float, band: Band | None) -> str:
    return f"likely {confidence(time_s, band).partition(' (')[0]}" if band else "not validated"


def _likely(time_s: float, band: Band | None) -> Text:
    return Text(confidence(time_s, band), "Likely range")


def _at_p99(target_s: float | None) -> str:
    return "at p99" + (f", for a target of {format_time(target_s)}" if target_s else "")


def _price(cost: Cost | None) -> Figure:
    label = "Per million tokens"
    if cost is None or cost.usd_per_million_tokens is None:
        return _no_price(label)
    return Figure(label, format_usd(cost.usd_per_million_tokens), f"{format_usd(cost.usd_per_hour)} per hour")


def _no_price(label: str) -> Figure:
    return Figure(label, "No price", "enter this machine's price")


def _cards_of(report: Report, *titles: str, half: bool = False) -> list[AnswerCard]:
    return [AnswerCard.of(block, half=half) for block in blocks_titled(report, *titles)]


def _opening_cards(report: Report, limit: Limit, comparison: SystemComparison | None) -> list[AnswerCard]:
    cards = _cards_of(report, "Warning")
    if comparison and is_contested(comparison):
        table = standings_table(comparison)
        cards.append(AnswerCard(table.title, (replace(table, title=""), limits_block(limit, comparison))))
    return cards


def _ranking(plan: Plan[Any, Any], table: Table, *key: Text) -> AnswerCard:
    return AnswerCard(table.title, (replace(table, title=""), *key, Bullets("", plan.notes)))


def _rental_cards(found: CheapestServing | CheapestTraining, report: Report) -> list[AnswerCard]:
    table = replace(blocks_of(report, Table)[0], title=f"The cheapest, by the price of {found.ranked_by}")
    return [*_cards_of(report, "Warning"), _ranking(found, table), *_cards_of(report, "Limit")]


def _serving_cards(best: InferenceEstimate) -> list[AnswerCard]:
    costs = [cost_block(best.cost, tokens="output tokens")] if best.cost else []
    return [AnswerCard.of(each, half=True) for each in (blocks_of(inference_report(best), Bars)[0], *costs)]


def _training_cards(best: TrainingEstimate) -> list[AnswerCard]:
    costs = [cost_block(best.cost)] if best.cost else []
    return [AnswerCard.of(each, half=True) for each in (time_bars(best), *costs)]


def _closing_cards(report: Report, *accuracy: Block) -> list[AnswerCard]:
    """A layout that its engine refuses has no launch."""
    launches = [
        replace(AnswerCard.of(block), copies=block.text)
        for block in blocks_of(report, Verbatim)
        if block.title == "Launch"
    ]
    small_print = (*accuracy, *blocks_titled(report, "Assumed", "Ruled out"))
    return [*launches, AnswerCard("Accuracy and assumptions", small_print, folded=True)]


def _nothing_works(report: Report, title: str = "") -> Answer:
    remedies = (replace(block, title="") for block in blocks_titled(report, "Notes"))
    assumptions = (replace(block, title="") for block in blocks_titled(report, "Assumed"))
    return Answer(
        title or report.title,
        _opening(report),
        cards=(
            AnswerCard("What would work", (*remedies,)),
            *_cards_of(report, "Ruled out"),
            AnswerCard("What was assumed", (*assumptions,), folded=True),
        ),
    )
