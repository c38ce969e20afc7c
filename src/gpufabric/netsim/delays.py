"""Samples of how long one message takes between two nodes, while other traffic shares the network."""

from dataclasses import replace

import numpy as np

from gpufabric.arrays import Floats
from gpufabric.netsim.background import Background, background_transfers
from gpufabric.netsim.engines import run
from gpufabric.netsim.transfers import Transfers
from gpufabric.netsim.transport import network_of
from gpufabric.records import Progress
from gpufabric.topology.network.wires import wires_of
from gpufabric.topology.system import NodeClass, System
from gpufabric.units import MIB

_LARGEST_PROBE_BYTES = 2 * MIB
_PROBE_BUDGET_BYTES = 200 * MIB
_PROBE_LOAD = 0.1
_CONNECTIONS = 8
_BURSTS = 100
_MESSAGES = 60
_LEAST_HOSTS, _MOST_HOSTS = 64, 128
_MOST_PARTS = 64


def message_delays(
    system: System,
    size_bytes: float,
    background: Background,
    *,
    samples: int = 400,
    seed: int = 0,
    progress: Progress | None = None,
) -> Floats:
    """One-way times from NIC to NIC, by the packet engine, on connections that are already open.

    A message past 2 MiB is timed as a run of such parts, and where few are simulated they are drawn again.
    """
    rng = np.random.default_rng(seed)
    parts = max(1, int(np.ceil(size_bytes / _LARGEST_PROBE_BYTES)))
    part_bytes = max(1.0, size_bytes / parts)
    count = int(min(samples * parts, _PROBE_BUDGET_BYTES // part_bytes))
    rail = _one_rail(system, background.fan_in + 2)
    delays_s = _probe(rail, part_bytes, count, background, rng, progress)
    if parts == 1:
        return np.resize(rng.permutation(delays_s), samples)
    latency_s = float(_probe(rail, 1, 1, Background(), rng)[0])
    drawn_s: Floats = rng.choice(delays_s - latency_s, (samples, min(parts, _MOST_PARTS))).mean(axis=1)
    return latency_s + parts * drawn_s


def _one_rail(system: System, least_hosts: int) -> System:
    """The system's kind of switches and NICs, with one NIC a host, and enough hosts for the background."""
    network = replace(network_of(system), graph=None, fabric="leaf-spine")
    nic = next(nic for node in system.node_classes for nic in node.nics)
    hosts = max(least_hosts, _LEAST_HOSTS, min(system.node_count, _MOST_HOSTS))
    return System(system.name, (NodeClass(devices=(nic,), links=(), count=hosts),), network)


def _probe(
    system: System,
    size_bytes: float,
    count: int,
    background: Background,
    rng: np.random.Generator,
    progress: Progress | None = None,
) -> Floats:
    wires = wires_of(system)
    hosts, rate = wires.nic_count, wires.nic_bytes_per_s().min()
    if background.kind in ("random", "tenant"):
        # Every host is as good a receiver as any other, so all take samples at once, but for a tenant's.
        receivers = np.arange(0, hosts, 2 if background.kind == "tenant" else 1)
        busy_bytes = _MESSAGES * background.message_bytes
    else:
        receivers = np.zeros(_CONNECTIONS, np.int64)
        busy_bytes = _BURSTS * background.fan_in * background.message_bytes
    probe_bytes = count * size_bytes / len(np.unique(receivers))
    duration_s = max(busy_bytes / background.load, probe_bytes / _PROBE_LOAD) / rate

    # Each connection sends one message before the background starts, to open its window.
    warm_up_s = len(receivers) * (2 * size_bytes / rate + 1e-4)
    connection = np.arange(len(receivers) + count) % len(receivers)
    warm_ups_s = np.linspace(0, warm_up_s, len(receivers), endpoint=False)
    # Evenly spaced, so that the probes do not delay each other.
    start_s = np.append(warm_ups_s, warm_up_s + np.linspace(0.1, 1, count) * duration_s)
    receiver = receivers[connection]
    # The sender is half the network away.
    if background.kind == "tenant":
        sender = np.roll(receivers, len(receivers) // 2)[connection]
    else:
        sender = (receiver + hosts // 2) % hosts
    probes = Transfers.of(sender, receiver, size_bytes, start_s=start_s, connection=connection)

    # Only random traffic shares the NICs of the probes' senders.
    nics = np.setdiff1d(np.arange(hosts), [] if background.kind == "random" else sender)
    if background.kind == "tenant":
        nics = np.setdiff1d(nics, receivers)
    others = background_transfers(background, wires, nics, 0, duration_s, rng)
    others = replace(others, start_s=others.start_s + warm_up_s)
    seed = int(rng.integers(2**31))
    outcome = run(system, probes.beside(others), engine="packet", seed=seed, progress=progress)
    return (outcome.arrival_s - outcome.begin_s)[len(receivers) : len(probes)]
