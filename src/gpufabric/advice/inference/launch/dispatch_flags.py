"""How each engine is told to carry tokens to the experts, to overlap that, and to balance their load."""

from gpufabric.advice.inference.launch.server import Server
from gpufabric.advice.launch.shell import Command
from gpufabric.workloads.inference.communication import uses_all_to_all
from gpufabric.workloads.inference.releases import has_load_balancer
from gpufabric.workloads.model.experts import UNBALANCED_EP

_VLLM = {"deepep": "deepep_high_throughput", "deepep_low_latency": "deepep_low_latency"}
_VLLM_IN_A_RACK = {
    "deepep": "VLLM_DEEPEP_HIGH_THROUGHPUT_FORCE_INTRA_NODE=1",
    "deepep_low_latency": "VLLM_DEEPEP_LOW_LATENCY_USE_MNNVL=1",
}
"""What keeps DeepEP on the NVLink between nodes."""
_TRTLLM = {"deepep": "DEEPEP", "deepep_low_latency": "DEEPEPLOWLATENCY"}


def for_vllm(command: Command, server: Server) -> None:
    replica = server.replica
    plain = "flashinfer_nvlink_one_sided" if uses_all_to_all(replica.job) else "allgather_reducescatter"
    command.add("--all2all-backend", _VLLM.get(replica.dispatcher, plain), when=server.layout.dispatches)
    if server.nodes > 1 and not replica.crosses_network and replica.dispatcher in _VLLM_IN_A_RACK:
        command.environment.append(_VLLM_IN_A_RACK[replica.dispatcher])
    command.add("--enable-dbo", when=replica.overlaps)
    _add_balancer(command, server)


def for_sglang(command: Command, server: Server) -> None:
    replica = server.replica
    _add_balancer(command, server)
    if replica.dispatcher == "all_to_all":
        # Its default kernels for experts cannot follow this dispatcher.
        flags = "--moe-a2a-backend flashinfer_nvlink_one_sided --moe-runner-backend flashinfer_trtllm_routed"
        command.add(flags, when=uses_all_to_all(replica.job))
        return
    low_latency = "low_latency" if server.role == "decode" else "auto"
    command.add("--moe-a2a-backend", "deepep")
    command.add("--deepep-mode", "normal" if replica.dispatcher == "deepep" else low_latency)
    needs_deep_gemm = server.model.architecture in server.release.deep_gemm_types
    command.add("--moe-runner-backend", "deep_gemm", when=needs_deep_gemm)
    command.add("--enable-two-batch-overlap", when=replica.overlaps)
    if replica.low_latency_tokens:
        command.environment.append(
            f"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK={replica.low_latency_tokens}"
        )


def for_trtllm(command: Command, server: Server) -> None:
    if method := _TRTLLM.get(server.replica.dispatcher):
        command.environment.append(f"TRTLLM_FORCE_COMM_METHOD={method}")


def _add_balancer(command: Command, server: Server) -> None:
    command.add(
        "--enable-eplb", when=server.layout.ep > UNBALANCED_EP and has_load_balancer(server.replica.job)
    )
