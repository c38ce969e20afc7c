"""A diagnosis: the verdict, then each finding, then the figures behind them."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpufabric.advice.diagnosis.findings import Finding
from gpufabric.advice.diagnosis.results import (
    BandwidthCheck,
    Cause,
    Diagnosis,
    RunCheck,
    TraceCheck,
    TracedCollective,
)
from gpufabric.advice.diagnosis.verdict import first_sentence
from gpufabric.records import Band
from gpufabric.topology.system import System
from gpufabric.units import GB, format_bytes, format_number, format_rate, format_share, format_time, plural
from gpufabric.views.benchmarks import benchmark_blocks
from gpufabric.views.charts import Series, line_chart
from gpufabric.views.drawing.figure import system_svg
from gpufabric.views.names import as_named
from gpufabric.views.report import (
    Bars,
    Block,
    Bullets,
    Chart,
    Facts,
    Picture,
    Report,
    Table,
    Text,
    assumed,
    confidence,
    describe,
)

_LABELS = {"fault": "Fault", "warning": "Warning", "info": "Note"}
_SPELLINGS = {
    name.lower(): name
    for name in (
        "ACS",
        "GPU",
        "GPUDirect",
        "NIC",
        "NICs",
        "NVLink",
        "P2P",
        "NCCL",
        "NVLS",
        "ECC",
        "RDMA",
        "GID",
        "IMEX",
        "UCX",
        "PMIx",
        "MIG",
        "CPU",
        "CUDA",
        "KV",
    )
}
_BROKEN = ("hung", "failed", "wrong_values")
_MOST_ROWS = 12
_MOST_DETAILED = 2


@describe.register
def describe_diagnosis(diagnosis: Diagnosis) -> Report:
    unseen = (finding for finding in diagnosis.findings if finding.kind == "not_shown")
    return Report(
        f"Diagnosis of {diagnosis.system.name}" if diagnosis.system else "Diagnosis",
        (
            Text(diagnosis.verdict),
            *finding_blocks(diagnosis),
            *_wiring(diagnosis),
            *measurement_blocks(diagnosis),
            Bullets("Not checked", tuple(f"{each.evidence} {each.remedy}" for each in unseen)),
            assumed(diagnosis.assumptions),
        ),
    )


def finding_blocks(diagnosis: Diagnosis) -> tuple[Block, ...]:
    seen = [finding for finding in diagnosis.findings if finding.kind != "not_shown"]
    return tuple(_findings(seen, diagnosis.verdict))


def measurement_blocks(diagnosis: Diagnosis) -> tuple[Block, ...]:
    blocks: list[Block] = []
    runs = sorted(diagnosis.runs, key=lambda run: (run.status in _BROKEN, _concern(run)), reverse=True)
    if len(runs) > 1:
        blocks.append(_run_summary(runs))
    for run in [run for run in runs if run.points][:1]:
        blocks += _run(run, diagnosis.system)
    blocks += benchmark_blocks(diagnosis.benchmarks)
    traces = sorted(diagnosis.traces, key=lambda trace: -trace.exposed_share)
    if len(traces) > 1:
        blocks.append(_trace_summary(traces))
    for trace in traces[:_MOST_DETAILED]:
        blocks += _trace(trace, diagnosis.system.name if diagnosis.system else "")
    return tuple(blocks)


def _findings(findings: Sequence[Finding], verdict: str) -> Iterator[Facts]:
    """Nothing is said twice: neither the verdict's sentence, nor a cost or a remedy that findings share."""
    said: set[str] = set()
    for finding in findings:
        opening = first_sentence(finding)
        seen = finding.evidence.removeprefix(opening).strip() if opening in verdict else finding.evidence
        advice = {"Cost": finding.cost, "Remedy": finding.remedy}
        rows = {"Evidence": seen} | {
            label: "As above" if text in said else text for label, text in advice.items()
        }
        said.update(filter(None, advice.values()))
        name = " ".join(_SPELLINGS.get(word, word) for word in finding.kind.split("_"))
        yield Facts.of(rows, f"{_LABELS[finding.severity]}: {name}")


def _wiring(diagnosis: Diagnosis) -> Iterator[Picture]:
    if system := diagnosis.system:
        yield Picture(lambda: system_svg(system, marked=suspects(diagnosis)), "Wiring")


def suspects(diagnosis: Diagnosis) -> list[str]:
    """The devices and hosts that its warnings and faults name."""
    return [device for each in diagnosis.findings if each.severity != "info" for device in each.devices]


def _concern(run: RunCheck) -> float:
    if run.comparison:
        return run.comparison.slowdown
    return -run.points[-1].size_bytes / run.points[-1].time_s if run.points else 0


def _gb_s(bytes_per_s: float | None) -> str:
    return "-" if bytes_per_s is None else f"{bytes_per_s / GB:,.{2 if bytes_per_s < 10 * GB else 1}f}"


def _time(time_s: float | None) -> str:
    return "-" if time_s is None else format_time(time_s)


def _size(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else format_bytes(size_bytes, binary=True)


def _first(title: str, count: int) -> str:
    return title if count <= _MOST_ROWS else f"{title} ({_MOST_ROWS} of {count:,}; --json has all)"


def _run_summary(runs: Sequence[RunCheck]) -> Table:
    def row(run: RunCheck) -> tuple[str, ...]:
        gap = run.comparison
        measured = gap.busbw_bytes_per_s if gap else run.points[-1].busbw_bytes_per_s if run.points else None
        return (
            " + ".join(run.hosts) if 0 < len(run.hosts) <= 2 else run.name.rpartition("/")[2],
            run.op or "-",
            _gb_s(measured),
            _gb_s(gap.expected_busbw_bytes_per_s if gap else None),
            run.status.replace("_", " "),
        )

    columns = ("Run", "Operation", "busbw GB/s", "Expected", "Result")
    return Table(columns, tuple(map(row, runs[:_MOST_ROWS])), _first("Runs, worst first", len(runs)))


def _run(run: RunCheck, system: System | None) -> Iterator[Block]:
    if run.comparison:
        yield _expectation(run.comparison, f"{run.op} in {run.name}", system)
    if run.causes:
        rows = tuple(
            (
                cause.description,
                _gb_s(cause.busbw_bytes_per_s),
                "in the log" if cause.shown else "yes" if cause.fits else "no",
            )
            for cause in _fitting_first(run.causes)
        )
        yield Table(("Cause", "busbw GB/s", "Fits"), rows, "Causes, likeliest first")
    # Evenly thinned, and counted from the largest size.
    points = run.points[:: -(1 + (len(run.points) - 1) // _MOST_ROWS)][::-1]
    columns = ("Size", "Time", "busbw GB/s", "Expected time", "Expected busbw")
    shown = len(columns) if points[0].expected_time_s else 3
    cells = (
        (
            _size(point.size_bytes),
            _time(point.time_s),
            _gb_s(point.busbw_bytes_per_s),
            _time(point.expected_time_s),
            _gb_s(point.expected_busbw_bytes_per_s),
        )
        for point in points
    )
    yield Table(columns[:shown], tuple(row[:shown] for row in cells), f"{run.op} by size")
    if len(run.points) > 1 and run.points[0].busbw_bytes_per_s:
        yield Chart(lambda: _bandwidth_chart(run), "Bus bandwidth")


def _fitting_first(causes: Sequence[Cause]) -> list[Cause]:
    """The first is the verdict's, even where none fits."""
    return [causes[0], *sorted(causes[1:], key=lambda cause: not (cause.fits or cause.shown))]


def _expectation(gap: BandwidthCheck, title: str, system: System | None) -> Facts:
    expected = gap.expected_busbw_bytes_per_s
    # A rate is the inverse of a time, so the band is turned over.
    band = gap.band and Band(low=1 / gap.band.high, high=1 / gap.band.low)
    share = format_share(1 / gap.slowdown)
    rows = (
        ("Measured", f"{format_rate(gap.busbw_bytes_per_s)} at {_size(gap.size_bytes)}, {share} of expected"),
        ("Expected", f"{format_rate(expected)}, with {gap.algorithm}"),
        ("Likely range", confidence(expected, band, format_rate)),
        ("Limit if healthy", as_named(system, str(gap.limit)) if system else str(gap.limit)),
    )
    return Facts(rows, title)


def _bandwidth_chart(run: RunCheck) -> Any:
    sizes = [point.size_bytes for point in run.points]
    notes = [_size(size) for size in sizes]
    curves = {
        "Measured": [point.busbw_bytes_per_s for point in run.points],
        "Expected": [point.expected_busbw_bytes_per_s for point in run.points],
    }
    series = [
        Series(name, sizes, [(rate or 0) / GB for rate in rates], notes)
        for name, rates in curves.items()
        if any(rates)
    ]
    return line_chart(series, "Size (bytes)", "busbw (GB/s)", log_x=True)


def _trace_summary(traces: Sequence[TraceCheck]) -> Table:
    rows = tuple(
        (
            trace.name,
            _time(trace.step_s),
            _time(trace.breakdown["compute"]),
            format_share(trace.exposed_share),
        )
        for trace in traces[:_MOST_ROWS]
    )
    return Table(
        ("Trace", "Step", "Compute", "Exposed"), rows, _first("Traces, most exposed first", len(traces))
    )


def _trace(trace: TraceCheck, system_name: str) -> Iterator[Block]:
    span = f"mean of {plural(trace.steps, 'step')}" if trace.steps else "no steps marked"
    parts = tuple((name, time_s, _time(time_s)) for name, time_s in trace.breakdown.items())
    yield Bars(f"Where the time goes in {trace.name} ({span})", parts)
    if not trace.collectives:
        return
    hidden = 1 - trace.breakdown["exposed communication"] / (trace.communication_s or 1)
    facts = [
        (
            "Communication",
            f"{_time(trace.communication_s)}, of which {format_share(max(hidden, 0))} is hidden",
        )
    ]
    if trace.step_on_system_s is not None:
        speed = format_number(trace.step_s / trace.step_on_system_s)
        words = (
            f"{_time(trace.step_on_system_s)} in place of {_time(trace.step_s)} ({speed}× the speed), with "
            f"{_time(trace.exposed_on_system_s)} exposed; not validated"
        )
        facts.append((f"On {system_name}", words))
    yield Facts(tuple(facts))
    yield _collectives(trace.collectives, system_name)


def _collectives(collectives: Sequence[TracedCollective], system_name: str) -> Table:
    rows = [
        {
            "Operation": row.op,
            "Size": row.size_bytes is not None and _size(row.size_bytes),
            "GPUs": row.gpus and f"{row.gpus:,}",
            "Calls": f"{row.calls:,}",
            "Median": _time(row.median_s),
            "Exposed": format_share(row.exposed_s / (row.total_s or 1)),
            "Expected": row.expected_s and _time(row.expected_s),
            f"On {system_name}": row.on_system_s and _time(row.on_system_s),
        }
        for row in collectives[:_MOST_ROWS]
    ]
    return Table.of(rows, _first("Collectives, costliest first", len(collectives)))
