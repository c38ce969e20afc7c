"""The best ways to train a model, and how they scale."""

from itertools import groupby, pairwise
from typing import Any

from gpufabric.advice.training.gains import HGX_GPUS, DomainGain, RecipeGain
from gpufabric.advice.training.planner import TrainingPlan
from gpufabric.advice.training.scaling import ScalingPoint
from gpufabric.units import (
    format_bytes,
    format_count,
    format_number,
    format_share,
    format_time,
    plural,
)
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.cost import price_clause, token_price
from gpufabric.views.plans import key_block, launch_blocks, no_way_report, ruled_out_block
from gpufabric.views.report import (
    Block,
    Chart,
    Report,
    Table,
    Text,
    assumed,
    describe,
    notes,
)
from gpufabric.views.standings import best_cost_block, comparison_blocks, leaders_warnings, limits_block
from gpufabric.views.training import run_blocks, run_days, run_price, step_facts, time_bars
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.layouts import TrainingLayout

_RECIPE_TITLES = {
    "all_to_all": "Plain all-to-all",
    "deepep": "DeepEP",
    "hybridep": "HybridEP",
    "expert_overlap": "expert overlap",
    "cuda_graphs": "CUDA graphs",
}
_WORTHWHILE = 0.8
"""The efficiency down to which more GPUs are said to pay."""


@describe.register
def training_plan_report(plan: TrainingPlan) -> Report:
    if not plan.candidates:
        return no_way_report(plan, f"train {plan.model}")
    best, systems = plan.candidates[0].estimate, len(plan.systems)
    blocks = (
        Text(_answer(best, several=plan.comparison is not None)),
        *comparison_blocks(plan.comparison),
        leaders_warnings(plan),
        *training_ranking(plan),
        step_facts(best, "The best"),
        *run_blocks(best),
        *_recipe_blocks(plan.recipe_gains),
        *_domain_blocks(plan.domain_gain),
        limits_block(best.limit, plan.comparison),
        notes(plan.notes),
        time_bars(best),
        *_scaling_blocks(plan.scaling),
        best_cost_block(best.cost, plan.comparison),
        ruled_out_block(plan),
        assumed(plan.assumptions),
        *launch_blocks(plan),
    )
    where = f"{best.layout.gpus:,} × {best.system.gpu_models(1)[0].title} ({best.system.name})"
    return Report(f"Training {plan.model} on {plural(systems, 'system') if systems > 1 else where}", blocks)


def training_ranking(plan: TrainingPlan) -> tuple[Table, Text]:
    """The layouts, and their key."""
    estimates = [candidate.estimate for candidate in plan.candidates]
    several = len(plan.systems) > 1
    title = f"Best first, of {plural(plan.evaluated, 'layout')}"
    table = Table.of([_cells(each, several=several) for each in estimates], title)
    return table, _key([] if several else estimates)


def _answer(best: TrainingEstimate, *, several: bool) -> str:
    where = f", on {best.system.name}" if several else ""
    return (
        f"The best is {best.layout}{where}: {format_number(best.tokens_per_s)} tokens/s, at "
        f"{format_time(best.step_s)} per step{price_clause(best.cost)}."
    )


def _settings(layout: TrainingLayout) -> str:
    settings = {
        f"b{layout.micro_batch}": True,
        f"v{layout.vpp}": layout.vpp > 1,
        f"z{layout.zero}": layout.dp * layout.cp > 1,
        f"r{layout.recompute[0]}": layout.recompute != "none",
        f"{layout.dispatcher[0]}e": layout.dispatcher != "all_to_all",
        "o": layout.expert_overlap,
        "g": layout.cuda_graphs != "none",
    }
    return " ".join(word for word, shown in settings.items() if shown)


def _cells(estimate: TrainingEstimate, *, several: bool) -> dict[str, object]:
    """Between systems, the system and its price take the room of the settings and the days."""
    return {
        "System": several and estimate.system.name,
        "Layout": estimate.layout,
        "Settings": not several and _settings(estimate.layout),
        "Step": format_time(estimate.step_s),
        "Tokens/s": format_count(estimate.tokens_per_s),
        "MFU": format_share(estimate.mfu),
        "Memory": format_bytes(estimate.memory_bytes),
        "Comm.": format_share(estimate.communication_share),
        "Days": not several and estimate.run and run_days(estimate.run),
        "$/Mtok": several and not estimate.run and token_price(estimate.cost),
        "Whole run": several and estimate.run and run_price(estimate.run),
    }


def _key(with_settings: list[TrainingEstimate]) -> Text:
    layouts = [each.layout for each in with_settings]
    terms = {
        "tp, cp, pp, dp and ep are tensor, context, pipeline, data and expert parallelism": True,
        "b is the micro-batch size": bool(layouts),
        "v is interleaved chunks per stage": any(each.vpp > 1 for each in layouts),
        "z is the ZeRO stage": any(each.dp * each.cp > 1 for each in layouts),
        "rs and rf are selective and full recomputation": any(each.recompute != "none" for each in layouts),
        "rm recomputes the MoE block": any(each.recompute == "moe" for each in layouts),
        "de is DeepEP": any(each.dispatcher == "deepep" for each in layouts),
        "he is HybridEP": any(each.dispatcher == "hybridep" for each in layouts),
        "o is expert overlap": any(each.expert_overlap for each in layouts),
        "g is CUDA graphs": any(each.cuda_graphs != "none" for each in layouts),
        "days include failures": any(each.run for each in with_settings),
        "memory is per GPU": True,
        "Comm. is the share of a step spent waiting on communication": True,
    }
    return key_block(terms)


def _recipe_blocks(gains: tuple[RecipeGain, ...]) -> list[Block]:
    if not gains:
        return []
    rows = tuple(
        (
            ("+ " if place else "") + _RECIPE_TITLES[gain.name],
            format_time(gain.step_s),
            f"{gain.speedup:.2f}×" if place else "",
            f"{gain.best_layout}: {format_time(gain.best_step_s)}",
        )
        for place, gain in enumerate(gains)
    )
    columns = ("Recipe", "Step", "Gain", "The best layout for that recipe")
    return [Table(columns, rows, f"What each part of the recipe gains, in {gains[0].layout}")]


def _domain_blocks(gain: DomainGain | None) -> list[Block]:
    if gain is None:
        return []
    words = (
        f"NVLink across {gain.domain_gpus} GPUs makes this job {gain.speedup:.2f}× as fast. In domains of "
        f"{HGX_GPUS}, the same GPUs and NICs would take {format_time(gain.step_without_s)} per step, as "
        f"{gain.layout_without}."
    )
    return [Text(words, "What the NVLink domain gains")]


def _scaling_blocks(points: tuple[ScalingPoint, ...]) -> list[Block]:
    curves = {name: list(curve) for name, curve in groupby(points, key=lambda point: point.system)}
    blocks: list[Block] = []
    for name, curve in curves.items():
        blocks += [
            Table.of([_scaling_cells(point) for point in curve], f"Scaling on {name}, at one global batch"),
            Text(" ".join(filter(None, (_network_effect(curve), _last_worthwhile(curve))))),
        ]
    return [*blocks, Chart(lambda: _scaling_chart(curves), "Throughput per GPU")] if curves else []


def _scaling_cells(point: ScalingPoint) -> dict[str, object]:
    """The run's figures take the room of the step's."""
    run = point.run
    return {
        "GPUs": f"{point.gpus:,}",
        "Best layout": point.layout,
        "Tokens/s": format_count(point.tokens_per_s),
        "Efficiency": format_share(point.efficiency),
        "Comm.": not run and format_share(point.communication_share),
        "Network": not run and ("yes" if point.uses_network else "no"),
        "Goodput": run and f"{run.goodput:.1%}",
        "Days": run and run_days(run),
        "Cost": run and run_price(run),
    }


def _last_worthwhile(curve: list[ScalingPoint]) -> str:
    """Efficiency is the cheapest run's cost over this one's."""
    runs = [(point, point.run) for point in curve if point.run]
    if len(runs) < 2:
        return ""
    last = max(place for place, (point, _) in enumerate(runs) if point.efficiency >= _WORTHWHILE)
    if last == len(runs) - 1:
        return (
            f"More GPUs still pay: with its failures, the run on {runs[last][0].gpus:,} takes "
            f"{format_share(1 / runs[last][0].efficiency - 1)} more GPU-hours than the least."
        )
    (point, run), (larger, its_run) = runs[last : last + 2]
    return (
        f"More GPUs stop paying past {point.gpus:,}: with its failures, the run on {larger.gpus:,} takes "
        f"{run_days(its_run)} days against {run_days(run)}, for "
        f"{format_share(point.efficiency / larger.efficiency - 1)} more GPU-hours."
    )


def _network_effect(curve: list[ScalingPoint]) -> str:
    for inside, beyond in pairwise(curve):
        if beyond.uses_network and not inside.uses_network:
            return (
                f"Past {inside.gpus:,} GPUs, traffic crosses the network: "
                f"{beyond.gpus / inside.gpus:.3g}× the GPUs give "
                f"{beyond.tokens_per_s / inside.tokens_per_s:.3g}× the speed, and communication goes from "
                f"{format_share(inside.communication_share)} to {format_share(beyond.communication_share)}."
                + (" That hardly slows this job." if beyond.efficiency > 0.97 * inside.efficiency else "")
            )
    if curve[0].uses_network:
        return f"The job first fits on {curve[0].gpus:,} GPUs, so it always crosses the network."
    return "No GPU count here uses the network. Add nodes with --nodes to see its effect."


def _scaling_chart(curves: dict[str, list[ScalingPoint]]) -> Any:
    series = [
        Series(
            name,
            [point.gpus for point in curve],
            [point.tokens_per_s / point.gpus for point in curve],
            [f"{point.layout}{', over the network' if point.uses_network else ''}" for point in curve],
        )
        for name, curve in curves.items()
    ]
    counts = sorted({point.gpus for curve in curves.values() for point in curve})
    return line_chart(series, "GPUs", "Tokens/s per GPU", log_x=True).update_xaxes(tickvals=counts)
