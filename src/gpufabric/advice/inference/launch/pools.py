"""The lines that start a pool of like servers, and list them for the router.

They loop over the pool's ranks, so a script is as short for 1,000 nodes as for two.
"""

from dataclasses import replace

from gpufabric.advice.inference.launch.engine_flags import COMMANDS
from gpufabric.advice.inference.launch.routers import enlist
from gpufabric.advice.inference.launch.server import Server
from gpufabric.advice.launch.shell import indented
from gpufabric.units import plural
from gpufabric.workloads.inference.placement import gpu_number

_FIRST_PORT = 8100
_PORTS_PER_GPU = 20
"""A server also takes the ports just above its own, and SGLang those from 233 to 239 above."""


def pool_lines(server: Server, ranks: range, *, has_nodes: bool) -> list[str]:
    node, size = server.replica.system.gpus_per_node, server.layout.replica_gpus
    place = f"gpu % {node}" if has_nodes else "gpu"
    head, own = ("${nodes[head]}", '"${nodes[node]}"') if has_nodes else ("127.0.0.1", "127.0.0.1")
    server = replace(server, host=own, port='"$port"')
    command = COMMANDS[server.layout.engine](server)
    title = f"{server.role.capitalize()}: " if server.role else ""
    lines = [f"# {title}{plural(len(ranks) // size, 'server')} of {plural(size, 'GPU')}"]
    if size < node:
        # A server is known by its first GPU, and where those lie in their nodes repeats.
        firsts = sorted({first % node for first in ranks[: size * node : size]})
        cards = (f'[{first}]="{_numbers(server, range(first, first + size))}"' for first in firsts)
        lines.append(f"cards=({' '.join(cards)})")
        command.environment[:0] = _visible(server, f"${{cards[{place}]}}")
        port = f"$(({_FIRST_PORT} + {place} * {_PORTS_PER_GPU}))"
    else:
        command.environment[:0] = on_gpus(server, range(size))
        port = str(_FIRST_PORT)
    body = [f"head=$((gpu / {node})) port={port}" if has_nodes else f"port={port}", enlist(server, head)]
    if server.nodes > 1 and not server.started_by_mpi:
        body += ["rank=$((node - head))", f"((rank >= 0 && rank < {server.nodes})) || continue"]
    elif has_nodes:
        body.append("((node == head)) || continue")
    loop = f"for ((gpu = {ranks.start}; gpu < {ranks.stop}; gpu += {size})); do"
    return [*lines, loop, *indented([*body, *command.in_background()]), "done"]


def on_gpus(server: Server, ranks: range) -> list[str]:
    """The variables that keep a server to these ranks' GPUs. None for all of a node's, in their own order."""
    node = server.replica.system.gpus_per_node
    if server.layout.devices is None and len(ranks) >= node:
        return _order(server)
    return _visible(server, _numbers(server, ranks[:node]))


def _numbers(server: Server, ranks: range) -> str:
    return ",".join(str(gpu_number(server.layout.devices, rank)) for rank in ranks)


def _visible(server: Server, gpus: str) -> list[str]:
    is_amd = server.replica.pipeline.gpus[0].vendor == "amd"
    return [*_order(server), f"{'HIP' if is_amd else 'CUDA'}_VISIBLE_DEVICES={gpus}"]


def _order(server: Server) -> list[str]:
    """CUDA's own numbering puts the fastest card first; the plan's is that of nvidia-smi."""
    system = server.replica.system
    models = system.gpu_models(system.gpus_per_node)
    return ["CUDA_DEVICE_ORDER=PCI_BUS_ID"] * (len(models) > 1 and models[0].vendor == "nvidia")
