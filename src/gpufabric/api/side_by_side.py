"""Systems and networks that are compared side by side."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpufabric.api.systems import SystemSource, load_system, load_systems
from gpufabric.errors import InputError
from gpufabric.topology.links import technology_title
from gpufabric.topology.system import System
from gpufabric.units import plural

USUAL_NETWORKS = ("tcp", "roce", "infiniband", "spectrum-x")
_TRAITS: tuple[Callable[[System], str], ...] = (
    lambda system: f" ({plural(system.node_count, 'node')})",
    lambda system: f" {technology_title(system.network.kind)}" if system.network else "",
    lambda system: f" {system.gpu_models(1)[0].title}" if system.gpu_count else "",
)


def network_kinds(networks: Sequence[str]) -> list[str]:
    """Each kind once. Commas or spaces part them, and `all` stands for the usual four."""
    listed = networks if isinstance(networks, list | tuple) else [networks]
    typed = " ".join(map(str, listed)).lower().replace(",", " ").split()
    if not typed:
        raise InputError(
            f"Name the networks to compare, such as {','.join(USUAL_NETWORKS)}.", field="networks"
        )
    return list(
        dict.fromkeys(kind for name in typed for kind in (USUAL_NETWORKS if name == "all" else [name]))
    )


def with_equal_gpus(systems: Iterable[SystemSource]) -> list[System]:
    """The systems, with nodes added until each has as many GPUs as the largest.

    Where whole nodes cannot make that count, all grow to the next that they can.

        plan_training(with_equal_gpus(["dgx-h100", "gb200-nvl72"]), "llama-3.1-70b")
    """
    loaded = load_systems(systems)
    if len({system.gpu_count for system in loaded}) == 1:
        return loaded
    for system in loaded:
        system.gpu_models()  # refuses one that has none
    unit = math.lcm(*(system.gpus_per_node for system in loaded))
    gpus = math.ceil(max(system.gpu_count for system in loaded) / unit) * unit
    return [system if system.gpu_count == gpus else _grown(system, gpus) for system in loaded]


def _grown(system: System, gpus: int) -> System:
    try:
        grown = load_system(system, nodes=gpus // system.gpus_per_node)
        if grown.gpu_count != gpus:
            raise InputError("Its nodes differ in size.")
    except InputError as error:
        raise InputError(f"{system.name} cannot grow to {gpus:,} GPUs. {error}", field="equal_gpus") from None
    return grown


def load_named_apart(sources: SystemSource | Iterable[SystemSource]) -> list[System]:
    """Where names repeat, each gains what sets it apart, or else its place in the list."""
    systems = load_systems(sources)
    names = [system.name for system in systems]
    for trait in _TRAITS:
        names = [
            name + trait(system)
            if len({trait(other) for other, its in zip(systems, names, strict=True) if its == name}) > 1
            else name
            for system, name in zip(systems, names, strict=True)
        ]
    names = [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]
    return [
        system if name == system.name else replace(system, name=name)
        for system, name in zip(systems, names, strict=True)
    ]
