"""Options that go together are declared once, as a dataclass, and a command takes the group as one."""

import inspect
from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ClassVar, get_args

import typer

from gpufabric.errors import InputError

_FLAGS = {
    "ttft_s": "--ttft",
    "tpot_s": "--tpot",
    "timeout_s": "--timeout",
    "size_bytes": "--size",
    "buffer_bytes": "--buffer",
    "groups": "--group",
    "systems": "--system",
    "settings": "--set",
    "networks": "--network",
}


@dataclass(frozen=True)
class OptionGroup:
    """Each field is an option, named as the Python API's keyword is."""

    heading: ClassVar[str]
    """What `--help` lists them under."""


def given(*groups: OptionGroup) -> dict[str, Any]:
    """The options that the user gave, as keywords."""
    from gpufabric.options import present

    return present({name: value for group in groups for name, value in vars(group).items()})


def option(flags: str, metavar: str, words: str, **settings: Any) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=words, **settings)


def switch(flags: str, words: str) -> Any:
    return typer.Option(flags, help=words)


def choice(flag: str, names: str, *, default: str = "", words: str = "") -> Any:
    """An option that takes one of `names`, which help lists and the shell completes. The API checks it."""
    *others, last = (f"{name} (default)" if name == default else name for name in names.split())
    listed = f"{words} {', '.join(others)} or {last}.".strip()
    return option(flag, "NAME", listed, autocompletion=lambda: names.split())


def with_groups_spread(run: Callable[..., None]) -> Callable[..., None]:
    """`run` as Typer needs it, with each group's fields in the place of the group."""
    groups: dict[str, type[OptionGroup]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(run).parameters.items():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, OptionGroup):
            groups[name] = parameter.annotation
            parameters += _parameters_of(parameter.annotation)
        else:
            parameters.append(parameter)

    @wraps(run)
    def spread(**values: Any) -> None:
        gathered = {
            name: group(**{field: values.pop(field) for field in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        try:
            run(**values, **gathered)
        except InputError as error:
            raise _naming_the_flag(error, given(*gathered.values())) from None

    by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    spread.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


def _naming_the_flag(error: InputError, typed: Collection[str]) -> InputError:
    """The API's messages open with its keyword, which the user knows as a flag."""
    keyword, _, rest = str(error).partition(" ")
    return InputError(f"{flag_of(keyword)} {rest}", field=error.field) if keyword in typed else error


def _parameters_of(group: type[OptionGroup]) -> list[inspect.Parameter]:
    parameters = []
    for parameter in inspect.signature(group).parameters.values():
        kind, declared = get_args(parameter.annotation)
        headed = copy(declared)
        headed.rich_help_panel = declared.rich_help_panel or group.heading
        parameters.append(parameter.replace(annotation=Annotated[kind, headed]))
    return parameters


def refuse_strays(names: Iterable[str], usable: Collection[str], explanation: str) -> None:
    """An option that would be ignored is refused. `explanation` follows its flag."""
    for name in names:
        if name not in usable:
            raise InputError(f"{flag_of(name)} {explanation}", field=name)


def flag_of(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")
