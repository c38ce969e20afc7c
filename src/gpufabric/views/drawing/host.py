"""One node: CPUs on top, each device under its parent, and the links between GPUs below."""

import textwrap
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from gpufabric.topology.hops import NVSWITCH, Location
from gpufabric.topology.network.switches import ANY_SWITCH
from gpufabric.topology.node.host_tree import Branch, host_trees
from gpufabric.topology.node.names import shown_name
from gpufabric.topology.routes.router import Router
from gpufabric.topology.system import Link
from gpufabric.units import format_rate, plural
from gpufabric.views.drawing.canvas import (
    ALARM,
    GUESS,
    INK,
    SCALE_UP,
    SMALLEST,
    Box,
    Canvas,
    Emphasis,
    line,
    row_of_boxes,
    text_width,
)
from gpufabric.views.tree import device_words

_GAP, _SOCKET_GAP = 5, 68
_CPU_Y, _ROW, _BAR, _LINE = 52, 66, 28, 13
_LINE_CHARACTERS, _MOST_LINES = 26, 4
_BOLD = 14
"""A name is in bold 12, which is as wide as this."""
_ROOMY_WIDTH, _CROWDED_WIDTH, _WIDEST = 116, 54, 400
_ROOMY_DEVICES = 8
_END_KINDS = ("gpu", "nic", "nvme")
_NAMED_BARS = ("cpu", "pcie_switch", "chipset")
_SWITCH_KINDS = ("pcie_switch", "chipset", "nic_card")


@dataclass(frozen=True)
class _Shape:
    """A device, or several NICs or drives that are wired alike."""

    members: tuple[Branch, ...]
    children: tuple["_Shape", ...]
    lines: tuple[str, ...]
    width: float

    @property
    def kind(self) -> str:
        return self.members[0].device.kind

    @property
    def most_lines(self) -> int:
        own = len(self.lines) if self.kind in _END_KINDS else 2
        return max([own, *(child.most_lines for child in self.children)])

    @property
    def depth(self) -> int:
        """The rows of switches from here down."""
        return (self.kind in _SWITCH_KINDS) + max((child.depth for child in self.children), default=0)


def _shape(members: list[Branch], roomy: bool) -> _Shape:
    """A crowded node leaves out the labels, and draws like unnamed NICs or drives of one parent as one."""
    first = members[0]
    groups: dict[object, list[Branch]] = defaultdict(list)
    for child in sorted(first.children, key=lambda branch: branch.device.kind == "chipset"):
        device, link = child.device, child.link
        alike = (device.kind, device.port_bytes_per_s, link and link.bytes_per_s, child.factor)
        unnamed = device.kind in ("nic", "nvme") and shown_name(device) == device.name
        if device.kind != "memory":
            groups[alike if unnamed and not roomy else device.name].append(child)
    children = tuple(_shape(group, roomy) for group in groups.values())
    device = first.device if roomy or first.device.kind == "cpu" else replace(first.device, label="")
    name = shown_name(first.device) if len(members) == 1 else f"{len(members)} × {device.kind}"
    words = device_words(
        replace(device, label="") if name == device.label else device, GUESS + "{}", whole=True
    )
    lines = (name, *textwrap.wrap(words, _LINE_CHARACTERS, max_lines=_MOST_LINES, placeholder="…"))
    least = _ROOMY_WIDTH if roomy else _CROWDED_WIDTH
    if device.kind in _END_KINDS:
        words_width = max([text_width(name, _BOLD), *(text_width(each, SMALLEST) for each in lines[1:])])
    else:
        words_width = text_width(_bar_words(lines), _BOLD) * (device.kind in _NAMED_BARS)
    own = max(least, min(words_width + 6, _WIDEST))
    return _Shape(
        tuple(members), children, lines, max(sum(child.width + _GAP for child in children) - _GAP, own)
    )


def _bar_words(lines: tuple[str, ...]) -> str:
    return " · ".join(filter(None, (lines[0], " ".join(lines[1:]))))


def _rate(link: Link, factor: float = 1.0) -> str:
    return GUESS * link.assumed + format_rate(link.bytes_per_s * factor)


class _HostDrawing:
    def __init__(self, router: Router, node: int, emphasis: Emphasis) -> None:
        self.router, self.node, self.graph = router, node, router.graph(node)
        self.canvas = Canvas(emphasis)
        self.boxes: dict[str, Box] = {}
        ends = sum(device.kind in _END_KINDS for device in self.graph.node.devices)
        self.roomy = ends <= _ROOMY_DEVICES
        self.trees = [_shape([tree], self.roomy) for tree in host_trees(self.graph)]
        self.leaf_y = _CPU_Y + 12 + _ROW * (1 + max((tree.depth for tree in self.trees), default=0))
        self.leaf_height = 14 + _LINE * max((tree.most_lines for tree in self.trees), default=2)

    def draw(self) -> Canvas:
        x = 0.0
        for tree in self.trees:
            self._place(tree, x, _CPU_Y, None)
            x += tree.width + _SOCKET_GAP
        self._sockets()
        self._switch_chips()
        self._direct_links()
        return self.canvas

    def _names(self, *devices: str) -> list[str]:
        return [self.router.full_name(self.node, device) for device in devices]

    def _lit(self, a: str, *b: str) -> bool:
        return self.canvas.emphasis.crosses(self._names(a), self._names(*b))

    def _place(self, shape: _Shape, x: float, y: float, parent: str | None) -> None:
        branch, names = shape.members[0], [member.device.name for member in shape.members]
        if shape.kind in _END_KINDS:
            box = Box(x, self.leaf_y, shape.width, self.leaf_height)
        elif shape.kind == "host_bridge":
            box = Box(x + 6, _CPU_Y + _BAR + 3, shape.width - 12, 8)
        else:
            box = Box(x, y, shape.width, _BAR)
        self.boxes.update(dict.fromkeys(names, box))
        gpu = self.router.gpu_number(Location(self.node, names[0])) if shape.kind == "gpu" else None
        called = shown_name(branch.device)
        self.canvas.device(
            box,
            shape.kind,
            self._names(*names),
            self._lines(shape),
            gpu=gpu,
            title=called if called != names[0] else "",
            faint=branch.link is not None and branch.link.kind == "socket",
        )
        if parent and branch.link and shape.kind != "host_bridge":
            self._drop(self.boxes[parent], box, branch, self._lit(parent, *names))
        self._memory(branch, box)
        if shape.kind == "nic":
            self._cable(names, box)
        x += (shape.width - sum(child.width + _GAP for child in shape.children) + _GAP) / 2
        for child in shape.children:
            self._place(child, x, y + (12 if shape.kind == "host_bridge" else _ROW), names[0])
            x += child.width + _GAP

    def _lines(self, shape: _Shape) -> tuple[str, ...]:
        if shape.kind in _END_KINDS:
            return shape.lines
        if shape.kind == "nic_card":
            return ("one NIC",)
        return () if shape.kind == "host_bridge" else (_bar_words(shape.lines),)

    def _drop(self, parent: Box, box: Box, branch: Branch, lit: bool) -> None:
        """The link from a parent straight down to its child, as thick as it is wide."""
        link = branch.link
        if link is None:
            return
        width = 1 + (link.pcie_lanes or 16) / 8
        self.canvas.link(
            line(box.middle, parent.bottom, box.middle, box.y),
            INK,
            width=width,
            lit=lit,
            factor=branch.factor,
        )
        colour = ALARM if branch.factor < 1 else INK
        name = f"{link.pcie_gen}.0 x{link.pcie_lanes}" if link.pcie_gen else link.technology.upper()
        name, rate = GUESS * link.assumed + name, _rate(link, branch.factor)
        self.canvas.text(box.middle + 5, box.y - 19, name, size=SMALLEST, anchor="start", colour=colour)
        if self.roomy or branch.factor < 1:
            self.canvas.text(box.middle + 5, box.y - 7, rate, size=SMALLEST, anchor="start", colour=colour)

    def _memory(self, branch: Branch, cpu: Box) -> None:
        memories = [child for child in branch.children if child.device.kind == "memory"]
        for child, box in zip(
            memories, row_of_boxes(len(memories), cpu.width, 0, 130, _BAR, cpu.x), strict=True
        ):
            name = child.device.name
            words = f"{name} · {_rate(child.link, child.factor)}" if child.link and box.width > 110 else name
            self.canvas.device(box, "memory", self._names(name), [words], size=11)
            outline = line(box.middle, box.bottom, box.middle, cpu.y)
            self.canvas.link(
                outline, INK, width=3, lit=self._lit(branch.device.name, name), factor=child.factor
            )

    def _cable(self, nics: list[str], box: Box) -> None:
        """Only a faulty cable is drawn, as a stub."""
        full = set(self._names(*nics))
        faults = [fault for fault in self.router.system.faults if fault.a in full]
        for fault in faults:
            if fault.b == ANY_SWITCH or Location.parse(fault.b) is None:
                self.canvas.link(
                    line(box.middle, box.bottom, box.middle, box.bottom + 18),
                    ALARM,
                    width=3,
                    factor=fault.factor,
                )

    def _sockets(self) -> None:
        """Neighbouring CPUs stand for all pairs: a path between two lights every link between them."""
        cpus = [tree.members[0].device.name for tree in self.trees if tree.kind == "cpu"]
        links = {frozenset((link.a, link.b)): link for link in self.graph.node.links if link.kind == "socket"}
        for index, (a, b) in enumerate(pairwise(cpus), 1):
            if link := links.get(frozenset((a, b))):
                left, right, factor = self.boxes[a], self.boxes[b], self.graph.factor(link)
                lit = any(self._lit(cpu, *cpus[index:]) for cpu in cpus[:index])
                self.canvas.link(
                    line(left.right, left.y + 14, right.x, left.y + 14), INK, width=3, lit=lit, factor=factor
                )
                self.canvas.text((left.right + right.x) / 2, left.y + 7, _rate(link, factor), size=10)

    def _switch_chips(self) -> None:
        chips = [device.name for device in self.graph.node.devices if device.kind == "nvswitch"]
        in_rack = self.router.system.domain_gpus is not None
        y, span = self.leaf_y + self.leaf_height + (44 if in_rack else 84), self.canvas.width
        if chips and in_rack:
            bar = Box(0, y, span, _BAR)
            self.canvas.device(
                bar, "nvswitch", self._names(NVSWITCH), [f"the rack's {len(chips)} NVSwitch chips"]
            )
            for gpu in self.graph.node.gpus:
                if link := self.graph.scale_up[gpu.name].get(NVSWITCH):
                    x = self.boxes[gpu.name].middle
                    self.canvas.link(
                        line(x, self.leaf_y + self.leaf_height, x, y),
                        SCALE_UP,
                        width=4,
                        lit=self._lit(gpu.name, NVSWITCH),
                    )
                    self.canvas.text(x + 6, y - 16, _rate(link), size=10, anchor="start")
            return
        boxes = dict(zip(chips, row_of_boxes(len(chips), span, y, 130, _BAR), strict=True))
        for chip, box in boxes.items():
            self.canvas.device(box, "nvswitch", self._names(chip, NVSWITCH), [chip])
        for link in self.graph.node.links:
            end, chip = (link.b, link.a) if link.a in boxes else (link.a, link.b)
            if end in boxes and chip in boxes:
                self._arc(boxes[end], boxes[chip], link, lit=False)
            elif chip in boxes and end in self.boxes and self.graph.is_scale_up(link):
                outline = line(self.boxes[end].middle, self.leaf_y + self.leaf_height, boxes[chip].middle, y)
                self._scale_up(outline, link, self._lit(end, NVSWITCH), min(1 + link.count / 6, 2))

    def _direct_links(self) -> None:
        gpus = {gpu.name for gpu in self.graph.node.gpus}
        direct = [
            link
            for link in self.graph.node.links
            if {link.a, link.b} <= gpus and self.graph.is_scale_up(link)
        ]
        for link in direct:
            a, b = self.boxes[link.a], self.boxes[link.b]
            bottom = self._arc(a, b, link, lit=self._lit(link.a, link.b))
            if len(direct) <= len(gpus) // 2:
                words = f"{plural(link.count, 'link')}, {_rate(link, self.graph.factor(link))}"
                self.canvas.text((a.middle + b.middle) / 2, bottom + 15, words, colour=SCALE_UP)

    def _arc(self, a: Box, b: Box, link: Link, *, lit: bool) -> float:
        """Under two boxes of a row, deeper the further apart they are. Returns how far down it goes."""
        left, right, y = min(a.middle, b.middle), max(a.middle, b.middle), a.bottom
        depth = 18 + (right - left) * 0.13
        outline = f"M{left:.1f} {y:.1f}A{(right - left) / 2:.1f} {depth:.1f} 0 0 0 {right:.1f} {y:.1f}"
        self._scale_up(outline, link, lit, min(0.2 + 1.3 * link.count, 4))
        self.canvas.height = max(self.canvas.height, y + depth)
        return y + depth

    def _scale_up(self, outline: str, link: Link, lit: bool, width: float) -> None:
        self.canvas.link(
            outline, SCALE_UP, width=width, opacity=0.75, lit=lit, factor=self.graph.factor(link)
        )


def draw_host(router: Router, node: int, emphasis: Emphasis) -> Canvas:
    return _HostDrawing(router, node, emphasis).draw()
