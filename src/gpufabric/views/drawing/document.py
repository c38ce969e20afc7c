"""Panels put together as one SVG, with a title and a key."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufabric.views.drawing.canvas import (
    ALARM,
    FILLS,
    GUESS,
    INK,
    Canvas,
    Emphasis,
    fitted,
    line,
    text_width,
    xml_text,
)

_MARGIN = 16


@dataclass(frozen=True)
class Panel:
    caption: str
    canvas: Canvas


def document(title: str, panels: Sequence[Panel]) -> str:
    """The panels one above another, each under its caption and at the left, where a phone shows it."""
    headings = Canvas(Emphasis())
    headings.text(0, 16, fitted(title, 17, 1000), size=17, anchor="start", bold=True)
    key = _key({kind for panel in panels for kind in panel.canvas.kinds})
    widths = (max(panel.canvas.width, text_width(panel.caption, 12)) for panel in panels)
    width = max(headings.width, key.width, *widths)
    y, parts = 24.0, []
    for panel in panels:
        headings.text(0, y + 16, panel.caption, size=12, anchor="start")
        parts.append(panel.canvas.markup(_MARGIN, _MARGIN + y + 32))
        y += panel.canvas.height + 48
    parts += [headings.markup(_MARGIN, _MARGIN), key.markup(_MARGIN, _MARGIN + y + 8)]
    across, down = round(width + 2 * _MARGIN), round(y + 12 + 2 * _MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {across} {down}" width="{across}" '
        f'height="{down}" data-width="{across}" role="img" aria-label="{xml_text(title)}" '
        'font-family="system-ui,sans-serif">'
        f"{''.join(parts)}</svg>\n"
    )


def _key(kinds: set[str]) -> Canvas:
    """What the shapes that carry no name mean."""
    key = Canvas(Emphasis())

    def swatch(words: str) -> str:
        x = key.width and key.width + 12
        key.text(x + 26, 4, words, size=10, anchor="start")
        return line(x, 0, x + 20, 0)

    key.link(swatch("PCIe generation and lanes; rates are one way"), INK, width=3)
    if "host_bridge" in kinds:
        key.link(swatch("host bridge"), FILLS["host_bridge"], width=8)
    if "unplaced" in kinds:
        key.link(swatch("its CPU is assumed"), FILLS["host_bridge"], width=8, opacity=0.35)
    if "path" in kinds:
        key.link(swatch("the path"), INK, lit=True)
    if "fault" in kinds:
        key.link(swatch("slow or dead link"), INK, factor=0)
    if "marked" in kinds:
        key.link(swatch("red ring: in a warning or a fault"), ALARM, width=3)
    if "guess" in kinds:
        key.text(key.width + 12, 4, f"{GUESS} assumed", size=10, anchor="start")
    return key
