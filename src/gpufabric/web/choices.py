"""What the catalog offers to the pages' menus, as names with their labels."""

from typing import get_args

from gpufabric.catalog.gpus import all_gpus
from gpufabric.catalog.instances import all_instances
from gpufabric.catalog.links import network_facts
from gpufabric.catalog.models import model_presets
from gpufabric.catalog.presets import all_presets
from gpufabric.catalog.store import read_table
from gpufabric.topology.system import NetworkKind
from gpufabric.web.lessons.link_kinds import LINK_KINDS

LINK_CHOICES = {name: link.title for name, link in LINK_KINDS.items()}


def as_choices(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def system_choices() -> dict[str, str]:
    rentable = {
        name: f"{name} ({instance.provider})"
        for name, instance in all_instances().items()
        if instance.runs_jobs and instance.is_described
    }
    return as_choices(*all_presets()) | rentable


def model_choices() -> dict[str, str]:
    return as_choices(*model_presets())


def engine_choices() -> dict[str, str]:
    return as_choices(*read_table("engines"))


def network_choices() -> dict[str, str]:
    return {kind: network_facts(kind).title for kind in get_args(NetworkKind)}


def gpu_choices() -> dict[str, str]:
    return {name: gpu.title for name, gpu in all_gpus().items()}
