"""Systems and models from a visitor's words. Nothing here opens a path, reads a device or fetches."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpufabric.api.models import load_model
from gpufabric.api.systems import load_pasted_system
from gpufabric.errors import InputError
from gpufabric.files import Document, pasted
from gpufabric.importers.models.sources import preset_model
from gpufabric.options import present
from gpufabric.topology.system import System
from gpufabric.workloads.model import Model

MAX_GPUS = 131_072


def system_of(source: str | Document | Mapping[str, object], /, **keys: object) -> System:
    """A preset's or an instance's name, the text of a capture or a system file, or the keys of one."""
    return within_limit(load_pasted_system(source, **present(keys)))


def within_limit(system: System) -> System:
    if max(system.gpu_count, system.node_count) > MAX_GPUS:
        raise InputError(
            f"The server takes at most {MAX_GPUS:,} GPUs. Use fewer nodes, or the command line.",
            field="nodes",
        )
    return system


def model_of(source: str) -> Model:
    """A preset's name, or the text of a config.json."""
    return load_model(pasted("the pasted config", source)) if "{" in source else preset_model(source)


@contextmanager
def blaming(field: str, *, unless: tuple[str, ...] = ()) -> Iterator[None]:
    """Lay an InputError from inside at this field, unless it names one of the others."""
    try:
        yield
    except InputError as error:
        if error.field not in unless:
            error.field = field
        raise
