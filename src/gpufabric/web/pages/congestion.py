"""The same traffic on four kinds of network, packet by packet, and what it does to a pipeline's tail."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpufabric.api.congestion import compare_networks
from gpufabric.collectives.request import read_size
from gpufabric.errors import InputError
from gpufabric.netsim.results import NetworkComparison
from gpufabric.records import Progress
from gpufabric.topology.links import technology_title
from gpufabric.units import GB, format_bytes, format_share, format_time
from gpufabric.views.congestion import comparison_report, terms_block
from gpufabric.views.meters import Bar, BarGroup, Meters
from gpufabric.views.report import Chart, Facts, Table, Text
from gpufabric.views.serving import replays_report
from gpufabric.web.answer import Answer, AnswerCard, blocks_of, blocks_titled
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.frame import Page
from gpufabric.web.lessons.pipeline_tails import pipeline_tails, textbook_tails
from gpufabric.web.sources import blaming, system_of
from gpufabric.web.work import Lane
from gpufabric.workloads.serving.results import ServingResult

_MAX_FLOW_BYTES = GB // 10
_EXPERIMENTS = {
    "incast": "Incast",
    "permutation": "Permutation",
    "tenant": "Beside another tenant",
    "pipeline": "A pipeline's tail latency",
}
_BACKGROUNDS = {"incast": "In bursts", "random": "At random", "tenant": "On other NICs"}
_SMALL_PRINT = ("Likely range", "Assumed")
_ILLUSTRATION = (
    "Eight stages, each 8 ms of work and then one delay: 2 to 5 ms when calm, and 15 to 150 ms when "
    "congested. Those delays only illustrate. A real hop takes microseconds, unless a packet is lost."
)


def _add_controls(form: PageForm) -> None:
    form.toggle("traffic", "Experiment", _EXPERIMENTS, "incast")
    with form.only_when(lambda values: values["traffic"] in ("incast", "permutation")):
        form.slider("senders", "Senders", (2, 4, 8, 16, 32, 64, 127), 32)
    with form.only_when(lambda values: values["traffic"] != "pipeline"):
        form.text("size_bytes", "Each sends", "2MB", example="such as 500kB")
    with form.only_when(lambda values: values["traffic"] == "pipeline"):
        form.toggle("background", "Other tenants send", _BACKGROUNDS, "incast")
    with form.only_when(lambda values: values["traffic"] in ("tenant", "pipeline")):
        form.slider("load", "Other tenants' load, % of a link", (10, 30, 50, 70, 90), 50)
    form.text("seed", "Seed", "0")


def _seed(settings: Settings) -> int:
    typed = settings["seed"].strip()
    if not typed.isdecimal() or len(typed) > 9:
        raise InputError("The seed is a whole number of up to nine digits, such as 7.", field="seed")
    return int(typed)


def _calculate(settings: Settings, progress: Progress) -> Answer:
    experiment = {"pipeline": _pipeline, "tenant": _tenant}.get(settings["traffic"], _pattern)
    return experiment(settings, progress)


def _compare(settings: Settings, traffic: str, progress: Progress, **options: Any) -> NetworkComparison:
    size_bytes, seed = read_size(settings["size_bytes"]), _seed(settings)
    if size_bytes > _MAX_FLOW_BYTES:
        limit = format_bytes(_MAX_FLOW_BYTES)
        raise InputError(f"Send at most {limit} here, or use gpufabric simulate.", field="size_bytes")
    with blaming("size_bytes"):
        return compare_networks(
            system_of("fat-tree-128"), traffic, size_bytes=size_bytes, seed=seed, progress=progress, **options
        )


def _tenant(settings: Settings, progress: Progress) -> Answer:
    alone = _compare(settings, "permutation", lambda share: progress(share / 3), node_stride=2)
    beside = _compare(
        settings,
        "permutation",
        lambda share: progress((1 + 2 * share) / 3),
        node_stride=2,
        background="tenant",
        background_load=int(settings["load"]) / 100,
    )
    times_s = {
        technology_title(quiet.network): (quiet.fct_s.mean, busy.fct_s.mean)
        for quiet, busy in zip(alone.results, beside.results, strict=True)
    }
    bars = tuple(
        BarGroup(
            name,
            (
                Bar(format_time(alone_s), alone_s, label="alone", muted=True),
                Bar(format_time(beside_s), beside_s, label="shared"),
            ),
        )
        for name, (alone_s, beside_s) in times_s.items()
    )
    slowdowns = sorted((beside_s / alone_s, name) for name, (alone_s, beside_s) in times_s.items())
    least, most = (f"{slowdown:,.2f}× as long on {name}" for slowdown, name in (slowdowns[0], slowdowns[-1]))
    report = comparison_report(beside)
    return Answer(
        f"Beside another tenant, the mean flow takes {least} and {most}",
        "The job is a permutation on every other host of a fat tree of 128 at 100 Gb/s. The tenant has the "
        "hosts between, so the two share only the links between switches.",
        cards=(
            AnswerCard("Mean flow completion time", (Meters(bars),)),
            AnswerCard("In the switches, with the tenant", (blocks_of(report, Table)[0],)),
            AnswerCard.of(terms_block(beside.results)),
            AnswerCard("Accuracy and assumptions", blocks_titled(report, *_SMALL_PRINT), folded=True),
        ),
    )


def _pattern(settings: Settings, progress: Progress) -> Answer:
    comparison = _compare(settings, settings["traffic"], progress, senders=int(settings["senders"]))
    calm = _compare(settings, "incast", lambda _: progress(1), senders=1)
    report, runs = comparison_report(comparison), comparison.results
    verdict, _, others = blocks_of(report, Text)[0].text.partition(". ")
    finishes = tuple(
        BarGroup(
            technology_title(run.network),
            (
                Bar(format_time(alone.makespan_s), alone.makespan_s, label="calm", muted=True),
                Bar(format_time(run.makespan_s), run.makespan_s, label="together"),
            ),
        )
        for alone, run in zip(calm.results, runs, strict=True)
    )
    baseline = Text(
        "Calm is one sender alone on the idle network. Together, the busiest NIC needs "
        f"{format_time(min(run.floor_s for run in runs))} for its bytes, so no network could finish sooner."
    )
    return Answer(
        verdict.removesuffix("."),
        f"{runs[0].traffic}, on a fat tree of 128 hosts at 100 Gb/s. {others}",
        cards=(
            AnswerCard("Until the last flow ends", (Meters(finishes), baseline, *blocks_of(report, Facts))),
            *(AnswerCard.of(chart) for chart in reversed(blocks_of(report, Chart))),
            AnswerCard("In the switches", (blocks_of(report, Table)[0],)),
            AnswerCard.of(terms_block(runs)),
            AnswerCard("Accuracy and assumptions", blocks_titled(report, *_SMALL_PRINT), folded=True),
        ),
    )


def _tails(labels: Sequence[str], runs: Sequence[ServingResult]) -> Meters:
    return Meters(
        tuple(
            BarGroup(
                label,
                (
                    Bar(format_time(run.end_to_end_s.mean), run.end_to_end_s.mean, label="mean", muted=True),
                    Bar(format_time(run.end_to_end_s.p99), run.end_to_end_s.p99, label="p99"),
                ),
            )
            for label, run in zip(labels, runs, strict=True)
        )
    )


def _pipeline(settings: Settings, progress: Progress) -> Answer:
    runs = pipeline_tails(settings["background"], int(settings["load"]), _seed(settings), progress)
    ranked = sorted(runs, key=lambda network: runs[network].end_to_end_s.p99)
    best, worst = (
        f"{format_time(runs[n].end_to_end_s.p99)} on {technology_title(n)}" for n in (ranked[0], ranked[-1])
    )
    report, by_book = replays_report(list(runs.values())), textbook_tails()
    return Answer(
        f"At p99, a pass through the pipeline takes {best} and {worst}",
        "Llama 3.1 70B runs in eight stages, one H100 a node, and each hop's delay is drawn from the packet "
        f"engine. On {technology_title(ranked[-1])}, the network makes "
        f"{format_share(runs[ranked[-1]].network_share_of_tail)} of that tail.",
        cards=(
            AnswerCard(
                "One pass on each network", (_tails([*map(technology_title, runs)], [*runs.values()]),)
            ),
            AnswerCard("Passes by their time", (replace(blocks_of(report, Chart)[-1], title=""),)),
            AnswerCard(
                "The textbook's pipeline", (_tails([*by_book], [*by_book.values()]), Text(_ILLUSTRATION))
            ),
            AnswerCard("Accuracy and assumptions", blocks_titled(report, *_SMALL_PRINT), folded=True),
        ),
    )


PAGE = Page(
    "/congestion",
    "Congestion",
    "Many senders share a network. Each packet is simulated, on four kinds of fabric.",
    "a permutation, where routing decides",
    {"traffic": "permutation", "senders": "127"},
    _add_controls,
    _calculate,
    lane=Lane.SIMULATION,
)
