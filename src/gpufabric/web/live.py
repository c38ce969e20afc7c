"""Keeps a page's answer in step with its controls."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal

from nicegui import background_tasks, ui

from gpufabric.errors import InputError
from gpufabric.records import Progress
from gpufabric.web.answer import Answer, DrawnAnswer, draw, reworded
from gpufabric.web.form import PageForm, Settings, button
from gpufabric.web.work import Lane, ThreadedJob

Calculation = Callable[[Settings, Progress], Answer]

_PROGRESS_EVERY_S = 0.2
_COMPILING = "Starting. After an install, the engine first compiles, for up to a minute."
_PICK = """event => {
    const found = event.target.closest('[data-NAME]');
    if (found) emit(found.dataset.NAME);
}"""


class Live:
    """The summary, a toolbar for the page's own use, and the cards."""

    def __init__(self, form: PageForm, calculate: Calculation, lane: Lane) -> None:
        self._form, self._calculate, self._lane = form, calculate, lane
        self._task: asyncio.Task[None] | None = None
        self._job = ThreadedJob(lane)
        self._shape: list[tuple[bool, bool]] = []
        self._texts: list[ui.html] = []
        self._charts: list[ui.plotly] = []
        with ui.element("section").classes("gf-summary") as self._top:
            # Users' text is escaped where it is drawn, and the browser sanitises the result again.
            self._summary = ui.html().props("aria-live=polite")
            self._add_status()
        with ui.element().classes("gf-results") as self._results:
            self.toolbar = ui.element().classes("gf-toolbar")
            self._cards = ui.element().classes("gf-cards")
        self._set_state("busy")
        ui.context.client.on_delete(self._stop)

    def on_click(self, kind: Literal["pick", "gpu"], handler: Callable[[str], object]) -> None:
        """Called with the name of a group of bars, or the number of a GPU, that is clicked in a card."""
        self._cards.classes(f"gf-{kind}-picks")
        self._cards.on(
            "click", lambda event: handler(str(event.args)), js_handler=_PICK.replace("NAME", kind)
        )

    def reveal_last_card(self) -> None:
        last_card = f"getHtmlElement({self._cards.id}).lastElementChild"
        ui.run_javascript(last_card + ".scrollIntoView({block: 'nearest'})")

    def refresh(self) -> None:
        self._stop()
        self._set_state("busy")
        self._task = background_tasks.create(self._update(), name="answer")

    def _add_status(self) -> None:
        with ui.element().classes("gf-status"):
            self._bar = ui.linear_progress(show_value=False, size="6px").props("rounded aria-label=Progress")
            self._share = ui.label()
            button("Cancel", self._cancel)
        self._again = button("Run again", self.refresh)
        self._ticker = ui.timer(_PROGRESS_EVERY_S, self._show_progress)

    def _show_progress(self) -> None:
        share = self._job.share_done
        self._bar.set_value(share)
        starting = _COMPILING if self._lane is Lane.SIMULATION else "Working"
        waiting = starting if self._job.has_started else "Waiting for other work to finish"
        self._share.set_text(f"{share:.0%}" if share else waiting)

    def _set_state(self, state: str) -> None:
        for element in (self._top, self._results):
            element.props["data-state"] = state
        self._ticker.active = state == "busy"
        self._again.set_visibility(state == "cancelled")

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()

    def _cancel(self) -> None:
        self._stop()
        self._show(draw(Answer("Cancelled", "Change a setting, or run it again.")), "cancelled")

    async def _update(self) -> None:
        self._form.show_error(None)
        try:
            shown = await self._run(partial(self._calculate, self._form.settings()))
            while shown.source.fuller:
                self._show(shown, "partial")
                shown = await self._run(shown.source.fuller)
            self._form.show_error(shown.source.problem)
            self._show(shown, "done")
        except InputError as error:
            label, message = self._form.show_error(error)
            self._show(
                draw(Answer(f"Check “{label}”" if label else "Check the settings", message)), "invalid"
            )
        except Exception:
            self._show(draw(Answer("gpufabric failed here", "The server's output has the cause.")), "invalid")
            raise

    async def _run(self, calculate: Callable[[Progress], Answer]) -> DrawnAnswer:
        self._job = ThreadedJob(self._lane)
        wording = self._form.wording()
        self._show_progress()
        return await self._job.run(lambda progress: draw(reworded(calculate(progress), wording)))

    def _show(self, answer: DrawnAnswer, state: str) -> None:
        """Cards are changed in place where they can be, which keeps the focus and the charts steady."""
        self._summary.set_content(answer.summary_html)
        shape = [(card.half, card.chart is not None) for card in answer.cards]
        if shape != self._shape:
            self._shape = shape
            self._lay_out(answer)
        else:
            for text, card in zip(self._texts, answer.cards, strict=True):
                text.set_content(card.html)
            for chart, figure in zip(self._charts, (c.chart for c in answer.cards if c.chart), strict=True):
                chart.update_figure(figure)
        self._set_state(state)

    def _lay_out(self, answer: DrawnAnswer) -> None:
        self._texts, self._charts = [], []
        self._cards.clear()
        for card in answer.cards:
            with self._cards, ui.element("section").classes("gf-card gf-report" + " gf-half" * card.half):
                self._texts.append(ui.html(card.html))
                if card.chart:
                    self._charts.append(ui.plotly(card.chart))
