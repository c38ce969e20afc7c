"""A whole System as one SVG: its network, a rack, and a node, as far as it has them."""

from collections.abc import Iterable

from gpufabric.catalog.links import network_facts
from gpufabric.topology.domains import measure_domain
from gpufabric.topology.hops import Location
from gpufabric.topology.links import technology_title
from gpufabric.topology.network.clos import Clos
from gpufabric.topology.network.lookup import network_for
from gpufabric.topology.network.switches import Switches
from gpufabric.topology.routes.paths import Path
from gpufabric.topology.routes.router import Router, router_for
from gpufabric.topology.system import SCALE_UP_KINDS, System
from gpufabric.units import format_number, format_rate, plural
from gpufabric.views.drawing.canvas import Emphasis
from gpufabric.views.drawing.cluster import draw_cluster, shown_nodes
from gpufabric.views.drawing.document import Panel, document
from gpufabric.views.drawing.host import draw_host
from gpufabric.views.drawing.marks import host_name, marks_of
from gpufabric.views.drawing.rack import MAX_TRAYS, draw_rack, rack_nodes
from gpufabric.views.names import as_named


def system_svg(
    system: System, *, path: Path | None = None, marked: Iterable[str] = (), node: int | None = None
) -> str:
    """`marked` devices (`gpu3`, `node2/nic0`, `leaf1`) and hosts get a red ring. `node` is opened up.

    Each device is a group with `data-device` (its full name), `data-kind` and, for a GPU, `data-gpu` (its
    number). Those that are emphasised also have `data-on-path` or `data-marked`.
    """
    router = router_for(system)
    marks = marks_of(router, marked)
    emphasis = Emphasis(path.devices if path else (), marks.devices, marks.nodes)
    of_interest = _nodes_of(system, [*(path.devices[:1] + path.devices[-1:] if path else ()), *marks.devices])
    first = router.locate(0).node if system.gpu_count else 0
    opened = [node] if node is not None else of_interest[:2] or [first]
    in_rack = system.domain_gpus is not None and bool(router.node_class(opened[0]).gpus)
    rack = rack_nodes(router, opened[0]) if in_rack else range(1)
    panels = []
    if system.has_network and system.node_count > len(rack):
        nodes = shown_nodes(router, [*opened, *of_interest, *marks.nodes, *router.odd_nodes])
        panels.append(Panel(_network_caption(system), draw_cluster(router, nodes, emphasis)))
    if len(rack) > 1:
        panels.append(Panel(_rack_caption(router, rack), draw_rack(router, rack, emphasis)))
    panels += [Panel(_host_caption(router, each), draw_host(router, each, emphasis)) for each in opened]
    return document(_title(system, path), panels)


def _nodes_of(system: System, names: list[str]) -> list[int]:
    nodes = (found.node for name in names if (found := Location.parse(name)))
    return [node for node in dict.fromkeys(nodes) if node < system.node_count]


def network_words(system: System) -> str:
    network = system.network
    if network is None or not system.nic_count:
        return "none"
    ratio = (
        f", {format_number(network.oversubscription)}:1 oversubscribed"
        if network.oversubscription > 1
        else ""
    )
    nics = f"{plural(system.nic_count, 'NIC')} on {network_facts(network.kind).title}"
    return f"{nics}, {_shape_words(network_for(system))}{ratio}" if system.node_count > 1 else nics


def _shape_words(switches: Switches) -> str:
    if not isinstance(switches, Clos):
        return "listed switch by switch"
    if switches.leaves == 1:
        return "on one switch"
    if switches.planes > 1:
        return f"{switches.network.fabric}, in {switches.planes} planes"
    return "in rails" if switches.network.fabric == "rail" else switches.network.fabric


def _title(system: System, path: Path | None) -> str:
    if path is None or not path.route:
        size = plural(system.gpu_count, "GPU") if system.gpu_count else plural(system.node_count, "node")
        return f"{system.name}: {size}"
    ends = as_named(system, f"{path.devices[0]} to {path.devices[-1]}")
    return f"{system.name}: {ends}, {path.code}, {format_rate(path.bandwidth_bytes_per_s)}"


def _network_caption(system: System) -> str:
    switches = network_for(system)
    rails = isinstance(switches, Clos) and switches.rails * switches.planes > 1
    colours = ", and each colour a rail" if rails else ""
    if rails and switches.planes > 1:
        colours = ", and each colour a plane. No cable joins two planes"
    columns = f" Each column is a node's GPUs{colours}." if system.gpu_count else ""
    return f"{network_words(system)}.{columns}"


def _domain_words(router: Router, node: int) -> str:
    kind = router.node_class(node)
    if not kind.gpus:
        return "No GPUs are listed."
    domain = measure_domain(router, [router.locate(gpu) for gpu in router.domain(router.first_gpu(node))])
    if domain.technology is not None:
        links = f"{plural(domain.links, 'link')} of {technology_title(domain.technology)}"
        guess = " (assumed)" * any(link.assumed and link.kind in SCALE_UP_KINDS for link in kind.links)
        return f"{links} join {domain.gpus} GPUs, at {format_rate(domain.gpu_bytes_per_s)} per GPU{guess}."
    if len(kind.gpus) == 1:
        return ""
    return (
        "The GPUs communicate over PCIe."
        if kind.p2p
        else "No peer-to-peer: the GPUs copy through host memory."
    )


def _rack_caption(router: Router, nodes: range) -> str:
    part = f" ({MAX_TRAYS} of its {len(nodes)} nodes)" if len(nodes) > MAX_TRAYS else ""
    words = _domain_words(router, nodes[0])
    return f"Rack {router.rack(nodes[0])}{part}. {words} Every GPU has a link to every NVSwitch chip."


def _host_caption(router: Router, node: int) -> str:
    system = router.system
    if system.node_count == 1:
        return _domain_words(router, node)
    name = host_name(system, node)
    return f"Inside {name}. {'' if system.domain_gpus else _domain_words(router, node)}".strip()
