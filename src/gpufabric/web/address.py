"""A page's settings as the query of its URL."""

import base64
import hashlib
import threading
import zlib
from collections.abc import Mapping
from urllib.parse import urlencode

MAX_TEXT_CHARACTERS = 500_000
MAX_PACKED_CHARACTERS = 24_000
MAX_KEPT_CHARACTERS = 128_000_000

_LONGEST_PLAIN = 400
_PACKED, _KEPT = "~z", "~k"

_kept: dict[str, str] = {}
"""Texts that are too long for a URL, by the digest that stands for each. The least recent comes first."""
_keeping = threading.Lock()


def query_of(settings: Mapping[str, str]) -> str:
    """Long text is compressed. Where even that is too much for a URL, the server keeps it in memory."""
    return urlencode({name: value and (_pack(value) or _keep(value)) for name, value in settings.items()})


def fits_in_url(text: str) -> bool:
    return _pack(text) is not None


def unpack(value: str) -> str | None:
    """None for a link that was cut short or altered, or whose text this server does not hold."""
    if value.startswith(_KEPT):
        return _kept.get(value)
    if not value.startswith(_PACKED):
        return value
    inflater = zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(value.removeprefix(_PACKED))
        text = inflater.decompress(packed, 4 * MAX_TEXT_CHARACTERS).decode()
    except (ValueError, zlib.error):
        return None
    return text if inflater.eof else None


def _pack(text: str) -> str | None:
    if len(text) <= _LONGEST_PLAIN and not text.startswith((_PACKED, _KEPT)):
        return text
    if len(text) > MAX_TEXT_CHARACTERS:
        return None
    packed = _PACKED + base64.urlsafe_b64encode(zlib.compress(text.encode(errors="replace"))).decode()
    return packed if len(packed) <= MAX_PACKED_CHARACTERS else None


def _keep(text: str) -> str:
    key = _KEPT + hashlib.sha256(text.encode(errors="replace")).hexdigest()
    with _keeping:
        _kept[key] = _kept.pop(key, text)
        while sum(map(len, _kept.values())) > MAX_KEPT_CHARACTERS:
            del _kept[next(iter(_kept))]
    return key
