"""The bottleneck of a desktop build."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpufabric.catalog.gpus import all_gpus
from gpufabric.errors import InputError
from gpufabric.importers.system_files.read import system_from
from gpufabric.topology.build.board import read_board
from gpufabric.topology.build.desktop import no_bridge
from gpufabric.topology.build.keys import read_keys
from gpufabric.topology.overview import FilledSlot, Overview, overview
from gpufabric.topology.routes.paths import Path, trace


@dataclass(frozen=True)
class Build:
    overview: Overview
    slowest: FilledSlot
    """The GPU that gets least while all cards are busy."""
    from_host: Path
    """To that GPU."""
    to_peer: Path | None
    """From it to the first other GPU."""


def assess_build(platform: str, cards_by_slot: Mapping[str, str], *, bridge: bool) -> Build:
    keys = {"platform": platform, "name": platform, "wiring": "bridge" if bridge else None}
    if all_gpus().keys().isdisjoint(cards_by_slot.values()):
        raise InputError("Put a GPU in a slot.", field="cards")
    described = keys | {"cards": [f"{card}@{slot}" for slot, card in cards_by_slot.items()]}
    placed = overview(system_from(described))
    if bridge and placed.system.gpu_count == 1:
        raise InputError(no_bridge(read_board(read_keys(described))), field="wiring")
    slowest = _slowest_gpu(placed)
    peers = [gpu.name for gpu in placed.system.node_classes[0].gpus if gpu.label != slowest.slot]
    return Build(
        placed,
        slowest,
        from_host=trace(placed.system, "host", slowest.slot),
        to_peer=trace(placed.system, slowest.slot, peers[0]) if peers else None,
    )


def _slowest_gpu(build: Overview) -> FilledSlot:
    gpu_slots = {device.label for device in build.system.node_classes[0].gpus}
    return min((each for each in build.slots if each.slot in gpu_slots), key=lambda s: s.busy_bytes_per_s)
