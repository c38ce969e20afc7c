"""The script that starts a layout. Where it takes several nodes, each runs the same one."""

import math
from dataclasses import replace

from gpufabric.advice.inference.launch.engine_flags import COMMANDS
from gpufabric.advice.inference.launch.pools import on_gpus, pool_lines
from gpufabric.advice.inference.launch.routers import no_servers, router_lines, router_releases
from gpufabric.advice.inference.launch.server import Server
from gpufabric.advice.launch.shell import NODE_RANK, NODES, written_for
from gpufabric.units import listed
from gpufabric.workloads.inference.disaggregated import pool_ranks
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.placement import crosses_network
from gpufabric.workloads.inference.refusals import can_serve, within_context
from gpufabric.workloads.inference.releases import runs_remote_code
from gpufabric.workloads.inference.service import Service, deploy
from gpufabric.workloads.model import Model

_PREFILL_REQUESTS = 64
_HEADROOM = 1.25
"""On the mean count of running requests, since a balancer spreads them only roughly."""


def launch_command(
    job: InferenceJob, running_requests: int, longest: int | None = None, cells: int = 1
) -> str:
    """Empty where the engine would refuse the job, or its requests.

    `longest` is the most tokens in any request, where they differ. `cells` repeats the job on further nodes.
    """
    # Only memory and limits matter here, which every fidelity shares.
    service = deploy(job.at("analytic"))
    longest = longest or job.layout.request_tokens
    if not can_serve(service, longest):
        return ""
    pools = _pools(service, running_requests, longest)
    server, ranks = pools[-1]
    cell_nodes = math.ceil(job.layout.gpus / job.system.gpus_per_node)
    nodes, replicas = cells * cell_nodes, job.layout.replicas
    # An engine's own data parallelism would join the experts of its copies into one group.
    makes_copies = nodes == 1 and job.engine.name in ("vllm", "sglang") and not job.model.expert_count
    is_routed = len(pools) > 1 or cells > 1 or not (replicas == 1 or makes_copies)
    listen = f'"${{LISTEN:-{"0.0.0.0" if nodes > 1 else "127.0.0.1"}}}"'
    routers = router_releases(server, cells) if is_routed else ()
    lines = [written_for(listed([server.release.release, *routers])), *_remarks(server, nodes, cells)]
    lines += _place(cells, cell_nodes) if nodes > 1 else []
    if not is_routed:
        return "\n".join([*lines, *_alone(replace(server, copies=replicas, host=listen), ranks)])
    lines += ["trap 'jobs -p | xargs -r kill' EXIT", no_servers(server)]
    for pool, its_ranks in pools:
        lines += pool_lines(pool, its_ranks, has_nodes=nodes > 1)
    lines += router_lines(server, listen, nodes=nodes, cells=cells)
    if server.nodes > 1 or pools[0][0].nodes > 1:
        lines += ["sleep infinity &  # MPI starts the work of some nodes"] * server.started_by_mpi
    return "\n".join([*lines, "wait -n  # when one program stops, stop the rest"])


def _pools(service: Service, running_requests: int, longest: int) -> list[tuple[Server, range]]:
    """One server of each kind with the ranks that such servers take, those that decode last."""
    layout, model = service.layout, service.job.model
    running = math.ceil(running_requests / layout.replicas)
    if layout.max_sequences:
        running = service.decode.limits.sequences
    elif not service.decode.engine.layer_split:
        running = min(max(math.ceil(running * _HEADROOM), 8), service.decode.limits.sequences)
    decode = Server(service.decode, running, _context(service, model, running, longest))
    if not layout.prefill_gpus:
        return [(decode, range(layout.gpus))]
    system, limits = service.job.system, service.prefill.limits
    in_rack = layout.gpus > system.gpus_per_node and not crosses_network(system, layout.gpus)
    decode = replace(decode, hands_over_in_rack=in_rack)
    filling = math.ceil(_HEADROOM * limits.tokens / float(service.prefill.fresh_tokens(layout.input_len)))
    reading = min(max(filling, _PREFILL_REQUESTS * service.prefill.layout.schedulers), limits.sequences)
    prefill = replace(decode, replica=service.prefill, running=reading, role="prefill")
    return list(zip((prefill, replace(decode, role="decode")), pool_ranks(layout), strict=True))


def _context(service: Service, model: Model, running: int, tokens: int) -> int:
    """Room for requests longer than the mean, as far as the model and the KV cache allow."""
    # llama.cpp sets the whole context aside for every request.
    requests = running if service.decode.engine.layer_split else 1
    for longer in (2 << tokens.bit_length(), 1 << tokens.bit_length()):
        held = min(pool.budget.requests(longer)[0] for pool in (service.decode, service.prefill))
        if held >= requests and within_context(model, longer):
            return longer
    return tokens


def _remarks(server: Server, nodes: int, cells: int) -> list[str]:
    remarks = []
    if runs_remote_code(server.model) and not server.replica.engine.layer_split:
        remarks.append(
            "# It trusts the checkpoint's own Python code, without which this model does not load."
        )
    if nodes > 1:
        remarks.append(
            f"# Run it on each of {nodes:,} nodes. Node 0 takes requests on port {server.release.port}."
        )
    if cells > 1:
        remarks.append(f"# They form {cells:,} cells, between which no KV cache moves.")
    return remarks


def _place(cells: int, cell_nodes: int) -> list[str]:
    if cells == 1:
        return [f"read -ra nodes <<<{NODES}", f"node={NODE_RANK}"]
    return [
        f"read -ra fleet <<<{NODES}",
        f"number={NODE_RANK}",
        f"node=$((number % {cell_nodes}))",
        f'nodes=("${{fleet[@]:number - node:{cell_nodes}}}")',
    ]


def _alone(server: Server, ranks: range) -> list[str]:
    """One server that takes the requests itself."""
    lines = []
    if server.nodes > 1:
        lines.append("head=0 rank=$node")
        lines += ["((rank == 0)) || { sleep infinity; exit; }  # MPI starts its work"] * server.started_by_mpi
    command = COMMANDS[server.layout.engine](server)
    command.environment[:0] = on_gpus(server, ranks)
    return lines + command.lines()
