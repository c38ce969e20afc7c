"""A sweep's results on disk: JSON Lines, a header and then a row as each point ends."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from gpufabric.errors import InputError
from gpufabric.files import read_bytes, writing
from gpufabric.overwrites import not_an_input
from gpufabric.sweep.grid import Settings, Value
from gpufabric.units import GIB

FORMAT = "gpufabric-sweep"
FORMAT_VERSION = 1

Figures = dict[str, Value | None]


@dataclass(frozen=True)
class SweepRow:
    """One point, with its figures or the reason why it has none."""

    key: str
    system: Settings
    kind: str
    job: Settings
    figures: Figures
    error: str | None
    release: str
    """The version of gpufabric that computed it."""


@cache
def installed_release() -> str:
    return version("gpufabric")


class ResultLog:
    """The rows so far, by key. Of two rows with one key, the later holds."""

    def __init__(self, file: BinaryIO, rows: dict[str, SweepRow]) -> None:
        self._file = file
        self.rows = rows

    def add(self, row: SweepRow) -> None:
        _append(self._file, asdict(row))
        self.rows[row.key] = row


@contextmanager
def open_results(path: Path, *, fresh: bool = False) -> Iterator[ResultLog]:
    """Open or start a log. Another kind of file is never overwritten, even by `fresh`."""
    with not_an_input(path):
        data = read_bytes(path, limit_bytes=GIB) if path.is_file() else b""
    if data:
        _check_header(data.partition(b"\n")[0], path)
    # A kill can leave the last line unfinished. It is dropped, and its point runs again.
    whole = b"" if fresh else data[: data.rfind(b"\n") + 1]
    rows = _rows(whole, path)
    with writing(path):
        file = path.open("ab")
    try:
        if len(whole) < len(data):
            file.truncate(len(whole))
        if not whole:
            _append(file, {"format": FORMAT, "version": FORMAT_VERSION})
        yield ResultLog(file, rows)
    finally:
        with writing(path):  # closing tries again to write what a full disk refused
            file.close()


def _append(file: BinaryIO, content: object) -> None:
    with writing(file.name):
        file.write(json.dumps(content).encode() + b"\n")
        file.flush()


def _check_header(line: bytes, path: Path) -> None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError(f"{path} exists and holds no sweep's results. Choose another file with --results.")
    if header.get("version") != FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of gpufabric. Upgrade to read it.")


def _rows(data: bytes, path: Path) -> dict[str, SweepRow]:
    rows, adapter = {}, TypeAdapter(SweepRow)
    for number, line in enumerate(data.splitlines()[1:], start=2):
        if not line.strip():
            continue
        try:
            row = adapter.validate_json(line)
        except ValueError:
            raise InputError(
                f"{path}, line {number} is damaged. Delete it, and its point will run again."
            ) from None
        rows[row.key] = row
    return rows
