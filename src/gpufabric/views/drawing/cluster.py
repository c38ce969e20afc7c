"""The network: tiers of switches above a row of nodes. A large one is shown in part."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest

from gpufabric.topology.hops import Location
from gpufabric.topology.network.clos import Clos
from gpufabric.topology.network.lookup import network_for
from gpufabric.topology.network.switches import ANY_SWITCH, Switches
from gpufabric.topology.routes.router import Router
from gpufabric.units import plural
from gpufabric.views.drawing.canvas import (
    ALARM,
    INK,
    NETWORK,
    SMALLEST,
    Box,
    Canvas,
    Emphasis,
    line,
    row_of_boxes,
    text_width,
)
from gpufabric.views.drawing.marks import host_name

_MAX_NODES, _MAX_SWITCHES, _MAX_CELLS = 64, 32, 16
_MANY_CABLES = 300
_LEFT, _ROW, _SWITCH_HEIGHT, _CELL = 118, 112, 24, 12
_TIER_NOUNS = ("leaf switch", "spine", "core")
_RAIL_COLOURS = ("#9268d6", "#3b82c4", "#1d9e94", "#7a9a1e", "#c9559a", "#8a7a66", "#5b6ee1", "#2aa3cf")


@dataclass(frozen=True)
class _Cable:
    """Below a leaf, `lower` is a NIC; `rail` is then its position in the node."""

    lower: str
    upper: str
    factor: float
    node: int | None = None
    rail: int = 0


def shown_nodes(router: Router, wanted: Iterable[int]) -> list[int]:
    """The nodes of interest, and as many of the first as there is room for."""
    chosen = dict.fromkeys((*wanted, *range(min(router.system.node_count, _MAX_NODES))))
    return sorted(list(chosen)[:_MAX_NODES])


def draw_cluster(router: Router, nodes: list[int], emphasis: Emphasis) -> Canvas:
    canvas, switches = Canvas(emphasis), network_for(router.system)
    cables = [cable for node in nodes for cable in _nic_cables(switches, node)]
    rows = _rows(switches, cables, emphasis)
    span = max(min(len(nodes) * 64, 896), max(map(len, rows), default=0) * 28, 420)
    totals = switches.inventory().switches_by_tier
    boxes: dict[str, Box] = {}
    for tier, row in enumerate(rows):
        y = (len(rows) - 1 - tier) * _ROW
        boxes.update(zip(row, row_of_boxes(len(row), span, y, 84, _SWITCH_HEIGHT, _LEFT), strict=True))
        noun = _TIER_NOUNS[min(tier, len(_TIER_NOUNS) - 1)]
        _side_label(canvas, y, len(row), max(totals[min(tier, len(totals) - 1)], len(row)), noun)
    for name, box in boxes.items():
        number = re.search(r"\d+$", name)
        words = number[0] if number and box.width < text_width(name.ljust(len("leaf00")), 10) else name
        canvas.device(box, "switch", _aliases(switches, name), [words], size=10)
    node_y = len(rows) * _ROW
    _side_label(canvas, node_y, len(nodes), router.system.node_count, "node")
    frames = dict(zip(nodes, row_of_boxes(len(nodes), span, node_y, 44, 0, _LEFT), strict=True))
    for index, (node, frame) in enumerate(frames.items()):
        follows = index > 0 and nodes[index - 1] == node - 1
        _draw_node(canvas, router, node, frame, numbered=len(nodes) <= 32 or node % 4 == 0 or not follows)
    cables += [_Cable(fault.a, fault.b, 0) for fault in router.system.faults if not fault.factor]
    for cable in cables:
        _draw_cable(canvas, switches, cable, boxes, frames, len(cables))
    return canvas


def _nic_cables(switches: Switches, node: int) -> Iterable[_Cable]:
    for index, nic in enumerate(switches.nodes.node_class(node).nics):
        if port := switches.healthy_port(node, index):
            name = Location(node, nic.name).name
            yield _Cable(name, port.switch, switches.factor(name, port.switch, ANY_SWITCH), node, index)


def _rows(switches: Switches, cables: list[_Cable], emphasis: Emphasis) -> list[list[str]]:
    """The switches above the shown nodes, tier by tier. Their trunks are added to `cables`."""
    rows: list[list[str]] = []
    fans = [[cable.upper for cable in cables]]
    while row := _next_row(fans, {name for row in rows for name in row}, emphasis):
        rows.append(row)
        fans = [[trunk.upper for trunk in switches.trunks_above(name)] for name in row]
        for name, fan in zip(row, fans, strict=True):
            cables += [
                _Cable(name, upper, switches.factor(name, *_aliases(switches, upper))) for upper in fan
            ]
    return rows


def _next_row(fans: list[list[str]], drawn: set[str], emphasis: Emphasis) -> list[str]:
    """Where not all fit, each switch below keeps some of its uplinks, so that a path stays whole."""
    in_turn = dict.fromkeys(
        name for names in zip_longest(*fans) for name in names if name and name not in drawn
    )
    kept = set(sorted(in_turn, key=lambda name: name not in emphasis.devices)[:_MAX_SWITCHES])
    return [name for name in dict.fromkeys(chain(*fans)) if name in kept]


def _aliases(switches: Switches, name: str) -> list[str]:
    return [name, *switches.groups_of(name)] if isinstance(switches, Clos) else [name]


def _side_label(canvas: Canvas, y: float, shown: int, total: int, noun: str) -> None:
    canvas.text(0, y + 12, plural(total, noun), anchor="start", bold=True, size=10)
    if shown < total:
        canvas.text(0, y + 25, f"{shown} shown", anchor="start", size=10)


def _draw_node(canvas: Canvas, router: Router, node: int, top: Box, *, numbered: bool) -> None:
    """A column of its GPUs."""
    gpus = router.node_class(node).gpus[:_MAX_CELLS]
    frame = Box(top.x, top.y, top.width, max(len(gpus), 1) * _CELL + 2)
    canvas.frame(frame, node)
    for index, gpu in enumerate(gpus):
        box = Box(frame.x + 2, frame.y + 2 + index * _CELL, frame.width - 4, _CELL - 2)
        canvas.device(box, "gpu", [Location(node, gpu.name).name], gpu=router.first_gpu(node) + index)
    if node in canvas.emphasis.marked_nodes:
        canvas.hanging_text(frame.middle, frame.bottom + 5, host_name(router.system, node), ALARM)
    elif numbered:
        canvas.text(frame.middle, frame.bottom + 12, str(node), size=SMALLEST)


def _draw_cable(
    canvas: Canvas,
    switches: Switches,
    cable: _Cable,
    boxes: dict[str, Box],
    frames: dict[int, Box],
    count: int,
) -> None:
    lower = boxes.get(cable.lower) if cable.node is None else frames[cable.node]
    if lower is None or (upper := boxes.get(cable.upper)) is None:
        return
    on_rails = isinstance(switches, Clos) and switches.rails * switches.planes > 1
    colour = _colour(switches, cable, on_rails)
    lit = canvas.emphasis.crosses(_aliases(switches, cable.lower), _aliases(switches, cable.upper))
    width, opacity = (0.8, 0.45) if count > _MANY_CABLES else (1.3, 0.7)
    if on_rails and cable.node == next(iter(frames)) and not canvas.emphasis.devices:
        width, opacity = 1.8, 1  # one node stands out, to show the pattern that all repeat
    outline = line(lower.middle, lower.y, upper.middle, upper.bottom)
    canvas.link(outline, colour, width=width, opacity=opacity, lit=lit, factor=cable.factor)


def _colour(switches: Switches, cable: _Cable, on_rails: bool) -> str:
    """A plane has one colour from its NICs to its top, which shows that no cable joins two."""
    if isinstance(switches, Clos) and switches.planes > 1:
        return _RAIL_COLOURS[switches.plane_of_switch(cable.upper) % len(_RAIL_COLOURS)]
    if cable.node is None:
        return INK
    return _RAIL_COLOURS[cable.rail % len(_RAIL_COLOURS)] if on_rails else NETWORK
