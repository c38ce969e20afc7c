"""The places in a drawing that findings name."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpufabric.topology.hops import Location, node_number
from gpufabric.topology.routes.router import Router
from gpufabric.topology.system import System

_LONGEST_NAME = 40


@dataclass(frozen=True)
class Marks:
    devices: tuple[str, ...]
    """Full names of devices, and names of switches."""
    nodes: tuple[int, ...]
    """Those that are named, or that hold one of the devices."""


def host_name(system: System, node: int) -> str:
    return system.host_names[node][:_LONGEST_NAME] if system.host_names else f"node{node}"


def marks_of(router: Router, names: Iterable[str]) -> Marks:
    """A name is a device's, a host's, `HOST NIC`, a switch's, or `SWITCH to SWITCH`."""
    system = router.system
    hosts = {host.partition(".")[0]: node for node, host in enumerate(system.host_names)}
    hosts |= {host: node for node, host in enumerate(system.host_names)}
    # Elsewhere `node3` comes from a log, and need not be the fourth node.
    numbers_hosts = not hosts and system.network is not None and system.network.graph is not None
    devices, nodes = [], []
    for name in (end for each in names for end in each.split(" to ")):
        host, _, nic = name.partition(" ")
        node = hosts.get(name, hosts.get(host, node_number(host) if numbers_hosts else None))
        if node is not None and node < system.node_count:
            nodes.append(node)
            own = router.node_class(node).nics
            devices += [
                Location(node, each.name).name for each in own if nic in (each.name, each.label or None)
            ]
        elif (found := Location.parse(name)) and found.node < system.node_count:
            nodes.append(found.node)
            devices.append(name)
        else:
            devices += [name, Location(0, name).name]
    return Marks(tuple(devices), tuple(dict.fromkeys(nodes)))
