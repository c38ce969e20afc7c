"""One frame of a ring all-reduce: each GPU's chunks, and those on their way to the next GPU."""

import math
from string import ascii_uppercase

from gpufabric.views.drawing.canvas import INK, PATH
from gpufabric.web.lessons.ring import Frame, Send

_WIDTH, _HEIGHT, _RADIUS = 540, 550, 208
_CELL, _PADDING, _HEADING = 31, 5, 20
_CHUNKS_IN_A_ROW = 3
_STAGES: dict[str | None, tuple[str, str]] = {
    "reduce-scatter": ("Reduce-scatter", "each GPU adds what it receives"),
    "all-gather": ("All-gather", "the finished sums go round"),
    None: ("Done", "every GPU holds the whole sum"),
}


def ring_svg(frame: Frame) -> str:
    gpus = len(frame.held)
    stage, meaning = _STAGES[frame.stage]
    shapes = [
        f'<circle r="{_RADIUS}" fill="none" stroke="{INK}" stroke-width="2"/>',
        *(_arrow(gpu, gpus) for gpu in range(gpus)),
        *(_in_flight(send, gpus) for send in frame.sends),
        *(_gpu(frame, gpu) for gpu in range(gpus)),
        _text(0, 0, stage, 26, bold=True),
        _text(0, 26, meaning, 16),
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{-_WIDTH / 2} {-_HEIGHT / 2} {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}" height="{_HEIGHT}" class="gf-ring" role="img" '
        f'aria-label="A ring of {gpus} GPUs after {frame.steps_done} steps: {stage}">{"".join(shapes)}</svg>'
    )


def chunk_name(chunk: int) -> str:
    return ascii_uppercase[chunk]


def _point(place: float, gpus: int) -> tuple[float, float]:
    """GPU 0 is at the top, and the ring runs clockwise."""
    angle = 2 * math.pi * place / gpus
    return round(_RADIUS * math.sin(angle), 1), round(-_RADIUS * math.cos(angle), 1)


def _arrow(gpu: int, gpus: int) -> str:
    turn = 360 * (gpu + 0.5) / gpus
    return f'<path d="M-7 -7L7 0L-7 7z" fill="{INK}" transform="rotate({turn:.1f}) translate(0 {-_RADIUS})"/>'


def _in_flight(send: Send, gpus: int) -> str:
    """The page's style sheet turns it from `--from` to `--to`."""
    turns = f"--from:{send.source / gpus:.4f}turn;--to:{(send.source + 1) / gpus:.4f}turn"
    return (
        f'<g class="gf-in-flight" style="{turns}" opacity="0">'
        f'<rect x="-11" y="{-_RADIUS - 11}" width="22" height="22" rx="3" fill="{PATH}"/>'
        f"{_text(0, 6 - _RADIUS, chunk_name(send.chunk), 17, colour='#000')}</g>"
    )


def _gpu(frame: Frame, gpu: int) -> str:
    gpus, chunks = len(frame.held), frame.held[gpu]
    rows = math.ceil(len(chunks) / _CHUNKS_IN_A_ROW)
    columns = math.ceil(len(chunks) / rows)
    width, height = columns * _CELL + 2 * _PADDING, rows * _CELL + 2 * _PADDING + _HEADING
    x, y = _point(gpu, gpus)
    sending = {send.chunk for send in frame.sends if send.source == gpu}
    cells = (
        _cell(chunk, columns, chunks[chunk], gpus, sending=chunk in sending)
        # The outlined ones go last, so that no neighbour covers an outline.
        for chunk in sorted(range(len(chunks)), key=sending.__contains__)
    )
    return (
        f'<g transform="translate({x - width / 2} {y - height / 2})">'
        f'<rect class="gf-ring-gpu" width="{width}" height="{height}" rx="7" stroke="{INK}"/>'
        f"{_text(width / 2, _HEADING - 1, f'GPU {gpu}', 16, bold=True)}{''.join(cells)}</g>"
    )


def _cell(chunk: int, columns: int, held: int, gpus: int, *, sending: bool) -> str:
    row, column = divmod(chunk, columns)
    x, y = _PADDING + column * _CELL, _PADDING + _HEADING + row * _CELL
    lightness = 90 - 62 * (held - 1) / (gpus - 1)
    outline = f' stroke="{PATH}" stroke-width="4" data-sending=""' if sending else ""
    return (
        f'<rect x="{x + 1}" y="{y + 1}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" '
        f'fill="hsl(208 72% {lightness:.0f}%)" data-held="{held}"{outline}/>'
        + _text(
            x + _CELL / 2,
            y + 21,
            f"{chunk_name(chunk)}{held}",
            17,
            colour="#fff" if lightness < 50 else "#000",
        )
    )


def _text(
    x: float, y: float, words: str, size: int, *, bold: bool = False, colour: str = "currentColor"
) -> str:
    weight = ' font-weight="600"' if bold else ""
    place = f'x="{x}" y="{y}" text-anchor="middle"'
    return f'<text {place} font-size="{size}" fill="{colour}"{weight}>{words}</text>'
