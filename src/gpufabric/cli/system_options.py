"""How every command names a system and overrides its keys."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpufabric.cli import completion
from gpufabric.cli.option_groups import OptionGroup, option, switch
from gpufabric.errors import InputError, excerpt

if TYPE_CHECKING:
    from gpufabric.topology.system import System

_HEADING = "System"
_SOURCES = (
    "A preset (see `gpufabric list systems`), a cloud instance, a desktop platform, a TOML file, a capture, "
    "- for standard input, or local. Join captures of one machine with commas."
)
SYSTEMS_HELP = (
    f"{_SOURCES} Repeat to compare. Keys of its own follow its name, as in dgx-h100,nodes=9,usd_per_hour=20."
)
_OWN_KEY = re.compile(r" *[\w-]+ *=")


def system_argument(metavar: str = "SYSTEM") -> Any:
    return typer.Argument(metavar=metavar, help=_SOURCES, autocompletion=completion.systems)


def system_option(words: str = _SOURCES, flags: str = "--system -s") -> Any:
    return option(flags, "SYSTEM", words, autocompletion=completion.systems, rich_help_panel=_HEADING)


SystemArgument = Annotated[str, system_argument()]
SystemOption = Annotated[str, system_option()]
SystemsOption = Annotated[list[str], system_option(SYSTEMS_HELP)]
EqualGpusOption = Annotated[
    bool, switch("--equal-gpus", "Add nodes until each system has as many GPUs as the largest.")
]


def key_values(flag: str, typed: Iterable[str] | None, *, example: str) -> dict[str, str]:
    """Repeated KEY=VALUE options. Values stay text, for a schema to read."""
    values = {}
    for setting in typed or ():
        key, _, value = setting.partition("=")
        if not value.strip():
            raise InputError(f"{flag} {excerpt(setting)} needs a key and a value, such as {example}.")
        values[key.strip().lower().replace("-", "_")] = value.strip().strip("\"'")
    return values


@dataclass(frozen=True)
class Overrides(OptionGroup):
    heading = _HEADING

    gpu: Annotated[
        str | None, option("--gpu", "NAME", "The GPU, such as h100-sxm.", autocompletion=completion.gpus)
    ] = None
    nodes: Annotated[int | None, option("--nodes", "N", "The number of hosts.")] = None
    cards: Annotated[
        str | None, option("--cards", "LIST", "A desktop's cards, such as 2xrtx-3090,rtx-4090@pcie3,nvme.")
    ] = None
    ram: Annotated[
        str | None, option("--ram", "TEXT", "A node's RAM, such as '2x48GB DDR5-6000' or 128GB.")
    ] = None
    networks: Annotated[
        list[str] | None,
        option(
            "--network",
            "NAME",
            "Such as infiniband, roce or tcp. In plan, collective, simulate and replay, repeat it to "
            "compare, or give all.",
            autocompletion=completion.networks,
        ),
    ] = None
    settings: Annotated[
        list[str] | None,
        option(
            "--set",
            "KEY=VALUE",
            "Any key of a system file, such as nic_gbps=100. Repeatable.",
            autocompletion=completion.system_keys,
        ),
    ] = None

    def network_kinds(self) -> list[str]:
        from gpufabric.api.side_by_side import network_kinds

        return network_kinds(self.networks) if self.networks else []

    def system_keys(self) -> dict[str, Any]:
        """The keys for one system."""
        kinds = self.network_kinds()
        if len(kinds) > 1:
            raise InputError(
                "Give one --network here. plan, collective, simulate and replay compare several.",
                field="network",
            )
        return self._keys(kinds[0] if kinds else None)

    def open(self, *sources: str) -> "System":
        return _load(sources, self.system_keys())

    def open_to_save(self, *sources: str, destination: Path | None) -> "System":
        """A system file may be replaced by its own update. A capture may not: it cannot be made again."""
        if destination is None or not _holds_a_system(destination):
            return self.open(*sources)
        from gpufabric.overwrites import not_an_input

        with not_an_input(destination.expanduser()):
            return self.open(*sources)

    def open_ignoring_network(self, source: str) -> "System":
        return _load([source], self._keys(None))

    def open_each(
        self,
        sources: Sequence[str],
        *,
        equal_gpus: bool = False,
        priced: Callable[[str], Any] = str,
    ) -> list["System"]:
        """Each system, once for each network that was given. `priced` may swap a name for its System."""
        from gpufabric.api.side_by_side import with_equal_gpus
        from gpufabric.api.systems import load_system

        kinds, systems = self.network_kinds(), []
        for source in sources:
            parts, own = _split(source)
            if len(kinds) < 2 or "network" in own:
                keys = self._keys(kinds[0] if kinds else None)
                systems.append(load_system(*map(priced, parts), **keys | own))
            else:
                once = load_system(*map(priced, parts), **self._keys(None) | own)  # it may be a pipe
                systems += [load_system(once, network=kind) for kind in kinds]
        if equal_gpus and len(systems) < 2:
            raise InputError("--equal-gpus needs two systems. Give another --system.", field="equal_gpus")
        return with_equal_gpus(systems) if equal_gpus else systems

    def _keys(self, network: str | None) -> dict[str, Any]:
        from gpufabric.options import present

        named = {
            "gpu": self.gpu,
            "nodes": self.nodes,
            "cards": self.cards,
            "ram": self.ram,
            "network": network,
        }
        settings = key_values("--set", self.settings, example="nic_gbps=100")
        return settings | present(named)


def _holds_a_system(path: Path) -> bool:
    from gpufabric.files import read_document
    from gpufabric.importers.system_files.read import is_system_file
    from gpufabric.overwrites import not_an_input

    with suppress(InputError), not_an_input(path.expanduser()):
        return path.expanduser().is_file() and is_system_file(read_document(path))
    return False


def _load(sources: Sequence[str], keys: dict[str, Any]) -> "System":
    from gpufabric.api.systems import load_system

    parts = []
    for named, own in map(_split, sources):
        parts += named
        keys = keys | own
    return load_system(*parts, **keys)


def _split(source: str) -> tuple[list[str], dict[str, str]]:
    """`topo.txt,lspci.txt,nodes=4` as its sources and its own keys. A value may hold commas too."""
    from gpufabric.files import is_file

    if is_file(source):
        return [source], {}
    first, *rest = source.split(",")
    parts, settings = [first], []
    for part in rest:
        if _OWN_KEY.match(part) and not is_file(part):
            settings.append(part)
        elif settings:
            settings[-1] += f",{part}"
        else:
            parts.append(part)
    return parts, key_values("--system", settings, example="dgx-h100,nodes=4")
