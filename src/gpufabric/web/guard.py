"""What every request passes first, so that other sites' pages cannot drive the server."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from gpufabric.units import MIB, format_bytes

MAX_BODY_BYTES = 4 * MIB

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_RESPONSE_HEADERS = {
    # Vue compiles its templates in the page, and so needs inline scripts and eval.
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "strict-origin",  # a page's address may hold a whole capture
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, host_names: Iterable[str]) -> None:
        self.app = app
        self._host_names = {"localhost", *(name.lower() for name in host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refused = None if scope["type"] == "lifespan" else self._refusal(Headers(scope=scope))
        responder = self.app if refused is None else refused if scope["type"] == "http" else WebSocketClose()
        await responder(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return refusal(400, "This server does not go by that name. Start it with --allow-host NAME.")
        if _is_from_another_site(headers, host):
            return refusal(403, "Requests from other sites' pages are refused.")
        if "transfer-encoding" in headers:
            return refusal(411, "Send the body whole, with a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, f"A request is at most {format_bytes(MAX_BODY_BYTES, binary=True)}.")
        return None

    def _is_ours(self, host: str) -> bool:
        """Any address passes: only a name can be pointed at this machine by someone else's DNS."""
        if not (match := _HOST.fullmatch(host)):
            return False
        try:
            ipaddress.ip_address(match[1] or match[2])
        except ValueError:
            return match[2] in self._host_names
        return True


def _is_from_another_site(headers: Headers, host: str) -> bool:
    if "origin" in headers:
        return headers["origin"].lower() not in (f"http://{host}", f"https://{host}")
    # Images and frames come with no Origin. A link that someone follows is welcome from anywhere.
    elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return elsewhere and headers.get("sec-fetch-dest") != "document"


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message, "field": None}, status)
