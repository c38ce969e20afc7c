"""The shapes that drawings are made of, and what to emphasise among them.

Boxes are solid and all else is mid-toned, so that one drawing reads on light and dark pages.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise

GUESS = "~"
"""Before a rate that is assumed."""
INK = "#767f8b"
PATH = "#e08a00"
ALARM = "#e5484d"
SCALE_UP = "#3d9a50"
NETWORK = "#9268d6"
FILLS = {
    "gpu": "#2b7a3d",
    "nvswitch": "#14776f",
    "cpu": "#2f66b0",
    "host_bridge": "#6f9bd6",
    "memory": "#56708f",
    "pcie_switch": "#666e79",
    "chipset": "#8a6238",
    "nic": "#7550b5",
    "nic_card": "#7550b5",
    "switch": "#7550b5",
    "nvme": "#a1496f",
}
SMALLEST = 10
"""No text is in a smaller font."""
_CHARACTER_WIDTH = 0.59
"""Of the font size, on average."""
_NOT_XML = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def xml_text(text: str) -> str:
    return escape(_NOT_XML.sub("", text))


def text_width(text: str, size: float) -> float:
    return len(text) * size * _CHARACTER_WIDTH


def fitted(text: str, size: float, width: float) -> str:
    room = int(width / (size * _CHARACTER_WIDTH))
    return text if len(text) <= room else text[: max(room - 1, 0)] + "…"


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.x + self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height


class Emphasis:
    """A path to highlight and devices to mark, by their full names, and nodes to mark."""

    def __init__(
        self, devices: Sequence[str] = (), marked: Iterable[str] = (), marked_nodes: Iterable[int] = ()
    ) -> None:
        # The first of several devices side by side stands for them all.
        names = [re.sub(r" and \d+ more$", "", name) for name in devices]
        self.devices = set(names)
        self.marked, self.marked_nodes = set(marked), set(marked_nodes)
        self._steps = {frozenset(step) for step in pairwise(names)}

    def crosses(self, a: Iterable[str], b: Sequence[str]) -> bool:
        """Whether the path steps between two shapes, each of which may go by several names."""
        return any(frozenset((x, y)) in self._steps for x in a for y in b)


class Canvas:
    """One panel. Links lie under boxes, and the links of the path over the others."""

    def __init__(self, emphasis: Emphasis) -> None:
        self.emphasis = emphasis
        self.width = self.height = 0.0
        self.kinds: set[str] = set()
        """Of the devices drawn, and `path`, `fault`, `marked`, `guess` or `unplaced` once such a thing is."""
        self._links: list[str] = []
        self._lit_links: list[str] = []
        self._shapes: list[str] = []

    def _reach(self, x: float, y: float) -> None:
        self.width, self.height = max(self.width, x), max(self.height, y)

    def text(
        self,
        x: float,
        y: float,
        words: str,
        *,
        size: float = 11,
        anchor: str = "middle",
        colour: str = INK,
        bold: bool = False,
    ) -> None:
        self._reach(x + text_width(words, size) * {"start": 1, "middle": 0.5, "end": 0}[anchor], y + size / 3)
        self.kinds |= {"guess"} if GUESS in words else set()
        weight = ' font-weight="600"' if bold else ""
        self._shapes.append(
            f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" text-anchor="{anchor}" fill="{colour}"'
            f'{weight} pointer-events="none">{xml_text(words)}</text>'
        )

    def hanging_text(self, x: float, y: float, words: str, colour: str) -> None:
        """Reads downwards, under a shape too narrow for it."""
        self._reach(x, y + text_width(words, SMALLEST))
        self._shapes.append(
            f'<text transform="translate({x - SMALLEST / 3:.1f} {y:.1f}) rotate(90)" font-size="{SMALLEST}" '
            f'fill="{colour}">{xml_text(words)}</text>'
        )

    def link(
        self,
        outline: str,
        colour: str,
        *,
        width: float = 2,
        opacity: float = 1,
        lit: bool = False,
        factor: float = 1,
    ) -> None:
        """`outline` is SVG path data. A link that has lost some of its rate is dashed."""
        if lit:
            colour, width, opacity = PATH, max(width, 2.5 * opacity + 1), 1
        elif factor < 1:
            colour, width, opacity = ALARM, max(width, 1.5), 1
        self.kinds |= {kind for kind, drawn in (("path", lit), ("fault", factor < 1)) if drawn}
        dashes = ' stroke-dasharray="5 3"' if factor < 1 else ""
        (self._lit_links if lit or factor < 1 else self._links).append(
            f'<path d="{outline}" stroke="{colour}" stroke-width="{width:g}" opacity="{opacity:g}"{dashes}/>'
        )

    def frame(self, box: Box, node: int) -> None:
        self._reach(box.right, box.bottom)
        marked = node in self.emphasis.marked_nodes
        self.kinds |= {"marked"} if marked else set()
        ring = f'stroke="{ALARM}" stroke-width="2.5"' if marked else f'stroke="{INK}" stroke-opacity=".5"'
        data = f'data-node="{node}"' + ' data-marked=""' * marked
        self._shapes.append(
            f'<g {data}><rect {_place(box)} rx="4" fill="{INK}" fill-opacity=".14" {ring}/></g>'
        )

    def device(
        self,
        box: Box,
        kind: str,
        names: Sequence[str],
        lines: Sequence[str] = (),
        *,
        gpu: int | None = None,
        size: float = 12,
        title: str = "",
        faint: bool = False,
    ) -> None:
        """The first of `names` is the device's own, and `title` its host's. `gpu` is its system number."""
        self._reach(box.right, box.bottom)
        self.kinds.add(kind)
        marked, lit = (
            not chosen.isdisjoint(names) for chosen in (self.emphasis.marked, self.emphasis.devices)
        )
        ring = f' stroke="{ALARM if marked else PATH}" stroke-width="3"' if marked or lit else ""
        shade = ' fill-opacity=".35"' * faint
        self.kinds |= {kind for kind, drawn in (("unplaced", faint), ("marked", marked)) if drawn}
        data = f'data-device="{xml_text(names[0])}" data-kind="{kind}"'
        data += f' data-gpu="{gpu}"' if gpu is not None else ""
        data += ' data-marked=""' * marked + ' data-on-path=""' * lit
        self._shapes.append(
            f"<g {data}><title>{xml_text(', '.join((title or names[0], *lines[1:])))}</title>"
            f'<rect {_place(box)} rx="{min(5, box.height / 4):g}" fill="{FILLS[kind]}"{ring}{shade}/>'
        )
        top = box.y + box.height / 2 + size * 0.36 - 6.5 * (len(lines) - 1)
        for row, words in enumerate(lines):
            font = 10 if row else size
            self.text(
                box.middle,
                top + 13 * row,
                fitted(words, font, box.width + 4),
                size=font,
                colour="#fff",
                bold=not row,
            )
        self._shapes.append("</g>")

    def markup(self, x: float, y: float) -> str:
        links = "".join((*self._links, *self._lit_links))
        return (
            f'<g transform="translate({x:.1f} {y:.1f})"><g fill="none">{links}</g>{"".join(self._shapes)}</g>'
        )


def line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"


def row_of_boxes(
    count: int, span: float, y: float, width: float, height: float, left: float = 0
) -> list[Box]:
    """Spread evenly over `span`, and no wider than leaves a gap between them."""
    pitch = span / max(count, 1)
    width = min(width, pitch * 0.86)
    return [Box(left + pitch * (index + 0.5) - width / 2, y, width, height) for index in range(count)]


def _place(box: Box) -> str:
    return f'x="{box.x:.1f}" y="{box.y:.1f}" width="{box.width:.1f}" height="{box.height:.1f}"'
