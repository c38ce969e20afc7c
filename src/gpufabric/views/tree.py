"""A node as a tree of text."""

from collections import defaultdict
from collections.abc import Iterator

from gpufabric.topology.hops import NVSWITCH
from gpufabric.topology.links import technology_title
from gpufabric.topology.node.graph import NodeGraph
from gpufabric.topology.node.host_tree import Branch, host_trees
from gpufabric.topology.node.names import shown_name
from gpufabric.topology.system import Device, Link
from gpufabric.units import BYTES_PER_S_PER_GBPS, format_number, format_rate, format_share, plural

_LABEL_WIDTH = 24
_SLOT_NAME_WIDTH = 8
"""A longer label on a known GPU is its product name, which only repeats the title."""


def node_tree(graph: NodeGraph) -> str:
    rows = [row for tree in host_trees(graph) for row in _rows(tree, "", "")]
    width = max((len(left) for left, right in rows if right), default=0)
    lines = [f"{left:<{width}}  {right}".rstrip() for left, right in rows]
    joins = [*_between_sockets(graph), *_between_gpus(graph)]
    return "\n".join([*lines, *([""] if joins else []), *joins])


def device_words(device: Device, guess: str = "{} (assumed)", *, whole: bool = False) -> str:
    """What stands beside its name: `H100 SXM`, `400 Gb/s`. `guess` marks a rate that nothing showed."""
    own = device.gpu.title if device.gpu else "ports of one NIC" if device.kind == "nic_card" else ""
    if device.state in ("down", "initializing"):
        own = device.state
    elif device.port_bytes_per_s:
        own = f"{format_number(device.port_bytes_per_s / BYTES_PER_S_PER_GBPS)} Gb/s"
        own = guess.format(own) if device.assumed else own
    repeats = shown_name(device).lower() == device.label.lower() or (
        device.gpu and len(device.label) > _SLOT_NAME_WIDTH
    )
    words = " ".join(", ".join(filter(None, (own, "" if repeats else device.label))).split())
    width = _LABEL_WIDTH + len(guess.format("")) * device.assumed
    return words if whole or len(words) <= width else words[: width - 1] + "…"


def link_words(link: Link, factor: float = 1.0) -> str:
    title = technology_title(link.technology, link.pcie_lanes)
    if link.count > 1:
        title = f"{link.count} × {title}"
    remarks = ["assumed"] * link.assumed + ["ACS"] * link.acs_redirect
    if link.pcie_lanes and link.max_pcie_lanes and link.pcie_lanes < link.max_pcie_lanes:
        remarks.append(f"x{link.max_pcie_lanes} card")
    if factor < 1:
        remarks.append(f"slowed to {format_share(factor)}" if factor else "removed")
    return f"{title}, {format_rate(link.bytes_per_s * factor)}{''.join(f' ({words})' for words in remarks)}"


def _rows(branch: Branch, lead: str, indent: str) -> Iterator[tuple[str, str]]:
    """A host bridge with one child shares its line, to keep the tree short."""
    shown = branch.link is not None and branch.link.kind != "internal"
    if branch.device.kind == "host_bridge" and len(branch.children) == 1 and not shown:
        yield from _rows(
            branch.children[0], f"{lead}{branch.device.name} ─ ", indent + " " * (len(branch.device.name) + 3)
        )
        return
    left = f"{lead}{shown_name(branch.device)} {device_words(branch.device)}".rstrip()
    if branch.link and branch.link.kind == "socket":
        yield left, "SYS to all others; its place is assumed"
    else:
        yield left, link_words(branch.link, branch.factor) if branch.link and shown else ""
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _rows(child, indent + ("└ " if last else "├ "), indent + ("  " if last else "│ "))


def _between_sockets(graph: NodeGraph) -> Iterator[str]:
    pairs = defaultdict(list)
    for link in graph.node.links:
        if link.kind == "socket" and graph.kind(link.a) == graph.kind(link.b):
            pairs[link_words(link, graph.factor(link))].append(f"{link.a}–{link.b}")
    return (f"{_listed(names, 'pair')}: {words}" for words, names in pairs.items())


def _between_gpus(graph: NodeGraph) -> Iterator[str]:
    chips = sum(device.kind == "nvswitch" for device in graph.node.devices)
    switched, direct = defaultdict(list), defaultdict(list)
    order = {gpu.name: index for index, gpu in enumerate(graph.node.gpus)}
    for name in order:
        for peer, link in graph.scale_up[name].items():
            if peer == NVSWITCH:
                switched[link_words(link)].append(name)
            elif order[name] < order.get(peer, 0):
                direct[link_words(link)].append(f"{name}–{peer}")
    for words, names in switched.items():
        each = " each" if len(names) > 1 else ""
        yield f"{_listed(names, 'GPU')} to {plural(chips, 'NVSwitch')}: {words}{each}"
    for words, names in direct.items():
        yield f"{_listed(names, 'pair')}: {words}"


def _listed(names: list[str], noun: str) -> str:
    return ", ".join(names) if len(names) <= 3 else plural(len(names), noun)
