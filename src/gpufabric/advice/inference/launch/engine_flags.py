"""Each engine's own command line for one server."""

import math
import shlex
from collections.abc import Callable

from gpufabric.advice.inference.launch import dispatch_flags, speculation_flags
from gpufabric.advice.inference.launch.server import SIDE_PORT, SIXTEEN_BITS, Server
from gpufabric.advice.launch.shell import Command
from gpufabric.workloads.inference.memory import SQUEEZED_SHARE
from gpufabric.workloads.inference.releases import is_multimodal, runs_remote_code

_HEAD = "${nodes[head]}"
_SGLANG_PAGE = 256
"""A chunk must be whole pages of the KV cache. Their size depends on the kernel, and divides this."""
# Without these, KV caches leave a rack's NVLink for the network.
_UCX_OVER_NVLINK = ["UCX_CUDA_IPC_ENABLE_MNNVL=y"]
_MOONCAKE_OVER_NVLINK = ["SGLANG_MOONCAKE_CUSTOM_MEM_POOL=NVLINK", "MC_FORCE_MNNVL=True"]


def _vllm(server: Server) -> Command:
    layout = server.layout
    command = Command([f"vllm serve {server.model_word}"])
    command.add("--tensor-parallel-size", 1 if layout.attention_dp else layout.tp)
    command.add("--pipeline-parallel-size", layout.pp, when=layout.pp > 1)
    copies = layout.tp if layout.attention_dp else server.copies
    command.add("--data-parallel-size", copies, when=copies > 1)
    command.add("--enable-expert-parallel", when=layout.ep > 1)
    dispatch_flags.for_vllm(command, server)
    speculation_flags.for_vllm(command, server)
    command.add("--enable-prefix-caching", when=layout.cached_share)
    _add_formats(command, server, {"fp8": "fp8", "bf16": "bfloat16"})
    command.add("--language-model-only", when=is_multimodal(server.model))
    command.add("--max-model-len", server.context)
    command.add("--max-num-seqs", min(server.rank_running, layout.max_batch_tokens))
    command.add("--max-num-batched-tokens", layout.max_batch_tokens)
    command.add("--gpu-memory-utilization", _memory_share(server))
    if server.uneven_layers:
        command.environment.append(f"VLLM_PP_LAYER_PARTITION={server.uneven_layers}")
    if server.nodes > 1:
        _add_vllm_nodes(command, server)
    if server.role:
        _add_vllm_handover(command, server)
    # Alone, it listens on every address by default.
    command.add(f"--host {server.host} --port", server.port, when=server.port)
    return command


def _add_vllm_nodes(command: Command, server: Server) -> None:
    follower = "--headless"
    if server.layout.attention_dp:
        local = server.layout.tp // server.nodes
        command.words += [f"--data-parallel-size-local {local}", f'--data-parallel-address "{_HEAD}"']
        follower += f' --data-parallel-start-rank "$((rank * {local}))"'
    else:
        command.words += [f"--nnodes {server.nodes}", '--node-rank "$rank"', f'--master-addr "{_HEAD}"']
    command.preamble += ["follower=()", f"((rank == 0)) || follower=({follower})"]
    command.environment.append('VLLM_HOST_IP="${nodes[node]}"')
    command.add('"${follower[@]}"')


def _add_vllm_handover(command: Command, server: Server) -> None:
    role = "kv_producer" if server.role == "prefill" else "kv_consumer"
    command.add("--kv-transfer-config", shlex.quote(f'{{"kv_connector":"NixlConnector","kv_role":"{role}"}}'))
    command.environment += [
        f"VLLM_NIXL_SIDE_CHANNEL_HOST={server.host}",
        f"VLLM_NIXL_SIDE_CHANNEL_PORT={SIDE_PORT}",
        *_UCX_OVER_NVLINK * server.hands_over_in_rack,
    ]
    if "recurrent" in server.model.mixer_kinds:
        command.environment.append("VLLM_SSM_CONV_STATE_LAYOUT=DS")


def _sglang(server: Server) -> Command:
    layout = server.layout
    command = Command(["python -m sglang.launch_server", f"--model-path {server.model_word}"])
    command.add("--tp-size", layout.tp)
    command.add("--pp-size", layout.pp, when=layout.pp > 1)
    command.add("--ep-size", layout.ep, when=layout.ep > 1)
    if layout.attention_dp:
        # Each rank also holds its own dense MLPs and output table, as the estimate has it.
        command.words += [f"--attn-dp-size {layout.tp}", "--moe-dense-tp-size 1", "--enable-dp-lm-head"]
    command.add("--dp-size", server.copies, when=server.copies > 1)
    dispatch_flags.for_sglang(command, server)
    speculation_flags.for_sglang(command, server)
    _add_formats(command, server, {"fp8": "fp8_e4m3", "bf16": "bf16"})
    command.add("--disable-multimodal", when=is_multimodal(server.model))
    command.add("--context-length", server.context)
    # SGLang divides both among its data-parallel ranks.
    command.add("--max-running-requests", server.rank_running * layout.schedulers)
    chunk = math.ceil(layout.max_batch_tokens / _SGLANG_PAGE) * _SGLANG_PAGE
    command.add("--chunked-prefill-size", chunk * layout.schedulers)
    command.add("--mem-fraction-static", layout.memory_share or _static_share(server))
    if server.uneven_layers:
        command.environment.append(f"SGLANG_PP_LAYER_PARTITION={server.uneven_layers}")
    if server.nodes > 1:
        command.words += [
            f"--nnodes {server.nodes}",
            '--node-rank "$rank"',
            f'--dist-init-addr "{_HEAD}:5000"',
        ]
    command.environment += _MOONCAKE_OVER_NVLINK * server.hands_over_in_rack
    command.add("--disaggregation-mode", server.role, when=server.role)
    command.add("--disaggregation-bootstrap-port", f'"{SIDE_PORT}"', when=server.role == "prefill")
    _add_address(command, server)
    return command


def _static_share(server: Server) -> float:
    """The weights and cache that were billed. SGLang's own figure sets memory aside on each GPU for the
    tokens of all data-parallel ranks, and can leave none."""
    budget = server.replica.budget
    share = float(((budget.weights_bytes + budget.kv_bytes) / server.replica.pipeline.memory_bytes).min())
    return math.floor(share * 1000) / 1000


def _trtllm(server: Server) -> Command:
    layout = server.layout
    command = Command([f"trtllm-serve {server.model_word}"])
    command.add("--tp_size", layout.tp)
    command.add("--pp_size", layout.pp, when=layout.pp > 1)
    command.add("--ep_size", layout.ep, when=server.model.expert_count)
    command.add("--enable_attention_dp", when=layout.attention_dp)
    command.add("--kv_cache_dtype", "fp8", when=layout.kv_dtype == "fp8")
    command.add("--trust_remote_code", when=runs_remote_code(server.model))
    command.add("--max_seq_len", server.context)
    command.add("--max_batch_size", math.ceil(server.rank_running / layout.pp))
    command.add("--max_num_tokens", layout.max_batch_tokens)
    command.add("--enable_chunked_prefill")
    command.add("--free_gpu_memory_fraction", _memory_share(server))
    dispatch_flags.for_trtllm(command, server)
    command.environment += _UCX_OVER_NVLINK * server.hands_over_in_rack
    settings = speculation_flags.for_trtllm(server)
    if server.uneven_layers:
        settings.append(f"'pp_partition: [{server.uneven_layers}]'")
    if server.role:
        settings.append("'cache_transceiver_config: {backend: DEFAULT}'")
    if server.role == "prefill":
        settings.append("'disable_overlap_scheduler: true'")
    if settings:
        command.write_config(settings)
        command.add("--config", '"$config"')
    _add_address(command, server)
    if server.nodes > 1:
        _add_mpirun(command, server)
    return command


def _add_mpirun(command: Command, server: Server) -> None:
    per_node = server.replica.system.gpus_per_node
    command.preamble += [
        "# mpirun reaches the other nodes through Slurm or SSH.",
        f"hosts=$(printf '%s:{per_node},' \"${{nodes[@]:head:{server.nodes}}}\")",
    ]
    ranks = ["mpirun --allow-run-as-root", '--host "${hosts%,}"', f"-np {server.layout.replica_gpus}"]
    # Its variables must reach every rank.
    command.launcher = [*ranks, "--bind-to none", "env"]
    command.words.insert(0, "trtllm-llmapi-launch")


def _llama_cpp(server: Server) -> Command:
    layout = server.layout
    command = Command([f"llama-server --model {server.model_word}"])
    on_gpus = server.replica.pipeline.layer_counts
    # llama.cpp counts the output layer as one more.
    command.add("--n-gpu-layers", sum(on_gpus) + 1)
    command.add("--n-cpu-moe", layout.cpu_experts, when=layout.cpu_experts)
    command.add("--split-mode", "layer", when=layout.pp > 1)
    command.add("--tensor-split", ",".join(map(str, (*on_gpus[:-1], on_gpus[-1] + 1))), when=layout.pp > 1)
    command.add("--ctx-size", server.running * server.context)
    command.add("--parallel", server.running)
    command.add("--ubatch-size", layout.max_batch_tokens)
    command.add("--batch-size", layout.max_batch_tokens, when=layout.max_batch_tokens > 2048)
    command.add("--cache-type-k q8_0 --cache-type-v q8_0", when=layout.kv_dtype == "fp8")
    speculation_flags.for_llama_cpp(command, server)
    _add_address(command, server)
    return command


def _add_address(command: Command, server: Server) -> None:
    command.add("--host", server.host)
    command.add("--port", server.port, when=server.port)


def _memory_share(server: Server) -> float | None:
    """Always stated, since the engines' defaults change."""
    replica = server.replica
    return (
        SQUEEZED_SHARE
        if replica.budget.squeezed
        else server.layout.memory_share or replica.engine.memory_share
    )


def _add_formats(command: Command, server: Server, kv_names: dict[str, str]) -> None:
    """vLLM and SGLang spell these flags alike."""
    weights, kv = server.layout.weights, server.layout.kv_dtype
    command.add("--quantization", "fp8", when=server.converts and weights == "fp8")
    command.add("--dtype", SIXTEEN_BITS.get(weights), when=server.converts and weights != "fp8")
    # Left to choose, they take fp8 where a quantised checkpoint has scales for it, or attention is sparse.
    may_be_fp8 = weights in ("fp8", "fp4") and not server.converts
    is_stated = kv == "fp8" or (kv == "bf16" and (may_be_fp8 or "sparse_mla" in server.model.mixer_kinds))
    command.add("--kv-cache-dtype", kv_names.get(kv), when=is_stated)
    command.add("--trust-remote-code", when=runs_remote_code(server.model))


COMMANDS: dict[str, Callable[[Server], Command]] = {
    "vllm": _vllm,
    "sglang": _sglang,
    "trtllm": _trtllm,
    "llama.cpp": _llama_cpp,
}
