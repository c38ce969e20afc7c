"""Uploaded files as one setting, so that they last as a paste does. None is kept on disk."""

import json
from collections.abc import Sequence

from gpufabric.errors import InputError
from gpufabric.files import Document, decode, pasted
from gpufabric.units import KIB, MIB, format_bytes
from gpufabric.web.guard import MAX_BODY_BYTES

MAX_FILES = 256
MAX_FILE_BYTES = MAX_BODY_BYTES - 16 * KIB
"""Leaves room in a request for the headers of its one part."""
MAX_UNPACKED_BYTES = 32 * MIB

TOO_LARGE = (
    f"A file is larger than {format_bytes(MAX_BODY_BYTES, binary=True)}. Compress it with gzip, "
    "or use the command line."
)


def uploaded(setting: str) -> list[Document]:
    """A link can hold any text in the setting's place."""
    try:
        return [pasted(str(name), str(text)) for name, text in json.loads(setting or "{}").items()]
    except (ValueError, AttributeError, RecursionError):
        raise InputError("The link's files cannot be read. Remove them, and upload them again.") from None


def with_file(files: Sequence[Document], name: str, data: bytes) -> str:
    """The setting with one more file. Another of the same name is kept, since folders reuse names."""
    texts = {each.name: each.text for each in files}
    added = decode(name, data, limit_bytes=MAX_UNPACKED_BYTES)
    while texts.setdefault(name, added.text) != added.text:
        name = f"another {name}"
    if len(texts) > MAX_FILES or sum(map(len, texts.values())) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_FILES} files, and {format_bytes(MAX_UNPACKED_BYTES, binary=True)} in all"
        raise InputError(f"{added.name} was left out: the page takes {limit}. Use the command line for more.")
    return json.dumps(texts)
