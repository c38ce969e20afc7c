"""A result as blocks of plain text, which the terminal, notebooks and pages each render their own way.

Blocks hold no markup, so that users' text is escaped in one place a medium.

Every report runs in one order: the answer, its figures with their likely range, the limit, notes, details,
cost, what was ruled out, what was assumed, and last the commands to launch and measure.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Self

from gpufabric.records import Band, Limit
from gpufabric.units import format_time

UNFIT = "It does not fit. The figures below are as if it did."
LATENCY_KEY = "TTFT is time to first token; TPOT is time per output token"


@dataclass(frozen=True)
class Text:
    text: str
    title: str = ""


@dataclass(frozen=True)
class Bullets:
    """Shows nothing when it has no items."""

    title: str
    items: tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    """Labelled values."""

    rows: tuple[tuple[str, str], ...]
    title: str = ""

    @classmethod
    def of(cls, values: Mapping[str, object], title: str = "") -> Self:
        """Labels with no value are left out."""
        return cls(tuple((label, str(value)) for label, value in values.items() if value), title)


@dataclass(frozen=True)
class Table:
    """Columns whose cells all start with a number are aligned right."""

    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    title: str = ""

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, object]], title: str = "") -> Self:
        """From at least one row of cells by heading. Columns with no value are left out."""
        columns = tuple(column for column in rows[0] if any(row[column] for row in rows))
        return cls(columns, tuple(tuple(str(row[name] or "") for name in columns) for row in rows), title)

    def is_numeric(self, column: int) -> bool:
        cells = (row[column].lstrip("$+-−<~ ") for row in self.rows)
        return all(cell in ("", "missing") or cell[0].isdigit() for cell in cells)


@dataclass(frozen=True)
class Bars:
    """Parts of a whole: a label, a size, and the size in words."""

    title: str
    parts: tuple[tuple[str, float, str], ...]

    def shares(self) -> list[tuple[str, float, str]]:
        total = sum(size for _, size, _ in self.parts)
        return [(label, size / total, words) for label, size, words in self.parts if size > 0]


@dataclass(frozen=True)
class Verbatim:
    """Text that is never wrapped: a command to copy, a tree, a matrix."""

    text: str
    title: str = ""


@dataclass(frozen=True)
class Picture:
    """An SVG, drawn only where it can be shown. `draw` escapes users' text itself."""

    draw: Callable[[], str]
    title: str = ""


@dataclass(frozen=True)
class Chart:
    """A Plotly figure, made only where it can be shown."""

    draw: Callable[[], Any]
    title: str = ""


Block = Text | Bullets | Facts | Table | Bars | Verbatim | Picture | Chart


@dataclass(frozen=True)
class Report:
    title: str
    blocks: tuple[Block, ...]

    def ending_with(self, text: str) -> "Report":
        return Report(self.title, (*self.blocks, Text(text)))


@singledispatch
def describe(result: object) -> Report | None:
    """The report of any result. Each view registers its own types."""
    return None


def assumed(assumptions: Iterable[str]) -> Bullets:
    return Bullets("Assumed", tuple(assumptions))


def warned(warnings: Iterable[str]) -> Bullets:
    return Bullets("Warning", tuple(warnings))


def notes(items: Iterable[str]) -> Bullets:
    return Bullets("Notes", tuple(items))


def limit_block(limit: Limit) -> Text:
    return Text(limit.description, "Limit")


def confidence(predicted: float, band: Band | None, words: Callable[[float], str] = format_time) -> str:
    """What stands beside `Likely range`, for a time unless `words` prints something else."""
    if band is None:
        return "not validated: no case of this kind was measured"
    low, high = words(predicted * band.low), words(predicted * band.high)
    return f"{low} to {high} (80% of measured cases of this kind)"
