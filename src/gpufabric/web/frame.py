"""What all pages share: the navigation, the heading, and a form beside its answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from importlib.resources import files
from itertools import chain

from fastapi import Request
from nicegui import ui

from gpufabric.views.html import STYLE
from gpufabric.web.form import PageForm, Settings, button
from gpufabric.web.live import Calculation, Live
from gpufabric.web.work import Lane


@dataclass(frozen=True)
class Page:
    path: str
    title: str
    shows: str
    """A sentence on what is shown."""
    suggestion: str
    """One thing to try."""
    suggested: Settings
    """The settings that try it."""
    add_controls: Callable[[PageForm], None]
    calculate: Calculation
    add_tools: Callable[[PageForm, Live], None] | None = None
    lane: Lane = Lane.SEARCH


def add_pages(groups: Mapping[str, Sequence[Page]]) -> None:
    """The navigation shows each group under its name."""
    assets = files("gpufabric.web")
    style, script = (assets.joinpath(name).read_text("utf-8") for name in ("explorer.css", "explorer.js"))
    # As a module, so that its names do not meet NiceGUI's.
    ui.add_head_html(f'<style>{STYLE}{style}</style><script type="module">{script}</script>', shared=True)
    for page in chain(*groups.values()):
        ui.page(page.path, title=f"{page.title} · gpufabric")(_builder(page, groups))


def add_presets(form: PageForm, presets: Mapping[str, Settings]) -> None:
    with ui.element().classes("gf-toolbar"):
        for label, settings in presets.items():
            button(label, partial(_jump, form, settings))


def _jump(form: PageForm, settings: Settings) -> None:
    """This replaces every setting, so it is a step that the browser's Back undoes."""
    ui.run_javascript("history.pushState({}, '')")
    form.reset(settings)


def _builder(page: Page, groups: Mapping[str, Sequence[Page]]) -> Callable[[Request], None]:
    def build(request: Request) -> None:
        form = PageForm(request.query_params)
        ui.html(_navigation(page, groups), tag="header").classes("gf-header")
        with ui.element().classes("gf-page"):
            _add_heading(page, form)
            with ui.element("section").classes("gf-form gf-fields").props("aria-label=Settings"):
                page.add_controls(form)
            live = Live(form, page.calculate, page.lane)
        if page.add_tools:
            page.add_tools(form, live)
        form.announce()
        form.on_change(lambda: ui.navigate.history.replace(f"{page.path}?{form.query()}".removesuffix("?")))
        form.on_change(live.refresh)
        ui.on("settle", lambda: ui.run_javascript("dispatchEvent(new Event('settled'))"))
        # A timer waits for the websocket, so that fetching the page alone starts no work.
        ui.timer(0, live.refresh, once=True)

    return build


def _navigation(current: Page, groups: Mapping[str, Sequence[Page]]) -> str:
    def link(page: Page) -> str:
        return f'<a href="{page.path}"{" aria-current=page" * (page is current)}>{escape(page.title)}</a>'

    menus = "".join(
        f'<nav aria-label="{name}"><small>{name}</small><span>{"".join(map(link, pages))}</span></nav>'
        for name, pages in groups.items()
    )
    return f'<b>gpufabric</b>{menus}<button type="button" class="gf-button" data-copy>Copy link</button>'


def _add_heading(page: Page, form: PageForm) -> None:
    with ui.element().classes("gf-heading"):
        ui.html(f"<h1>{escape(page.title)}</h1><p>{escape(page.shows)}</p>")
        button(f"Try: {page.suggestion}", partial(_jump, form, page.suggested)).classes("gf-try")
