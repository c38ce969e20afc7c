"""Reading users' files within a size limit, and writing whole files or none."""

import errno
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gpufabric.errors import InputError, StorageError, excerpt
from gpufabric.overwrites import note_input
from gpufabric.units import MIB, format_bytes

DEFAULT_LIMIT_BYTES = 64 * MIB
STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)

_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_KINDS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive. Save it as CSV, or unpack it",
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "a picture or a PDF. Give the text itself",
    rb"\{\\rtf": "rich text. Save it as plain text",
    rb"(?i)\s*<!doctype html": "a web page. Download the raw file",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
    rb"GGUF[\x01-\x09]\0": "a model's weights, in GGUF. Give its path, as the model",
    rb'(?s).{4}\0{4}\{"': "a model's weights. Give its config.json instead",
    rb"PAR1\x15": "a Parquet file. Save it as CSV",
}
# A colour code survives a paste with its escape character intact, replaced, spelled out or dropped.
_COLOUR = re.compile(
    r"(?:\x1b|\ufffd|\u241b|\^\[|\\(?<!\\\\)(?:x1b|033|e|u001b))\[[\d;?]{0,20}[A-Za-z]"
    r"|\[0m|\[[14]m(?=[A-Z\t])|\x1b"
)
_COLOUR_TRACES = ("\x1b", "[0m", "[00m", "[1m", "[4m")
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class Document:
    """Text from a file, standard input or a paste, with the name that messages call it by.

    No reader meets another line end than `\\n`, a terminal's colours, or the odd spaces of a web page.
    """

    name: str
    text: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", _plain(self.text))

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def lines(self) -> Iterator[str]:
        """Each line with its end, one at a time: a list of them all takes many times the text's memory."""
        return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", self.text))


def _plain(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text))
    return _COLOUR.sub("", text) if any(trace in text for trace in _COLOUR_TRACES) else text


def as_path(source: Source) -> Path:
    """The path that a user gave, with `~` expanded."""
    try:
        if source != "" and "\0" not in os.fspath(source):
            return Path(source).expanduser()
    except (TypeError, RuntimeError):  # the second is for the home of an unknown user
        pass
    raise InputError(f"{excerpt(source)} is not a path. Give the name of a file.")


def read_bytes(source: Source, *, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> bytes:
    """A file's bytes, or standard input's for `-`. Files that are plainly not text are refused by kind."""
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else as_path(source).open("rb") as file:
            with suppress(io.UnsupportedOperation):  # a notebook's standard input has no descriptor
                note_input(file.fileno())
            return _within_limit(_name_of(source), file, limit_bytes)
    except IsADirectoryError:
        raise InputError(f"{source} is a folder. Give a file in it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from None


def _name_of(source: Source) -> str:
    return "standard input" if source == "-" else os.fspath(source)


def _within_limit(name: str, file: BinaryIO | gzip.GzipFile, limit_bytes: int) -> bytes:
    # In pieces, since one read would set aside the whole limit for even the smallest file.
    data = io.BytesIO()
    while piece := file.read(MIB):
        for mark, kind in () if data.tell() else _OTHER_KINDS.items():
            if re.match(mark, piece):
                raise InputError(f"{name} is {kind}.")
        data.write(piece)
        if data.tell() > limit_bytes:
            limit = format_bytes(limit_bytes, binary=True)
            raise InputError(f"{name} is larger than the limit of {limit}. Keep only the part that matters.")
    return data.getvalue()


def read_document(source: Source | Document, *, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> Document:
    if isinstance(source, Document):
        return source
    data = read_bytes(source, limit_bytes=limit_bytes)
    return decode(_name_of(source), data, limit_bytes=limit_bytes)


def decode(name: str, data: bytes, *, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> Document:
    """Bytes, gzipped or not, as text in the encodings that shells, editors and spreadsheets save."""
    if data.startswith(_GZIP_MAGIC):
        try:
            data = _within_limit(f"{name}, unpacked,", gzip.GzipFile(fileobj=io.BytesIO(data)), limit_bytes)
        except (OSError, EOFError, zlib.error):
            raise InputError(f"{name} is a damaged or unfinished gzip file. Copy it again.") from None
    from ftfy import guess_bytes

    try:
        return pasted(name, guess_bytes(data)[0])
    except UnicodeDecodeError:
        raise InputError(f"{name} ends in the middle of a character. Save it again as UTF-8.") from None


def pasted(name: str, text: str) -> Document:
    """A user's text. Empty and binary input is refused."""
    document = Document(name, text)
    if "\0" in text:
        raise InputError(f"{name} is binary, not text. Give the tool's text output, saved as UTF-8.")
    if not document.text or document.text.isspace():
        raise InputError(f"{name} is empty. Save the output again, and check that the command succeeded.")
    return document


def is_file(source: Source) -> bool:
    """Whether `source` names something to read, such as a file or a shell's `<(...)` pipe."""
    return source == "-" or os.path.exists(os.path.expanduser(source))  # noqa: PTH110, PTH111 (these never raise)


def write_text(destination: Source, text: str) -> None:
    """Write beside the destination and then rename, so that an interruption leaves no half of a file."""
    # A file's name in another encoding reaches here as characters that UTF-8 lacks.
    path, data = as_path(destination), text.encode(errors="replace")
    with writing(destination):
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or a device cannot be replaced
            return
        path = Path(os.path.realpath(path))
        with _partial_beside(path) as partial:
            partial.write_bytes(data)
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)


def check_writable(destination: Source) -> None:
    """Raise now what `write_text` would raise about the path, and leave nothing behind."""
    path = as_path(destination)
    with writing(destination):
        with suppress(FileNotFoundError):
            path.stat()  # fails on a loop of links, or a name that is too long
        if path.is_dir():
            raise InputError(f"Cannot write {destination}: it is a folder. Give the name of a file in it.")
        if path.is_file() or not path.exists():
            with _partial_beside(Path(os.path.realpath(path))) as partial:
                partial.touch()


@contextmanager
def writing(destination: Source) -> Iterator[None]:
    """Gives a failure to write the name of its file, and tells a full disk from a wrong path."""
    try:
        yield
    except BrokenPipeError:
        raise  # its reader left, as `head` does
    except OSError as error:
        cause = f"Cannot write {destination}: {error.strerror}."
        if error.errno in STORAGE_FAULTS:
            raise StorageError(f"{cause} Make room or choose another disk, and run again.") from None
        raise InputError(f"{cause} Choose another path.") from None


@contextmanager
def _partial_beside(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".gpufabric-{os.urandom(8).hex()}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)
