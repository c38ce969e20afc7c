"""A ring all-reduce, step by step."""

from nicegui import ui

from gpufabric.collectives import textbook
from gpufabric.collectives.analytic.algorithms import ring_steps
from gpufabric.collectives.request import read_size
from gpufabric.records import Progress
from gpufabric.units import format_bytes, format_number, format_time
from gpufabric.views.report import Facts, Picture, Text, confidence
from gpufabric.web.answer import Answer, AnswerCard
from gpufabric.web.choices import LINK_CHOICES
from gpufabric.web.form import PageForm, Settings, button
from gpufabric.web.frame import Page
from gpufabric.web.lessons.link_kinds import LINK_KINDS, MOST_GPUS
from gpufabric.web.lessons.ring import Frame, play_ring
from gpufabric.web.lessons.ring_drawing import chunk_name, ring_svg
from gpufabric.web.live import Live
from gpufabric.web.work import Lane

_FRAME_S = 1.2
_STEPS = {str(gpus): ring_steps("all_reduce", gpus) for gpus in range(2, MOST_GPUS + 1)}
_KEY = (
    "Each square is a chunk of the buffer, named by a letter. Its number and its shade say how many GPUs' "
    "data it holds: B3 is chunk B, summed over three GPUs. The outlined ones go to the next GPU."
)
_HALVES = (
    "In the first half, the reduce-scatter, each GPU ends up with the whole sum of one chunk. "
    "In the second, the all-gather, those sums are copied round."
)


def _add_controls(form: PageForm) -> None:
    form.slider("gpus", "GPUs", [int(gpus) for gpus in _STEPS], 4)
    form.text("size_bytes", "Buffer", "1GB", example="such as 16kB")
    form.toggle("link", "Link", LINK_CHOICES, "nvlink4")
    form.hidden("step", "0", [str(step) for step in range(max(_STEPS.values()) + 1)])


class _Player:
    def __init__(self, form: PageForm, live: Live) -> None:
        self._form = form
        with live.toolbar:
            self._play = button("Play", self._toggle)
            button("Back", lambda: self._step(-1))
            button("Step", lambda: self._step(1))
            button("Restart", lambda: self._step(-self._last))
            self._timer = ui.timer(_FRAME_S, self._tick, active=False)

    @property
    def _last(self) -> int:
        return _STEPS.get(self._form.values["gpus"], 0)

    @property
    def _at(self) -> int:
        step = self._form.values["step"]
        return min(int(step), self._last) if step.isdecimal() and len(step) < 3 else 0

    def _go(self, step: int) -> None:
        self._form.set(step=str(max(0, min(step, self._last))))

    def _set_playing(self, playing: bool) -> None:
        self._timer.active = playing
        self._play.set_text("Pause" if playing else "Play")

    def _toggle(self) -> None:
        if not self._timer.active and self._at == self._last:
            self._go(0)
        self._set_playing(not self._timer.active)

    def _step(self, by: int) -> None:
        self._set_playing(False)
        self._go(self._at + by)

    def _tick(self) -> None:
        self._go(self._at + 1)
        self._set_playing(self._at < self._last)


def _add_tools(form: PageForm, live: Live) -> None:
    _Player(form, live)


def _sent(frame: Frame) -> str:
    return f"{format_number(frame.sent_buffers)}× the buffer"


def _next_step(frame: Frame) -> str:
    first = min(frame.sends, key=lambda send: send.source, default=None)
    if first is None:
        return "None"
    use = "adds it to its own" if frame.stage == "reduce-scatter" else "keeps it"
    return f"GPU {first.source} sends chunk {chunk_name(first.chunk)} to GPU {first.target}, which {use}"


def _calculate(settings: Settings, _: Progress) -> Answer:
    link = LINK_KINDS[settings["link"]]
    run = play_ring(link, int(settings["gpus"]), read_size(settings["size_bytes"]))
    end = run.frames[-1]
    now = run.frames[min(int(settings["step"]), end.steps_done)]
    counters = (
        ("Steps done", f"{now.steps_done} of {end.steps_done}"),
        ("Next step", _next_step(now)),
        ("Sent by each GPU", f"{format_bytes(now.sent_bytes)}, {_sent(now)}"),
        ("Time, textbook", format_time(now.textbook_s)),
        ("Time, calibrated", format_time(now.calibrated_s)),
    )
    sureness = Text(confidence(end.calibrated_s, run.calibrated.band), "Likely range")
    return Answer(
        f"{settings['gpus']} GPUs take {end.steps_done} steps, and each sends {_sent(end)}",
        f"On {link.title} that is {format_time(end.textbook_s)} by the textbook, and "
        f"{format_time(end.calibrated_s)} calibrated.",
        cards=(
            AnswerCard("The ring", (Picture(lambda: ring_svg(now)),), half=True),
            AnswerCard(
                "So far",
                (Facts(counters), Text(_KEY), Text(_HALVES), Text(str(run.calibrated.limit), "Limit")),
                half=True,
            ),
            AnswerCard("Accuracy", (sureness, Text(textbook.ASSUMPTION)), folded=True),
        ),
    )


PAGE = Page(
    "/ring",
    "Ring",
    "How GPUs sum a buffer by passing its chunks round a ring, shown step by step.",
    "twice the GPUs, and hardly more bytes",
    {"gpus": "8"},
    _add_controls,
    _calculate,
    _add_tools,
    lane=Lane.QUICK,
)
