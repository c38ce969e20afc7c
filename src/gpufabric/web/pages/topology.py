"""A machine's wiring, the path between two of its GPUs, and what doctor finds in it."""

from dataclasses import replace

from nicegui import ui

from gpufabric.advice.diagnosis.results import Diagnosis
from gpufabric.api.diagnosis import diagnose
from gpufabric.api.systems import find_path
from gpufabric.errors import InputError
from gpufabric.files import pasted
from gpufabric.records import Progress
from gpufabric.topology.overview import overview
from gpufabric.topology.routes.paths import Path
from gpufabric.topology.system import System
from gpufabric.units import format_rate, format_time, plural
from gpufabric.views.diagnosis import describe_diagnosis, finding_blocks, suspects
from gpufabric.views.drawing.figure import system_svg
from gpufabric.views.matrix import code_words
from gpufabric.views.paths import path_report
from gpufabric.views.report import Bullets, Facts, Picture, Table, Text
from gpufabric.views.topology import overview_report
from gpufabric.web.address import query_of
from gpufabric.web.answer import Answer, AnswerCard, Figure, Hyperlink, blocks_of, blocks_titled
from gpufabric.web.form import PageForm, Settings, given
from gpufabric.web.frame import Page, add_presets
from gpufabric.web.live import Live
from gpufabric.web.machine_controls import PASTED, add_machine_controls, chosen_machine, machine_settings
from gpufabric.web.sources import blaming
from gpufabric.web.work import Lane

# These keep the drawing in its place between clicks.
_NO_PATH = tuple(
    Figure(label, "–", "\N{NO-BREAK SPACE}") for label in ("Code", "Hops", "There", "Back", "Expect")
)
_PRESETS = {
    "PCIe server": {"system": "pcie-server"},
    "HGX": {"system": "dgx-h100"},
    "NVL72": {"system": "gb200-nvl72"},
}


def _add_controls(form: PageForm) -> None:
    add_presets(form, _PRESETS)
    add_machine_controls(form, "pcie-server")
    with ui.element().classes("gf-pair"):
        form.text("a", "From", example="0, or host")
        form.text("b", "To", example="6, or nic0")


def _add_tools(form: PageForm, live: Live) -> None:
    def pick(gpu: str) -> None:
        if form.values["a"] and not form.values["b"]:
            form.set(b=gpu)
        else:
            form.set(a=gpu, b="")

    live.on_click("gpu", pick)


def _chosen_path(system: System, settings: Settings) -> Path | None:
    """With one end chosen, the path from it to itself, which marks it on the drawing."""
    a, b = settings["a"].strip(), settings["b"].strip()
    if not a:
        return None
    with blaming("a"):
        # `host` means the memory nearest the other end, so it cannot be looked for alone.
        start = None if a.lower() == "host" else find_path(system, a, a)
    with blaming("b"):
        return find_path(system, a, b) if b else start


def _path_figures(path: Path) -> tuple[Figure, ...]:
    return (
        Figure("Code", path.code, "in nvidia-smi's terms"),
        Figure("Hops", str(path.hops), f"{format_time(path.latency_s)} of latency"),
        Figure("There", format_rate(path.bandwidth_bytes_per_s), "line rate"),
        Figure("Back", format_rate(path.reverse_bytes_per_s), "line rate"),
        Figure("Expect", format_rate(path.achieved_bytes_per_s), "for one large copy"),
    )


def _crosses(path: Path) -> str:
    between_sockets = any(hop.kind == "socket" for hop in path.route)
    return "both CPUs" if between_sockets and path.code == "SYS" else code_words(path.code)


def _calculate(settings: Settings, progress: Progress) -> Answer:
    system = chosen_machine(settings)
    diagnosis = _diagnosis(system, settings, progress)
    try:
        return _answer(system, diagnosis, _chosen_path(system, settings), settings)
    except InputError as error:  # the drawing stays, so that other ends can be clicked
        return replace(_answer(system, diagnosis, None, settings), problem=error)


def _diagnosis(system: System, settings: Settings, progress: Progress) -> Diagnosis:
    """A paste may hold logs beside its capture."""
    if settings["system"] != PASTED:
        return diagnose(system)
    with blaming("capture"):
        paste = pasted(system.name, settings["capture"])
        return diagnose(None, paste, progress=progress, **given(settings, "gpu"))


def _answer(system: System, diagnosis: Diagnosis, path: Path | None, settings: Settings) -> Answer:
    picture = Picture(lambda: system_svg(system, path=path, marked=suspects(diagnosis)))
    drawing = AnswerCard("Click two GPUs" if system.gpu_count else "The wiring", (picture,))
    others = (
        _doctor_card(diagnosis, settings),
        AnswerCard("The machine in figures", (blocks_of(overview_report(overview(system)), Facts)[0],)),
        AnswerCard("What was assumed", (Bullets("", diagnosis.assumptions),), folded=True),
    )
    onward = Hyperlink("Plan a model on this machine", f"/?{query_of(machine_settings(settings))}")
    if path is None or not path.route:
        answer = Answer(_size(system), _prompt(system, path), _NO_PATH, (drawing, *others), onward)
        leads = diagnosis.severity != "info" or bool(diagnosis.runs or diagnosis.benchmarks)
    else:
        report = path_report(path)
        hops = (replace(blocks_of(report, Table)[0], title=""), Bullets("", path.notes))
        cards = (drawing, AnswerCard("Hop by hop", hops), *others)
        headline = f"{report.title} crosses {_crosses(path)}"
        answer = Answer(headline, path.limit.description, _path_figures(path), cards, onward)
        leads = diagnosis.severity == "fault"
    if leads:
        return replace(answer, headline=diagnosis.verdict, detail=f"{answer.headline}. {answer.detail}")
    return answer


def _size(system: System) -> str:
    gpus = f"{plural(system.gpu_count, 'GPU')} in " if system.gpu_count else ""
    return f"{system.name} has {gpus}{plural(system.node_count, 'node')}"


def _prompt(system: System, path: Path | None) -> str:
    if not system.gpu_count:
        return "Type two NICs, such as node0/nic0 and node1/nic0, for the path between them."
    return "Now click a second GPU." if path else "Click two GPUs, or type them, for the path between them."


def _doctor_card(diagnosis: Diagnosis, settings: Settings) -> AnswerCard:
    unseen = blocks_titled(describe_diagnosis(diagnosis), "Not checked")
    same = {"system": settings["system"]}
    if settings["system"] == PASTED:
        same = {"logs": settings["capture"], **given(settings, "gpu")}
    return AnswerCard(
        "What doctor finds",
        (Text(diagnosis.verdict), *finding_blocks(diagnosis), *unseen),
        onward=Hyperlink("Add logs and see the figures on the Doctor page", f"/doctor?{query_of(same)}"),
    )


PAGE = Page(
    "/topology",
    "Topology",
    "How a machine is wired, the path that data takes between two GPUs, and what is wrong with it.",
    "GPUs 0 and 6, on different CPUs",
    {"a": "0", "b": "6"},
    _add_controls,
    _calculate,
    _add_tools,
    lane=Lane.QUICK,
)
