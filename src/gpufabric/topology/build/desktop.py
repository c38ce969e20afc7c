"""The graph of a desktop, slot by slot."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpufabric.catalog.platforms import PLACES
from gpufabric.errors import InputError
from gpufabric.topology.build.board import Board
from gpufabric.topology.build.keys import SystemKeys
from gpufabric.topology.build.scale_up import obstacle, rewired
from gpufabric.topology.build.server import NodeBuilder
from gpufabric.topology.build.slots import Seat
from gpufabric.topology.links import pcie_link, plain_link, scale_up_link
from gpufabric.topology.system import Link, NodeClass
from gpufabric.units import format_rate, listed

_SLI_CARDS = range(2, 5)


def desktop_node(board: Board, keys: SystemKeys) -> NodeClass:
    builder, platform = NodeBuilder(), board.platform
    cpu = builder.add("cpu", label=platform.title)
    memory = builder.add("memory")
    builder.links.append(plain_link(cpu, memory, "memory", platform.memory_bytes_per_s, assumed=True))
    parents = [builder.add_host_bridge(cpu)]
    deepest = max(PLACES.index(each.slot.on) for each in board.seats)
    for uplink in platform.uplinks[:deepest]:
        parents.append(builder.add("chipset"))
        builder.links.append(pcie_link(parents[-2], parents[-1], uplink.pcie_gen, uplink.pcie_lanes))
    for each in board.seats:
        card = each.card
        name = builder.add(card.kind, gpu=card.gpu, label=each.slot.name, gbps=card.nic_gbps)
        most = card.gpu or card
        parent = parents[PLACES.index(each.slot.on)]
        builder.links.append(
            pcie_link(
                parent, name, each.pcie_gen, each.pcie_lanes, max_gen=most.pcie_gen, max_lanes=most.pcie_lanes
            )
        )
    node = replace(builder.node(), cpu_vendor=platform.vendor)
    if keys.sli and len(node.gpus) not in _SLI_CARDS:
        raise InputError(
            f"SLI joins 2 to 4 cards, and this build has {len(node.gpus)}. Remove sli.", field="sli"
        )
    pairs = keys.bridges or (keys.wiring == "bridge" and _like_pairs(board))
    if pairs:
        return replace(node, links=(*node.links, *_bridges(node, pairs)))
    # One card that takes a bridge is what remains of a bridged pair when the other is taken out.
    if keys.wiring == "bridge" and (len(node.gpus) > 1 or not _takes_a_bridge(_gpu_seats(board)[0])):
        raise InputError(no_bridge(board), field="wiring")
    return rewired(node, keys.wiring) if keys.wiring else node


def _gpu_seats(board: Board) -> list[Seat]:
    return [each for each in board.seats if each.card.gpu]


def _takes_a_bridge(each: Seat) -> bool:
    return each.card.gpu is not None and obstacle(each.card.gpu, "bridge", 2) is None


def _like_pairs(board: Board) -> tuple[tuple[int, int], ...]:
    """Each card that takes a bridge, with the next of its model."""
    pairs, single = [], dict[str, int]()
    for number, each in enumerate(_gpu_seats(board)):
        if each.card.title in single:
            pairs.append((single.pop(each.card.title), number))
        elif _takes_a_bridge(each):
            single[each.card.title] = number
    return tuple(pairs)


def no_bridge(board: Board) -> str:
    """Why no two of the cards can be bridged."""
    models = dict.fromkeys(each.card.gpu for each in board.seats)
    reasons = [reason for gpu in models if gpu and (reason := obstacle(gpu, "bridge", 2))]
    if len(_gpu_seats(board)) == 1:
        reasons.insert(0, "this build has one GPU")
    elif not reasons:
        reasons = [f"{listed([f'the {gpu.title}' for gpu in models if gpu])} are different models"]
    return (
        f"A bridge joins two cards of one model by NVLink, but {listed(reasons)}. "
        "Remove the bridge, or fit such a pair."
    )


def _bridges(node: NodeClass, pairs: tuple[tuple[int, int], ...]) -> Iterator[Link]:
    ends = [number for pair in pairs for number in pair]
    if len(set(ends)) < len(ends) or not set(ends) <= set(range(len(node.gpus))):
        raise InputError(
            f"bridges must pair GPUs from 0 to {len(node.gpus) - 1}, each at most once, such as [[0, 1]].",
            field="bridges",
        )
    for first, second in pairs:
        a, b = node.gpus[first], node.gpus[second]
        if (
            reason := obstacle(a.gpu, "bridge", 2)
            if a.gpu and a.gpu == b.gpu
            else "they are different models"
        ):
            raise InputError(
                f"No bridge can join {a.name} and {b.name}: {reason}. Remove it.", field="bridges"
            )
        yield scale_up_link(a.name, b.name, a.gpu.link_count if a.gpu else 0, a.gpu)


def shortfalls(board: Board, keys: SystemKeys) -> Iterator[str]:
    """Where the build gets less than its cards and slots suggest."""
    for pool, budget in board.platform.pools.items():
        seats = [each for each in board.seats if each.slot.pool == pool]
        wanted = sum(each.card.pcie_lanes for each in seats)
        if wanted > budget and not keys.pcie_lanes:
            gets = ", ".join(f"{each.slot.name} gets x{each.pcie_lanes}" for each in seats)
            yield f"The cards could use {wanted} lanes, and their slots share {budget} of the CPU's: {gets}."
    behind = Counter(each.card.kind for each in board.seats if each.slot.on != "cpu")
    for each in board.seats:
        where = f"The {each.card.title} in {each.slot.name}"
        if each.slot.on != "cpu" and each.card.kind == "gpu":
            others = "the other cards there, the disks and USB" if behind.total() > 1 else "the disks and USB"
            yield (
                f"{where} is behind the chipset, whose uplink it shares with {others}: "
                f"it gets at most {format_rate(each.busy_bytes_per_s)} when all are busy."
            )
        if each.needs_adapter:
            yield f"{where} needs an M.2 adapter."
    if keys.wiring == "bridge" and not keys.bridges:
        paired = {number for pair in _like_pairs(board) for number in pair}
        for number, each in enumerate(_gpu_seats(board)):
            if number not in paired:
                yield f"The {each.card.title} in {each.slot.name} is not bridged to another card."
    if keys.sli:
        yield "SLI serves graphics only and carries no compute traffic, so it changes no figure."
