"""What stands in front of several servers. It deals the requests out in turn, as the estimates assume."""

from gpufabric.advice.inference.launch.server import SIDE_PORT, Server
from gpufabric.advice.launch.shell import Command, indented
from gpufabric.workloads.inference.releases import release_of

_CELL_PORT = 8090
_METRICS_PORT = 29000
_STARTUP_S = 3600
"""A large checkpoint takes longer to load than the routers wait by default."""
_TRTLLM_POOLS = {"prefill": "context_servers", "decode": "generation_servers"}


def router_releases(server: Server, cells: int) -> tuple[str, ...]:
    own = () if _has_own_proxy(server) else (server.release.router,)
    return tuple(dict.fromkeys((*own, *[release_of("vllm").router] * (cells > 1))))


def no_servers(server: Server) -> str:
    """The line that empties the lists to which `enlist` adds."""
    return "prefill_urls='' decode_urls=''" if _has_own_proxy(server) else "servers=()"


def enlist(server: Server, host: str) -> str:
    """The line that adds a server to the router's arguments."""
    if _has_own_proxy(server):
        return f'{server.role}_urls+="{host}:$port, "'
    words = [f"--{server.role}"] * bool(server.role) + [f'"http://{host}:$port"']
    if server.role == "prefill" and server.layout.engine == "sglang":
        words.append(f'"{SIDE_PORT}"')
    return f"servers+=({' '.join(words)})"


def router_lines(server: Server, listen: str, *, nodes: int, cells: int) -> list[str]:
    """With several cells, each has a router, and one more stands in front of those."""
    front = server.release.port
    host, port = ('"${nodes[0]}"', _CELL_PORT) if cells > 1 else (listen, front)
    router = _trtllm_proxy(host, port) if _has_own_proxy(server) else _router(server, host, port)
    if nodes == 1:
        return router.in_background()
    lines = ["if ((node == 0)); then", *indented(router.in_background()), "fi"]
    if cells == 1:
        return lines
    balancer = _balancer(["vllm-router", '--worker-urls "${cells[@]}"'], listen, front)
    balancer.add("--prometheus-port", _METRICS_PORT + 1)
    balancer.preamble = [
        "cells=()",
        f"for ((first = 0; first < {nodes}; first += {nodes // cells})); do",
        f'  cells+=("http://${{fleet[first]}}:{_CELL_PORT}")',
        "done",
    ]
    return [*lines, "if ((number == 0)); then", *indented(balancer.in_background()), "fi"]


def _has_own_proxy(server: Server) -> bool:
    return bool(server.role) and server.layout.engine == "trtllm"


def _router(server: Server, host: str, port: int) -> Command:
    if server.layout.engine == "sglang":
        program, disaggregated = "python -m sglang_router.launch_router", "--pd-disaggregation"
    else:
        program, disaggregated = "vllm-router", "--vllm-pd-disaggregation"
    return _balancer(
        [program, disaggregated if server.role else "--worker-urls", '"${servers[@]}"'], host, port
    )


def _balancer(words: list[str], host: str, port: int) -> Command:
    waiting = f"--worker-startup-timeout-secs {_STARTUP_S}"
    return Command([*words, "--policy round_robin", waiting, f"--host {host}", f"--port {port}"])


def _trtllm_proxy(host: str, port: int) -> Command:
    command = Command(["trtllm-serve disaggregated", '-c "$config"', f"--server_start_timeout {_STARTUP_S}"])
    pools = (f'"{key}: {{urls: [${role}_urls]}}"' for role, key in _TRTLLM_POOLS.items())
    command.write_config([f"'hostname: '{host}", f"'port: {port}'", "'backend: pytorch'", *pools])
    return command
