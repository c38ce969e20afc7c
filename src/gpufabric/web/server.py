"""The server: the pages and the JSON routes on one port."""

import ipaddress
import socket
import threading
import webbrowser
from collections.abc import Iterable
from importlib.metadata import version
from itertools import chain

import uvicorn
from fastapi import FastAPI
from nicegui import ui

from gpufabric.errors import InputError
from gpufabric.web.address import MAX_PACKED_CHARACTERS
from gpufabric.web.frame import add_pages
from gpufabric.web.guard import MAX_BODY_BYTES, Guard
from gpufabric.web.pages import (
    congestion,
    design,
    desktop,
    doctor,
    links,
    plan,
    price,
    ring,
    tensor_parallel,
    topology,
)
from gpufabric.web.routes import add_routes
from gpufabric.web.work import cancel_all_jobs

_GROUPS = {
    "Decide": (plan, doctor, design, topology, desktop, price),
    "Learn": (links, ring, tensor_parallel, congestion),
}
_PAGES = tuple(chain(*_GROUPS.values()))
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="#2f7fc4">'
    '<path d="M1 1h5v2h4V1h5v5h-2v4h2v5h-5v-2H6v2H1v-5h2V6H1zM5 6v4h1v1h4v-1h1V6h-1V5H6v1z" '
    'fill-rule="evenodd"/></svg>'
)
_LONGEST_HEAD_BYTES = 8 * MAX_PACKED_CHARACTERS
_RECONNECT_S = 30
_SHUTDOWN_S = 2


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cancel_all_jobs()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. "
            "Check --host, or choose another port with --port (0 takes any free one)."
        ) from None


def serve(listener: socket.socket, host_names: Iterable[str], *, browser: bool) -> None:
    """Run until interrupted."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    shown = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = f"http://{shown}:{port}/"
    config = uvicorn.Config(
        Guard(_application(), host_names),
        log_level="warning",
        http="h11",  # the other parser takes no URL past 64 KiB, and one may hold several pastes
        h11_max_incomplete_event_size=_LONGEST_HEAD_BYTES,
        ws_max_size=MAX_BODY_BYTES,
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    print(f"The explorer is at {url} (Ctrl-C stops it).", flush=True)
    if not address.is_loopback:
        print("Anyone who can reach this port can use it: there is no login.", flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    _Server(config).run([listener])


def _application() -> FastAPI:
    # FastAPI's documentation pages load their scripts from another origin.
    app = FastAPI(title="gpufabric", version=version("gpufabric"), docs_url=None, redoc_url=None)
    add_routes(app)
    add_pages({name: [module.PAGE for module in modules] for name, modules in _GROUPS.items()})
    ui.run_with(
        app,
        favicon=_ICON,
        dark=None,
        language="en-US",
        tailwind=False,
        gzip_middleware_factory=None,  # compressing Plotly takes far longer than sending it
        binding_refresh_interval=None,
        reconnect_timeout=_RECONNECT_S,
        show_welcome_message=False,
    )
    return app
