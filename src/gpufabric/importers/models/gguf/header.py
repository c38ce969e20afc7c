"""The header of one GGUF file: its keys, and each tensor's shape and size.

The layout is that of docs/gguf.md in ggml-org/ggml. The `gguf` package takes seconds to decode a vocabulary,
which is skipped here.
"""

import math
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gpufabric.catalog.store import read_table
from gpufabric.errors import InputError, excerpt
from gpufabric.importers.models.config import MAX_LAYERS
from gpufabric.overwrites import note_input
from gpufabric.units import MIB

GGUF_MAGIC = b"GGUF"
MAX_HEADER_BYTES = 64 * MIB
MAX_KEYS = 4_096
MAX_TENSORS = 65_536

_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_DIMENSIONS = 4
_AGAIN = "Download the file again."


@dataclass(frozen=True)
class GgufTensor:
    name: str
    shape: tuple[int, ...]
    """The length of a row comes first."""
    type_name: str
    size_bytes: int
    offset: int

    @property
    def values(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class GgufHeader:
    keys: dict[str, Any]
    """Without arrays of strings, or of more numbers than a model has layers."""
    tensors: tuple[GgufTensor, ...]
    missing_bytes: int
    """Of the tensors' data, where the file ends early."""


def is_gguf(path: Path) -> bool:
    """By its name or, since Ollama's files have no suffix, its first bytes. A pipe is left unread."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return path.suffix.lower() == ".gguf" or file.read(len(GGUF_MAGIC)) == GGUF_MAGIC
    return False


def read_header(path: Path) -> GgufHeader:
    note_input(path)
    try:
        with path.open("rb") as file:
            return _header(_Cursor(file))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.", field="model") from None
    except InputError as error:
        raise InputError(f"{path}: {error}", field="model") from None


class _Cursor:
    """Reads a file's first bytes, a piece at a time and no further than the limit."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._data = bytearray()
        self.file_bytes = os.fstat(file.fileno()).st_size
        self.position = 0

    def _fill_to(self, end: int) -> None:
        if end > MAX_HEADER_BYTES:
            raise InputError(
                f"its GGUF header is larger than the limit of {MAX_HEADER_BYTES // MIB} MiB, "
                f"so it is probably damaged. {_AGAIN}"
            )
        if end > len(self._data):
            self._data += self._file.read(min(end + MIB, MAX_HEADER_BYTES) - len(self._data))
        if end > len(self._data):
            raise InputError(
                f"it is cut short inside its GGUF header, at {self.file_bytes:,} bytes. {_AGAIN}"
            )

    def skip(self, size: int) -> int:
        """Returns where the skipped bytes start."""
        self._fill_to(self.position + size)
        self.position += size
        return self.position - size

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{count}{code}", self._data, self.skip(count * struct.calcsize(code)))

    def integer(self, code: str) -> int:
        return int(self.numbers(code, 1)[0])

    def string(self) -> str:
        start = self.skip(self.integer("Q"))
        return self._data[start : self.position].decode(errors="replace")

    def skip_strings(self, count: int) -> None:
        self._fill_to(self.position + 8 * count)
        # Local names only: a vocabulary and its merges are up to a million strings.
        data, position, length_at = self._data, self.position, struct.Struct("<Q").unpack_from
        last = len(data) - 8
        for _ in range(count):
            if position > last:
                self._fill_to(position + 8)
                last = len(data) - 8
            position += 8 + length_at(data, position)[0]
        self.skip(position - self.position)


def _header(cursor: _Cursor) -> GgufHeader:
    if bytes(cursor.numbers("B", len(GGUF_MAGIC))) != GGUF_MAGIC:
        raise InputError(
            "it does not start as a GGUF file does. If it is a Git LFS pointer, run `git lfs pull`; "
            "otherwise download it again."
        )
    version = cursor.integer("I")
    if version not in (2, 3):
        kind = "big-endian GGUF" if version and not version & 0xFFFF else f"GGUF version {version}"
        raise InputError(f"it is {kind}; only little-endian versions 2 and 3 are read. Give its config.json.")
    tensor_count, key_count = cursor.numbers("Q", 2)
    for count, limit, what in ((tensor_count, MAX_TENSORS, "tensors"), (key_count, MAX_KEYS, "keys")):
        if count > limit:
            raise InputError(
                f"its GGUF header claims {count:,} {what}, past the limit of {limit:,}. {_AGAIN}"
            )
    pairs = ((cursor.string(), _value(cursor)) for _ in range(key_count))
    keys = {key: value for key, value in pairs if value is not None}
    types = {entry["id"]: (name, entry) for name, entry in read_table("gguf")["tensor_types"].items()}
    tensors = tuple(_tensor(cursor, types) for _ in range(tensor_count))

    alignment = keys.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise InputError(f"general.alignment is {excerpt(alignment)}, so the header is damaged. {_AGAIN}")
    start = cursor.position + -cursor.position % alignment
    end = max((start + tensor.offset + tensor.size_bytes for tensor in tensors), default=0)
    return GgufHeader(keys, tensors, missing_bytes=max(0, end - cursor.file_bytes))


def _value(cursor: _Cursor) -> Any:
    kind = cursor.integer("I")
    if kind == _STRING:
        return cursor.string()
    if kind != _ARRAY:
        return cursor.numbers(_number_code(kind), 1)[0]
    kind, count = cursor.integer("I"), cursor.integer("Q")
    if kind == _STRING:
        cursor.skip_strings(count)
    elif count > MAX_LAYERS:
        cursor.skip(count * struct.calcsize(_number_code(kind)))
    else:
        return cursor.numbers(_number_code(kind), count)
    return None


def _number_code(kind: int) -> str:
    if kind not in _NUMBERS:
        raise InputError(f"its GGUF header has a value of type {kind}, which llama.cpp cannot read. {_AGAIN}")
    return _NUMBERS[kind]


def _tensor(cursor: _Cursor, types: dict[int, tuple[str, dict[str, int]]]) -> GgufTensor:
    name, dimensions = cursor.string(), cursor.integer("I")
    if dimensions > _MAX_DIMENSIONS:
        raise InputError(
            f"the tensor {excerpt(name)} has {dimensions:,} dimensions, so it is damaged. {_AGAIN}"
        )
    shape = cursor.numbers("Q", dimensions) or (1,)
    type_id, offset = cursor.integer("I"), cursor.integer("Q")
    if type_id not in types:
        raise InputError(
            f"the tensor {excerpt(name)} is of type {type_id}, whose size is not known. "
            "Give the model's config.json, and the nearest GGUF type with --weights."
        )
    type_name, block = types[type_id]
    if shape[0] % block["values"]:
        raise InputError(f"the rows of {excerpt(name)} are not whole {type_name} blocks. {_AGAIN}")
    return GgufTensor(name, shape, type_name, math.prod(shape) // block["values"] * block["bytes"], offset)
