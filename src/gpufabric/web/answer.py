"""What a page shows for its settings, and that as HTML."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from typing import Any, TypeVar
from urllib.parse import quote

from gpufabric.errors import InputError
from gpufabric.records import Progress
from gpufabric.views.html import render_block
from gpufabric.views.meters import Meters, meters_html
from gpufabric.views.report import Block, Bullets, Chart, Facts, Report, Table, Text

_Kind = TypeVar("_Kind", bound=Block)


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Hyperlink:
    label: str
    url: str


@dataclass(frozen=True)
class Download:
    file_name: str
    text: str


@dataclass(frozen=True)
class AnswerCard:
    title: str
    blocks: tuple[Block | Meters, ...]
    """A chart, of which there is at most one, goes below the rest."""
    half: bool = False
    """Shares its row, on a wide screen."""
    folded: bool = False
    copies: str = ""
    """What its Copy button puts on the clipboard."""
    download: Download | None = None
    onward: Hyperlink | None = None

    @classmethod
    def of(cls, block: Block, *, half: bool = False) -> "AnswerCard":
        """One block, under its own title."""
        return cls(block.title, (replace(block, title=""),), half=half)


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str = ""
    figures: tuple[Figure, ...] = ()
    cards: tuple[AnswerCard, ...] = ()
    onward: Hyperlink | None = None
    fuller: Callable[[Progress], "Answer"] | None = None
    """A slower answer, which then takes this one's place."""
    problem: InputError | None = None
    """With a setting that the answer could do without."""


@dataclass(frozen=True)
class DrawnCard:
    html: str
    chart: dict[str, Any] | None
    half: bool


@dataclass(frozen=True)
class DrawnAnswer:
    summary_html: str
    cards: tuple[DrawnCard, ...]
    source: Answer


def blocks_of(report: Report, kind: type[_Kind]) -> list[_Kind]:
    return [block for block in report.blocks if isinstance(block, kind)]


def blocks_titled(report: Report, *titles: str) -> tuple[Block, ...]:
    return tuple(block for block in report.blocks if block.title in titles)


def reworded(answer: Answer, reword: Callable[[str], str]) -> Answer:
    """With `reword` applied to its prose. Commands, and what the user is to copy, stay as they are."""
    return replace(
        answer,
        headline=reword(answer.headline),
        detail=reword(answer.detail),
        figures=tuple(replace(figure, note=reword(figure.note)) for figure in answer.figures),
        cards=tuple(
            replace(card, title=reword(card.title), blocks=tuple(_reworded(b, reword) for b in card.blocks))
            for card in answer.cards
        ),
    )


def _reworded(block: Block | Meters, reword: Callable[[str], str]) -> Block | Meters:
    match block:
        case Text():
            return replace(block, text=reword(block.text))
        case Bullets():
            return replace(block, items=tuple(map(reword, block.items)))
        case Facts():
            return replace(block, rows=tuple((reword(label), reword(value)) for label, value in block.rows))
        case Table():
            rows = tuple(tuple(map(reword, row)) for row in block.rows)
            return replace(block, rows=rows, title=reword(block.title))
    return block


def draw(answer: Answer) -> DrawnAnswer:
    figures = "".join(map(_figure, answer.figures))
    summary = f"<h2>{escape(answer.headline)}</h2><p>{escape(answer.detail)}</p><dl>{figures}</dl>"
    if answer.onward:
        summary += _anchor(answer.onward)
    return DrawnAnswer(summary, tuple(filter(None, map(_draw_card, answer.cards))), answer)


def _anchor(link: Hyperlink) -> str:
    return f'<a href="{escape(link.url)}">{escape(link.label)}</a>'


def _download_button(file: Download) -> str:
    name, text = escape(file.file_name), quote(file.text, errors="replace")
    data = f'data-download="{name}" data-text="{text}"'
    return f'<button type="button" class="gf-button" {data}>Download {name}</button>'


def _figure(figure: Figure) -> str:
    value = f"{escape(figure.value)} <small>{escape(figure.note)}</small>"
    return f"<div><dt>{escape(figure.label)}</dt><dd>{value}</dd></div>"


def _draw_card(card: AnswerCard) -> DrawnCard | None:
    """None for a card with nothing in it."""
    body = "".join(meters_html(b) if isinstance(b, Meters) else render_block(b) for b in card.blocks)
    chart = next((block.draw().to_plotly_json() for block in card.blocks if isinstance(block, Chart)), None)
    if not (body or chart):
        return None
    if card.copies:
        body = (
            f'<button type="button" class="gf-button" data-copy="{escape(card.copies)}">Copy</button>{body}'
        )
    if card.download or card.onward:
        actions = _download_button(card.download) if card.download else ""
        actions += _anchor(card.onward) if card.onward else ""
        body = f'<div class="gf-actions">{actions}</div>{body}'
    title = f"<h2>{escape(card.title)}</h2>"
    html = f"<details><summary>{title}</summary>{body}</details>" if card.folded else title + body
    return DrawnCard(
        html, chart and chart | {"config": {"displayModeBar": False, "responsive": False}}, card.half
    )
