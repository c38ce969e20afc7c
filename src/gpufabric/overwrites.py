"""Keeps a command from writing over a file that it reads, or writing one file twice.

Files are noted as they are opened, which also covers those that no argument names: a log in a folder, or a
trace in a sweep. Outside `guarded`, as in a call from Python, nothing is noted or refused.
"""

import os
import stat
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from gpufabric.errors import InputError


class _ClashError(Exception):
    """No InputError yet, since readers that can do without a file catch those and go on."""


@dataclass
class _Files:
    inputs: set[Hashable] = field(default_factory=set)
    outputs: dict[Hashable, str] = field(default_factory=dict)
    """Each as the user asked for it, such as `--csv rows.csv`."""
    exempt: list[Hashable] = field(default_factory=list)


_files: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def guarded() -> Iterator[None]:
    """One run of a command."""
    token = _files.set(_Files())
    try:
        yield
    except _ClashError as clash:
        raise InputError(str(clash)) from None
    finally:
        _files.reset(token)


def note_input(file: Path | int) -> None:
    """`file` is a path or a descriptor."""
    if (files := _files.get()) and (identity := _identity(file)) and identity not in files.exempt:
        files.inputs.add(identity)
        _refuse_both(files, identity)


def note_output(path: Path, asked_as: str) -> None:
    if (files := _files.get()) and (identity := _identity(path)):
        if (first := files.outputs.setdefault(identity, asked_as)) != asked_as:
            raise _ClashError(f"{first} and {asked_as} are the same file. Give each a name of its own.")
        _refuse_both(files, identity)


@contextmanager
def not_an_input(path: Path) -> Iterator[None]:
    """Reading this file here does not keep it from being replaced."""
    files = _files.get() or _Files()
    files.exempt.append(_identity(path))
    try:
        yield
    finally:
        files.exempt.pop()


def _refuse_both(files: _Files, identity: Hashable) -> None:
    if identity in files.inputs and identity in files.outputs:
        raise _ClashError(
            f"{files.outputs[identity]} would overwrite a file that this command reads. "
            "Give the output another name."
        )


def _identity(file: Path | int) -> Hashable | None:
    """The same through any link or spelling. None for a pipe or a device, where nothing is replaced."""
    with suppress(OSError):
        status = os.fstat(file) if isinstance(file, int) else file.stat()
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None if isinstance(file, int) else os.path.realpath(file)
