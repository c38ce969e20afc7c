"""A domain that spans nodes: its trays above and below the switch chips, with every link."""

import math

from gpufabric.topology.hops import NVSWITCH, Location
from gpufabric.topology.routes.router import Router
from gpufabric.views.drawing.canvas import SCALE_UP, Box, Canvas, Emphasis, line, row_of_boxes

MAX_TRAYS = 36
_CELL, _TRAY_GAP, _TRAY_HEIGHT, _REACH = 25, 8, 48, 96


def rack_nodes(router: Router, node: int) -> range:
    """The nodes that share a domain with this one."""
    size, system = router.system.domain_gpus or 1, router.system
    first = router.first_gpu(node) // size * size
    return range(router.locate(first).node, router.locate(min(first + size, system.gpu_count) - 1).node + 1)


def draw_rack(router: Router, nodes: range, emphasis: Emphasis) -> Canvas:
    canvas = Canvas(emphasis)
    kind = router.node_class(nodes[0])
    chips = [device.name for device in kind.devices if device.kind == "nvswitch"]
    per_row = math.ceil(len(nodes[:MAX_TRAYS]) / 2)
    tray_width = len(kind.gpus) * _CELL + 6
    span = max(per_row * (tray_width + _TRAY_GAP) - _TRAY_GAP, len(chips) * 46)
    chip_boxes = dict(zip(chips, row_of_boxes(len(chips), span, _TRAY_HEIGHT + _REACH, 60, 28), strict=True))
    switch = router.full_name(nodes[0], NVSWITCH)
    for number, box in enumerate(chip_boxes.values()):
        canvas.device(box, "nvswitch", [f"{switch}{number}", switch], [f"chip {number}"], size=10)
    for index, node in enumerate(nodes[:MAX_TRAYS]):
        below, column = divmod(index, per_row)
        x = span / per_row * (column + 0.5) - tray_width / 2
        tray = Box(x, below * (_TRAY_HEIGHT + 2 * _REACH + 28), tray_width, _TRAY_HEIGHT)
        _draw_tray(canvas, router, node, tray, chip_boxes)
    return canvas


def _draw_tray(canvas: Canvas, router: Router, node: int, tray: Box, chips: dict[str, Box]) -> None:
    graph, below = router.graph(node), tray.y > 0
    canvas.frame(tray, node)
    canvas.text(tray.middle, tray.bottom - 6 if below else tray.y + 14, f"node{node}", size=10)
    ends = {}
    for index, gpu in enumerate(graph.node.gpus):
        here = Location(node, gpu.name)
        box = Box(tray.x + 4 + index * _CELL, tray.y + (4 if below else 20), _CELL - 2, 24)
        number = router.gpu_number(here)
        canvas.device(box, "gpu", [here.name], [str(number)], gpu=number, size=10)
        ends[gpu.name] = box.middle
    for link in graph.node.links:
        name, chip = (link.b, link.a) if link.a in chips else (link.a, link.b)
        if name in ends and chip in chips:
            end = chips[chip]
            outline = line(
                ends[name], tray.y if below else tray.bottom, end.middle, end.bottom if below else end.y
            )
            lit = canvas.emphasis.crosses([router.full_name(node, name)], [router.full_name(node, NVSWITCH)])
            # One GPU stands out, to show the pattern that all repeat.
            example = (
                not (below or canvas.emphasis.devices) and tray.x < tray.width and name == next(iter(ends))
            )
            width, opacity = (1.4, 1.0) if example else (0.6, 0.18)
            canvas.link(outline, SCALE_UP, width=width, opacity=opacity, lit=lit, factor=graph.factor(link))
