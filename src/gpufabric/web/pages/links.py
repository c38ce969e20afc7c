"""One job over PCIe 5, NVLink 4, NVLink 5 and InfiniBand."""

from gpufabric.collectives import textbook
from gpufabric.collectives.request import read_size
from gpufabric.records import Progress
from gpufabric.units import format_bytes, format_number, format_rate, format_time, listed
from gpufabric.views.drawing.figure import system_svg
from gpufabric.views.meters import Bar, BarGroup, Meters
from gpufabric.views.report import Picture, Table, Text
from gpufabric.web.answer import Answer, AnswerCard
from gpufabric.web.choices import LINK_CHOICES, model_choices
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.frame import Page
from gpufabric.web.lessons import link_jobs
from gpufabric.web.lessons.link_jobs import LinkRace, LinkTime
from gpufabric.web.lessons.link_kinds import (
    LINK_KINDS,
    MOST_GPUS,
    NVLINK_4,
    NVLINK_5,
    SLOW_START,
    machine_with,
)
from gpufabric.web.live import Live
from gpufabric.web.sources import blaming, model_of
from gpufabric.web.work import Lane

_JOBS = {"sync": "Gradient sync", "exchanges": "TP all-reduces", "cache": "KV transfer"}
_CONTEXTS = (1024, 2048, 4096, 8192, 16_384, 32_768, 65_536, 131_072)
_KEY = (
    "The textbook divides bytes by the line rate and adds a fixed latency. The calibrated model adds the "
    f"library's protocols and the links that GPUs share, and is fitted to measurements. {textbook.ASSUMPTION}"
)
_PARTS = (
    "These are calibrated. The limit is the larger of the latency and the time to move the bytes. "
    "The rest is the time to fill the pipeline, less what those two overlap."
)
_SUM = (
    f"A ring all-reduce over {MOST_GPUS} GPUs takes 2 × ({MOST_GPUS} − 1) steps, in which each GPU sends "
    f"2 × ({MOST_GPUS} − 1) ÷ {MOST_GPUS} of the message. An engine's all-reduce sends as much after one "
    "delay, and a KV transfer sends the message once."
)
_TIE = 1.03


def _add_controls(form: PageForm) -> None:
    form.toggle("job", "Job", _JOBS, "sync")
    with form.only_when(lambda values: values["job"] == "sync"):
        form.text("size_bytes", "Gradients", "1GB", example="such as 16GB")
    with form.only_when(lambda values: values["job"] != "sync"):
        form.menu("model", "Model", model_choices(), "llama-3.1-70b")
    with form.only_when(lambda values: values["job"] == "cache"):
        form.slider("tokens", "Tokens in the conversation", _CONTEXTS, 32_768)
    form.toggle("link", "Show the wiring of", LINK_CHOICES, "nvlink4")


def _add_tools(form: PageForm, live: Live) -> None:
    def pick(name: str) -> None:
        form.set(link=name)
        live.reveal_last_card()

    live.on_click("pick", pick)


def _race(settings: Settings) -> tuple[str, LinkRace]:
    """The job in words, and its times."""
    if settings["job"] == "sync":
        size_bytes = read_size(settings["size_bytes"])
        job = f"Summing {format_bytes(size_bytes)} of gradients over {MOST_GPUS} GPUs takes"
        return job, link_jobs.gradient_sync(size_bytes)
    model = model_of(settings["model"])
    with blaming("model"):
        if settings["job"] == "exchanges":
            return f"One token's all-reduces over {MOST_GPUS} GPUs take", link_jobs.decode_all_reduces(model)
        cache_bytes = link_jobs.kv_cache_bytes(model, int(settings["tokens"]))
    return f"Moving a KV cache of {format_bytes(cache_bytes)} takes", link_jobs.one_send(cache_bytes)


def _verdicts(race: LinkRace) -> str:
    links: dict[str, list[str]] = {}
    for each in race.times.values():
        links.setdefault(each.message.limit.kind, []).append(each.link.title)
    if len(links) == 1:
        return f"The limit is {next(iter(links))} on every link."
    return f"The limit is {', and '.join(f'{kind} on {listed(titles)}' for kind, titles in links.items())}."


def _generations(race: LinkRace) -> str:
    speedup = race.nvlink_5_speedup
    if speedup > _TIE:
        return f"NVLink 5 is {format_number(speedup)}× as fast as NVLink 4."
    if speedup * _TIE > 1:
        return "NVLink 5 is no faster than NVLink 4."
    new, old = (format_time(race.times[link].message.latency_s) for link in (NVLINK_5, NVLINK_4))
    cause = SLOW_START if race.by_engine else "Small messages gain nothing from its bandwidth."
    return f"NVLink 5 is slower than NVLink 4, with {new} of latency per message against {old}. {cause}"


def _parts(each: LinkTime) -> dict[str, str]:
    message = each.message
    return {
        "Link": each.link.title,
        "Limit": message.limit.kind,
        "Latency": format_time(message.latency_s),
        "+ bytes": format_time(message.transfer_s),
        "+ rest": format_time(message.rest_s),
        "= time": format_time(message.time_s),
    }


def _sum(each: LinkTime) -> dict[str, str]:
    book = each.arithmetic
    return {
        "Link": each.link.title,
        "Delays": f"{book.delays} × {format_time(book.delay_s)}",
        "+ bytes ÷ line rate": f"{format_bytes(book.sent_bytes)} ÷ {format_rate(book.bytes_per_s)}",
        "= time": format_time(book.time_s),
    }


def _calculate(settings: Settings, _: Progress) -> Answer:
    job, race = _race(settings)
    fastest, slowest, link = race.fastest, race.slowest, LINK_KINDS[settings["link"]]
    groups = tuple(
        BarGroup(
            each.link.title,
            (
                Bar(format_time(each.textbook_s), each.textbook_s, label="textbook", muted=True),
                Bar(format_time(each.calibrated_s), each.calibrated_s, label="calibrated"),
            ),
            pick=each.link.name,
        )
        for each in race.times.values()
    )
    times, one = race.times.values(), f"one message of {format_bytes(race.message_bytes)}"
    limit = Text(str(race.times[link].message.limit))
    return Answer(
        f"{job} {format_time(fastest.calibrated_s)} on {fastest.link.title} "
        f"and {format_time(slowest.calibrated_s)} on {slowest.link.title}",
        f"{_verdicts(race)} {_generations(race)}",
        cards=(
            AnswerCard("Time on each link. Click one to see its wiring.", (Meters(groups), Text(_KEY))),
            AnswerCard(f"The limit on each link, for {one}", (Table.of([*map(_parts, times)]), Text(_PARTS))),
            AnswerCard(f"The textbook's arithmetic, for {one}", (Table.of([*map(_sum, times)]), Text(_SUM))),
            AnswerCard(
                f"How {link.title} wires the GPUs", (limit, Picture(lambda: system_svg(machine_with(link))))
            ),
        ),
    )


PAGE = Page(
    "/links",
    "Links",
    "One job, timed over four kinds of link, by the textbook and by the calibrated model.",
    "small all-reduces, where NVLink 5 gains nothing",
    {"job": "exchanges"},
    _add_controls,
    _calculate,
    _add_tools,
    lane=Lane.QUICK,
)
