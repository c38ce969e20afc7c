"""Simulated traffic: one run, or several networks side by side, as reports and as CSV."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, fields
from typing import Any

import numpy as np

from gpufabric.netsim.results import LinkUse, NetworkComparison, TrafficResult
from gpufabric.topology.links import technology_title
from gpufabric.units import format_bytes, format_share, format_time, plural
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.race import race_words
from gpufabric.views.report import (
    Block,
    Bullets,
    Chart,
    Facts,
    Report,
    Table,
    Text,
    Verbatim,
    assumed,
    describe,
    limit_block,
)
from gpufabric.views.spreadsheet import csv_text

_WORDS = {
    "ecmp": "ECMP",
    "spray": "spraying",
    "adaptive": "adaptive",
    "pfc": "PFC",
    "credit": "credits",
    "drop": "drops",
    "none": "none",
    "dcqcn": "DCQCN",
    "dctcp": "DCTCP",
    "reno": "Reno",
    "telemetry": "telemetry",
}
_MEANINGS = {
    "ecmp": "Equal-cost multipath routing hashes each flow onto one path, so two flows may collide.",
    "spray": "Each packet of a flow takes another path.",
    "adaptive": "A switch sends each packet up its least loaded port.",
    "pfc": "Priority flow control: a full switch pauses the link into it, with every flow on that link.",
    "credit": "A port sends only when the next has room, so nothing is dropped and queues spread backwards.",
    "drop": "A full switch discards packets, and their senders send them again.",
    "dcqcn": "Data center quantized congestion notification: senders slow down on ECN marks, then recover.",
    "dctcp": "Data center TCP shrinks its window by the share of its packets that get ECN marks.",
    "reno": "TCP widens its window until a packet is lost, and then halves it or waits for a timeout.",
    "telemetry": "Switches write their load into packets, and senders set their rates from it.",
}
_ECN = "Explicit congestion notification: a switch marks the packets that meet a long queue."
_CONFIDENCE = "not validated on a real network; the engines agree with htsim and SimGrid"
_LEVELS = " ▁▂▃▄▅▆▇█"
_STRIP_WIDTH = 60
_WIDE_SPREAD = 10

_Row = tuple[str, Callable[[TrafficResult], str]]

_TIMES: tuple[_Row, ...] = (
    ("Fastest flow", lambda run: format_time(run.fct_s.min)),
    ("Median flow", lambda run: format_time(run.fct_s.p50)),
    ("90th percentile", lambda run: format_time(run.fct_s.p90)),
    ("99th percentile", lambda run: format_time(run.fct_s.p99)),
    ("Slowest flow", lambda run: format_time(run.fct_s.max)),
)
_CONTROLS: tuple[_Row, ...] = (
    ("Flow control", lambda run: _WORDS[run.flow_control]),
    ("Congestion control", lambda run: _WORDS[run.congestion_control]),
)
_PACKETS: tuple[_Row, ...] = (
    ("Drops", lambda run: f"{run.drops:,}"),
    ("Timeouts", lambda run: f"{run.timeouts:,}"),
    ("PFC pauses", lambda run: f"{run.pauses:,}"),
    ("ECN marks", lambda run: f"{run.ecn_marks:,}"),
    ("Deepest queue", lambda run: format_bytes(run.peak_queue_bytes)),
    ("Highest mean queue", lambda run: format_bytes(run.mean_queue_bytes)),
)


@describe.register
def traffic_report(run: TrafficResult) -> Report:
    packets = run.fidelity == "packet"
    facts = (
        ("Finishes in", f"{format_time(run.makespan_s)}; the busiest NIC needs {format_time(run.floor_s)}"),
        ("Likely range", _CONFIDENCE),
        ("Traffic", f"{plural(run.flow_count, 'flow')}, {format_bytes(run.bytes_delivered)} delivered"),
        ("Network", _network_words(run)),
    )
    blocks: list[Block] = [
        Facts(facts),
        limit_block(run.limit),
        _across(run, _TIMES, "Flow completion times"),
    ]
    if packets:
        blocks.append(_across(run, _PACKETS, "In the switches"))
    blocks += [_links_table(run), *_queue_strips([run]), *_charts([run]), assumed(run.assumptions)]
    return Report(_title(run), tuple(blocks))


@describe.register
def comparison_report(comparison: NetworkComparison) -> Report:
    runs = comparison.results
    best_s, packets = min(run.makespan_s for run in runs), runs[0].fidelity == "packet"
    rows: tuple[_Row, ...] = (
        ("Routing", _routing_words),
        *(_CONTROLS if packets else ()),
        ("Finishes in", lambda run: format_time(run.makespan_s)),
        ("Against the best", lambda run: f"{run.makespan_s / best_s:,.2f}×"),
        *_TIMES,
        *(_PACKETS if packets else ()),
    )
    table = Table(("", *map(_name, runs)), tuple((label, *map(cell, runs)) for label, cell in rows))
    shared = [note for note in runs[0].assumptions if all(note in run.assumptions for run in runs)]
    notes = [_whose(note, runs) for run in runs for note in run.assumptions if note not in shared]
    blocks = (
        Text(race_words({_name(run): run.makespan_s for run in runs})),
        table,
        Bullets("Likely range", (_CONFIDENCE,)),
        Facts(tuple((_name(run), str(run.limit)) for run in runs), "Limit"),
        *_queue_strips(runs),
        *_charts(runs),
        assumed(dict.fromkeys((*notes, *shared))),
    )
    return Report(_title(runs[0]), blocks)


def terms_block(runs: Sequence[TrafficResult]) -> Facts:
    """A line on each mechanism that the runs use."""
    used = {name for run in runs for name in (run.routing, run.flow_control, run.congestion_control)}
    rows = [(_WORDS[name], meaning) for name, meaning in _MEANINGS.items() if name in used]
    return Facts((*rows, ("ECN", _ECN)), "The terms")


def flows_csv(runs: Sequence[TrafficResult]) -> str:
    """`simulate` reads the file of a single run back as traffic."""
    rows = (
        (run.network, source, destination, size_bytes, round(start_s * 1e6, 6), round(fct_s * 1e6, 6))
        for run in runs
        for source, destination, size_bytes, start_s, fct_s in zip(*vars(run.flows).values(), strict=True)
    )
    return csv_text([("network", "src", "dst", "bytes", "start_us", "fct_us"), *rows])


def links_csv(runs: Sequence[TrafficResult]) -> str:
    header = ("network", *(field.name for field in fields(LinkUse)))
    return csv_text([header, *((run.network, *astuple(link)) for run in runs for link in run.links)])


def queue_csv(runs: Sequence[TrafficResult]) -> str:
    rows = (
        (run.network, round(time_s * 1e6, 6), depth_bytes)
        for run in runs
        for time_s, depth_bytes in zip(run.queue.time_s, run.queue.depth_bytes, strict=True)
    )
    return csv_text([("network", "time_us", "deepest_queue_bytes"), *rows])


def _title(run: TrafficResult) -> str:
    return f"{run.traffic} on {run.system.name} ({run.fidelity} engine)"


def _name(run: TrafficResult) -> str:
    return technology_title(run.network)


def _whose(note: str, runs: Sequence[TrafficResult]) -> str:
    return f"{', '.join(_name(run) for run in runs if note in run.assumptions)}: {note}"


def _routing_words(run: TrafficResult) -> str:
    return _WORDS[run.routing] + (f" × {run.queue_pairs}" if run.queue_pairs > 1 else "")


def _network_words(run: TrafficResult) -> str:
    controls = _CONTROLS if run.fidelity == "packet" else ()
    settings = [
        f"routing: {_routing_words(run)}",
        *(f"{label.lower()}: {cell(run)}" for label, cell in controls),
    ]
    return f"{_name(run)} ({'; '.join(settings)})"


def _across(run: TrafficResult, rows: tuple[_Row, ...], title: str) -> Table:
    return Table(tuple(label for label, _ in rows), (tuple(cell(run) for _, cell in rows),), title)


def _links_table(run: TrafficResult) -> Table:
    columns = ("Link", "Busy", "Carried", "Peak queue", "Blocked", "Drops")[
        : 6 if run.fidelity == "packet" else 3
    ]
    rows = tuple(
        (
            link.link,
            format_share(link.utilisation),
            format_bytes(link.carried_bytes),
            format_bytes(link.peak_queue_bytes),
            format_share(link.blocked_share),
            f"{link.drops:,}",
        )[: len(columns)]
        for link in run.hottest_links
    )
    return Table(columns, rows, "Hottest links")


def _queue_strips(runs: Sequence[TrafficResult]) -> list[Block]:
    """Depth over time in text, each run over its own length and all to one height."""
    top_bytes = max(run.peak_queue_bytes for run in runs)
    if not top_bytes:
        return []
    lines = []
    for run in runs:
        depths = np.repeat(run.queue.depth_bytes, _STRIP_WIDTH).reshape(_STRIP_WIDTH, -1).max(axis=1)
        strip = "".join(
            _LEVELS[level] for level in np.ceil(depths / top_bytes * (len(_LEVELS) - 1)).astype(int)
        )
        lines += [_name(run)] * (len(runs) > 1) + [f"0 |{strip}| {format_time(run.makespan_s)}"]
    return [Verbatim("\n".join(lines), f"Deepest queue over time (full height is {format_bytes(top_bytes)})")]


def _charts(runs: Sequence[TrafficResult]) -> list[Block]:
    charts: list[Block] = [Chart(lambda: _completion_chart(runs), "Flows by completion time")]
    if any(run.peak_queue_bytes for run in runs):
        charts.append(Chart(lambda: _queue_chart(runs), "Deepest switch queue"))
    return charts


def _time_axis(runs: Sequence[TrafficResult]) -> tuple[str, float]:
    """A unit that suits the runs, and how many of it make a second."""
    return ("ms", 1e3) if max(run.makespan_s for run in runs) > 0.005 else ("µs", 1e6)


def _completion_chart(runs: Sequence[TrafficResult]) -> Any:
    (unit, per_s), percents = _time_axis(runs), np.linspace(0, 100, 201)
    series = [
        Series(_name(run), (np.percentile(run.flows.fct_s, percents) * per_s).tolist(), percents.tolist())
        for run in runs
    ]
    is_wide = max(run.fct_s.max for run in runs) > _WIDE_SPREAD * min(run.fct_s.min for run in runs)
    return line_chart(series, f"Completion time ({unit})", "Flows finished (%)", log_x=is_wide)


def _queue_chart(runs: Sequence[TrafficResult]) -> Any:
    """A log axis has no zero, so runs of very different lengths are each drawn over their own."""
    unit, per_s = _time_axis(runs)
    is_wide = max(run.makespan_s for run in runs) > _WIDE_SPREAD * min(run.makespan_s for run in runs)

    def series(run: TrafficResult) -> Series:
        scale = 100 / run.makespan_s if is_wide else per_s
        return Series(
            f"{_name(run)}, {format_time(run.makespan_s)}" if is_wide else _name(run),
            [time_s * scale for time_s in (*run.queue.time_s, run.makespan_s)],
            [depth_bytes / 1e3 for depth_bytes in (0, *run.queue.depth_bytes)],
        )

    return line_chart(
        map(series, runs), "Time (% of each run)" if is_wide else f"Time ({unit})", "Depth (kB)"
    )
