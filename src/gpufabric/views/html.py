"""Reports as HTML: a fragment for notebooks and the explorer, or one self-contained page."""

import re
from html import escape

from gpufabric.units import format_share
from gpufabric.views.charts import HEIGHT
from gpufabric.views.report import Bars, Block, Bullets, Chart, Facts, Picture, Report, Table, Text, Verbatim

# Colours are inherited or translucent, so that one sheet suits light and dark hosts.
STYLE = """
.gf-report{line-height:1.5;max-width:100%;overflow-wrap:anywhere}
.gf-report h2{font-size:1.25rem;font-weight:650;line-height:1.3;margin:0 0 .6rem;letter-spacing:0}
.gf-report h3{font-size:1rem;font-weight:650;line-height:1.4;margin:1.2rem 0 .3rem;letter-spacing:0}
.gf-report p{margin:.5rem 0}
.gf-report ul{margin:.2rem 0;padding-left:1.2rem;list-style:disc}
.gf-report .gf-scroll{overflow-x:auto;margin:.4rem 0}
.gf-report table{border-collapse:collapse;font-variant-numeric:tabular-nums;overflow-wrap:normal}
.gf-report th,.gf-report td{padding:.25rem .9rem .25rem 0;text-align:left;vertical-align:top}
.gf-report thead th{border-bottom:2px solid #8886;font-weight:600;vertical-align:bottom}
.gf-report tbody tr{border-bottom:1px solid #8883}
.gf-report tbody th{font-weight:400}
.gf-report td:first-child{min-width:6rem}
.gf-report .gf-number{text-align:right}
.gf-report td.gf-number{white-space:nowrap}
.gf-report .gf-bar{width:min(14rem,22vw);vertical-align:middle}
.gf-report .gf-bar div{height:.7rem;background:#3b82c4;border-radius:2px}
.gf-report pre{background:#8882;padding:.7rem;border-radius:6px;overflow-x:auto;font-size:.85rem}
.gf-report [data-marked] rect{stroke-dasharray:6 3}
.gf-report .gf-scroll>svg{max-width:100%;height:auto}
.gf-report .gf-drawing{container-type:inline-size}
.gf-report .gf-drawing:not(:has(:checked)) svg{min-width:var(--legible)}
.gf-report .gf-drawing label{display:block;overflow:hidden;width:fit-content;cursor:pointer;
max-height:clamp(0px,(var(--legible) - 100cqw)*99,2rem)}
"""
_LEAST_SCALE = 0.84
_PAGE_STYLE = """
:root{color-scheme:light dark}
body{font:15px system-ui,sans-serif;max-width:58rem;margin:2rem auto;padding:0 1rem}
body .gf-report h2{font-size:1.6rem}
body .gf-report h2+p{font-size:1.1rem}
body .gf-report h3{margin-top:1.8rem}
"""


def fragment(report: Report) -> str:
    """The report without charts, which need Plotly's script. It is styled by `STYLE`."""
    return _section(report, [render_block(block) for block in report.blocks])


def page(report: Report) -> str:
    """A whole page that opens offline."""
    parts, needs_script = [], True
    for block in report.blocks:
        if isinstance(block, Chart):
            # The mode bar has a button that uploads the chart to Plotly's cloud.
            options = {"displayModeBar": False, "responsive": True}
            figure = block.draw().to_html(
                full_html=False, include_plotlyjs=needs_script, config=options, default_height=f"{HEIGHT}px"
            )
            parts.append(_heading(block) + figure)
            needs_script = False
        else:
            parts.append(render_block(block))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(report.title)}</title><style>{_PAGE_STYLE}{STYLE}</style></head>"
        f"<body>{_section(report, parts)}</body></html>\n"
    )


def render_block(block: Block) -> str:
    match block:
        case Text():
            body = f"<p>{escape(block.text)}</p>"
        case Bullets() if block.items:
            body = f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in block.items)}</ul>"
        case Facts():
            body = _table([_label(label) + f"<td>{escape(value)}</td>" for label, value in block.rows])
        case Table():
            body = _data_table(block)
        case Bars():
            body = _bars(block)
        case Verbatim():
            body = f'<pre tabindex="0">{escape(block.text)}</pre>'
        case Picture():
            body = _picture(block.draw())
        case _:
            return ""
    return _heading(block) + body


def _section(report: Report, parts: list[str]) -> str:
    return f'<div class="gf-report"><h2>{escape(report.title)}</h2>{"".join(parts)}</div>'


def _heading(block: Block) -> str:
    return f"<h3>{escape(block.title)}</h3>" if block.title else ""


def _picture(svg: str) -> str:
    """A drawing scrolls before its text gets too small. The style shows the checkbox only where it does."""
    scroller = f'<div class="gf-scroll" tabindex="0">{svg}</div>'
    if (width := re.match(r'<svg[^>]* data-width="(\d+)"', svg)) is None:
        return scroller
    fit = '<label><input type="checkbox"> Fit to width</label>'
    legible = round(int(width[1]) * _LEAST_SCALE)
    return f'<div class="gf-drawing" style="--legible:{legible}px">{fit}{scroller}</div>'


def _label(text: str) -> str:
    return f'<th scope="row">{escape(text)}</th>'


def _table(rows: list[str], head: str = "") -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="gf-scroll"><table>{head}<tbody>{body}</tbody></table></div>'


def _data_table(table: Table) -> str:
    classes = [' class="gf-number"' if table.is_numeric(i) else "" for i in range(len(table.columns))]

    def cells(tag: str, texts: tuple[str, ...]) -> str:
        return "".join(
            f"<{tag}{css}>{escape(text)}</{tag}>" for css, text in zip(classes, texts, strict=True)
        )

    head = f"<thead><tr>{cells('th', table.columns)}</tr></thead>"
    return _table([cells("td", row) for row in table.rows], head)


def _bars(bars: Bars) -> str:
    shares = bars.shares()
    largest = max((share for _, share, _ in shares), default=1)
    return _table([_bar(label, share, words, share / largest) for label, share, words in shares])


def _bar(label: str, share: float, words: str, width: float) -> str:
    numbers = "".join(f'<td class="gf-number">{escape(text)}</td>' for text in (words, format_share(share)))
    return f'{_label(label)}{numbers}<td class="gf-bar"><div style="width:{width:.1%}"></div></td>'
