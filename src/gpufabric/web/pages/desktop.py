"""Cards in a desktop's slots: the lanes that each gets, and the bottleneck."""

from collections.abc import Iterator, Mapping

from nicegui import ui

from gpufabric.catalog.gpus import all_gpus
from gpufabric.catalog.platforms import Slot, all_platforms
from gpufabric.importers.system_files.write import system_file_text
from gpufabric.records import Progress
from gpufabric.topology.build.defaults import is_on_a_board
from gpufabric.topology.overview import FilledSlot
from gpufabric.units import format_rate
from gpufabric.views.drawing.figure import system_svg
from gpufabric.views.meters import Bar, BarGroup, Meters
from gpufabric.views.report import Bullets, Picture, Text
from gpufabric.views.topology import slot_advice
from gpufabric.web.address import query_of
from gpufabric.web.answer import Answer, AnswerCard, Figure, Hyperlink
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.frame import Page
from gpufabric.web.lessons.desktop import Build, assess_build
from gpufabric.web.machine_controls import PASTED
from gpufabric.web.sources import blaming
from gpufabric.web.work import Lane

_AT_FIRST = {"pcie1": "rtx-3090", "pcie2": "rtx-3090", "m2_1": "nvme"}
_OTHER_CARDS = {"": "Empty", "nvme": "NVMe drive", **{f"nic-{g}": f"NIC, {g} Gb/s" for g in (10, 25, 100)}}
_TYPICAL = "The slots are those of a typical board for the platform. Check your board's manual."


def _slots(settings: Settings) -> dict[str, Slot]:
    platform = all_platforms().get(settings["platform"])
    return {slot.name: slot for slot in platform.slots} if platform else {}


def _add_controls(form: PageForm) -> None:
    platforms = all_platforms()
    form.menu("platform", "Platform", {name: each.title for name, each in platforms.items()}, "am4-x570")
    note = ui.label().classes("gf-note").props("role=status")
    slots = {slot.name: slot for platform in platforms.values() for slot in platform.slots}
    for name in sorted(slots, key=lambda name: (slots[name].is_m2, name)):
        _add_slot(form, name)
    form.toggle("wiring", "NVLink bridge", {"none": "None", "bridge": "Fitted"}, "none")

    def reseat() -> None:
        moves = list(_moves(form.values, slots))
        if moves:
            form.set(**{old: "" for old, _ in moves}, **{new: form.values[old] for old, new in moves if new})
        note.set_text(" ".join(_move_words(old, new) for old, new in moves))

    form.on_change(reseat)


def _moves(settings: Settings, every_slot: Mapping[str, Slot]) -> Iterator[tuple[str, str | None]]:
    """For each card in a slot that this platform lacks, a free slot of the same kind, if there is one."""
    present = _slots(settings)
    free = [name for name in present if not settings[name]]
    for name, slot in every_slot.items():
        if present and name not in present and settings[name]:
            new = next((each for each in free if present[each].is_m2 == slot.is_m2), None)
            free = [each for each in free if each != new]
            yield name, new


def _move_words(old: str, new: str | None) -> str:
    fate = f"its card moved to {new}" if new else "no like slot is free, so its card was taken out"
    return f"This platform has no {old}: {fate}."


def _add_slot(form: PageForm, name: str) -> None:
    gpus = {gpu.name: gpu.title for gpu in all_gpus().values() if not is_on_a_board(gpu)}
    with form.only_when(lambda values: name in _slots(values)):
        menu = form.menu(name, name, _OTHER_CARDS | gpus, _AT_FIRST.get(name, ""))

    def label() -> None:
        if slot := _slots(form.values).get(name):
            source = "CPU" if slot.on == "cpu" else "chipset"
            menu.set_label(f"{name}: {slot.pcie_gen}.0 x{slot.pcie_lanes}, from the {source}")

    form.on_change(label)


def _link(slot: FilledSlot) -> str:
    return f"PCIe {slot.pcie_gen}.0 x{slot.pcie_lanes}"


def _meter(slot: FilledSlot) -> BarGroup:
    lanes = f"x{slot.pcie_lanes} of x{slot.card_lanes}"
    bar = Bar(format_rate(slot.busy_bytes_per_s), slot.busy_bytes_per_s, label=lanes)
    return BarGroup(f"{slot.slot}: {slot.card}", (bar,))


def _figures(build: Build) -> tuple[Figure, ...]:
    figures = (
        Figure("With all cards busy", format_rate(build.slowest.busy_bytes_per_s), "its share, at line rate"),
        Figure("From host memory", format_rate(build.from_host.achieved_bytes_per_s), "one large copy"),
    )
    if (path := build.to_peer) is None:
        return figures
    way = "through host memory" if path.method == "host-copy" else "directly"
    return (*figures, Figure("To another GPU", format_rate(path.achieved_bytes_per_s), way))


def _calculate(settings: Settings, _: Progress) -> Answer:
    cards = {slot: settings[slot] for slot in _slots(settings) if settings[slot]}
    with blaming("pcie1", unless=("wiring",)):
        build = assess_build(settings["platform"], cards, bridge=settings["wiring"] == "bridge")
    slowest, system = build.slowest, build.overview.system
    advice = "Better slots" if build.overview.slot_changes else "Slots"
    as_pasted = {"system": PASTED, "capture": system_file_text(system), "model": "qwen3-8b"}
    return Answer(
        f"The {slowest.card} in {slowest.slot} gets {_link(slowest)}"
        + (", and no GPU gets less" if build.to_peer else ""),
        build.from_host.limit.description,
        _figures(build),
        onward=Hyperlink("Plan a model on this build", f"/?{query_of(as_pasted)}"),
        cards=(
            AnswerCard(advice, tuple(slot_advice(build.overview))),
            AnswerCard(
                "The lanes of each card, and its rate when all are busy",
                (
                    Meters(tuple(map(_meter, build.overview.slots))),
                    Bullets("", system.warnings),
                    Text(_TYPICAL),
                ),
            ),
            AnswerCard(
                "From host memory to that GPU", (Picture(lambda: system_svg(system, path=build.from_host)),)
            ),
        ),
    )


PAGE = Page(
    "/desktop",
    "Desktop",
    "Put cards in a board's slots, and see the lanes that each really gets.",
    "a third card, behind the chipset",
    {"pcie3": "rtx-3090", "m2_2": "nvme"},
    _add_controls,
    _calculate,
    lane=Lane.QUICK,
)
