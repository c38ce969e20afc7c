"""Replays, alone or side by side, and fleets."""

from collections.abc import Callable, Sequence

from gpufabric.advice.inference.goal import targets_in_words
from gpufabric.units import format_number, format_share, format_time, plural
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.cost import cost_block, token_price
from gpufabric.views.report import (
    LATENCY_KEY,
    Block,
    Bullets,
    Chart,
    Report,
    Table,
    Text,
    assumed,
    describe,
    limit_block,
    warned,
)
from gpufabric.workloads.serving.results import Attainment, Latency, ServingResult

_LATENCIES: dict[str, Callable[[ServingResult], Latency]] = {
    "TTFT": lambda result: result.ttft_s,
    "TPOT": lambda result: result.tpot_s,
    "End to end": lambda result: result.end_to_end_s,
}
_FIGURES: dict[str, Callable[[ServingResult], str]] = {
    "Requests/s": lambda result: format_number(result.requests_per_s),
    "Output tokens/s": lambda result: format_number(result.output_tokens_per_s),
    "GPU utilisation": lambda result: format_share(result.gpu_utilisation),
    "Communication bubble": lambda result: format_share(result.communication_bubble),
    "Network share of the p99": lambda result: format_share(result.network_share_of_tail),
    "Pre-emptions": lambda result: f"{result.preemptions:,}",
    "Prompt tokens reused": lambda result: format_share(result.prefix_reuse),
}
_OF_UNLIKE_SYSTEMS: dict[str, Callable[[ServingResult], str]] = {
    "Layout": lambda result: str(result.layout),
    "GPUs": lambda result: f"{result.layout.gpus:,}",
    "Output tokens/s per GPU": lambda result: format_number(result.output_tokens_per_s / result.layout.gpus),
    "$ per million output tokens": lambda result: token_price(result.cost) or "no price",
}
_AGAINST_TARGET: dict[str, Callable[[Attainment], str]] = {
    "Target met at p99": lambda target: "yes" if target.met else "no",
    "Requests within target": lambda target: format_share(target.share_met),
    "Goodput, requests/s": lambda target: format_number(target.goodput_per_s),
    "Highest rate within target": lambda target: (
        format_number(target.highest_rate) if target.highest_rate else "none"
    ),
}
TAILS_NOT_VALIDATED = (
    "Tail latencies are not validated: no replay has been compared with a measured run. "
    "Step times are those of `gpufabric infer`, which gives their error band."
)


@describe.register
def serving_report(result: ServingResult) -> Report:
    return replays_report([result])


def replays_report(results: Sequence[ServingResult]) -> Report:
    """One job on one system, or on several in columns."""
    first, labels = results[0], _labels(results)
    latencies = [
        (name, *([label] if len(results) > 1 else []), *map(format_time, (each.mean, each.p50, each.p99)))
        for name, latency in _LATENCIES.items()
        for label, each in zip(labels, map(latency, results), strict=True)
    ]
    layouts = {str(result.layout) for result in results}
    unlike = len(layouts) > 1 or len({result.system.usd_per_hour for result in results}) > 1
    shown = _OF_UNLIKE_SYSTEMS | _FIGURES if unlike else _FIGURES
    figures = [(name, *map(figure, results)) for name, figure in shown.items()]
    if targets := [result.target for result in results if result.target]:
        figures += [(name, *map(figure, targets)) for name, figure in _AGAINST_TARGET.items()]
    limits = [f"{label}: {result.limit}" for label, result in zip(labels, results, strict=True)]
    blocks: list[Block] = [
        Text(_load_in_words(first)),
        warned(first.warnings),
        Table(("", *(["On"] if len(results) > 1 else []), "Mean", "p50", "p99"), tuple(latencies)),
        Text(f"{LATENCY_KEY}."),
        Table(("", *labels), tuple(figures)),
        Text(TAILS_NOT_VALIDATED, "Likely range"),
        Bullets("Limit", tuple(limits)) if len(results) > 1 else limit_block(first.limit),
        *(_chart(name, results, labels) for name in _LATENCIES),
    ]
    if len(results) == 1:
        blocks.append(cost_block(first.cost, tokens="output tokens"))
    assumptions = dict.fromkeys(note for result in results for note in result.assumptions)
    title = f"{first.model} under load" + f", as {first.layout}" * (len(layouts) == 1)
    return Report(title, (*blocks, assumed(assumptions)))


def _labels(results: Sequence[ServingResult]) -> list[str]:
    """What tells the systems apart: their names, or else their networks."""
    systems = [result.system for result in results]
    if len({system.name for system in systems}) == len(systems):
        return [system.name for system in systems]
    networks = [system.network.kind if system.network else "no network" for system in systems]
    if len({system.name for system in systems}) == 1:
        return list(networks)
    return [f"{system.name} {network}" for system, network in zip(systems, networks, strict=True)]


def _load_in_words(result: ServingResult) -> str:
    layout, target = result.layout, result.target
    if result.offered_rate:
        pace = f"at {format_number(result.offered_rate)} per second"
    else:
        pace = "all at once" if layout.concurrency == "max" else f"{layout.concurrency:,} at a time"
    return (
        f"{plural(result.completed, 'request')} completed, {pace}, in {format_time(result.duration_s)}. "
        f"They average {layout.input_len:,} tokens in and {layout.output_len:,} out."
        + (f" The target is {targets_in_words(target.ttft_s, target.tpot_s)} at p99." if target else "")
    )


def _chart(name: str, results: Sequence[ServingResult], labels: Sequence[str]) -> Chart:
    curves = [_LATENCIES[name](result).percentiles for result in results]
    series = [
        Series(label, [time_s * 1e3 for time_s in curve.values()], [float(percent) for percent in curve])
        for label, curve in zip(labels, curves, strict=True)
    ]
    return Chart(lambda: line_chart(series, "milliseconds", "% of requests at or under", log_x=True), name)
