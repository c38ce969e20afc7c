"""The benchmark whose result would check a layout's estimate, and calibrate later ones."""

import shlex

from gpufabric.advice.inference.launch.pools import on_gpus
from gpufabric.advice.inference.launch.server import Server
from gpufabric.advice.launch.shell import Command, indented, written_for
from gpufabric.options import flag
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.refusals import can_serve
from gpufabric.workloads.inference.releases import release_of, runs_remote_code
from gpufabric.workloads.inference.service import deploy

_LIGHT_LOAD = 8
"""A second run, with this many times fewer clients, tells the cost of a step from that of a request."""
_ROUNDS = 10
_IN_THE_RESULT = ("input_len", "output_len", "concurrency", "cached_share")


def benchmark_command(job: InferenceJob, running_requests: int) -> str:
    layout = job.layout
    service = deploy(job.at("analytic"))
    if not can_serve(service, service.layout.request_tokens):
        return ""
    server = Server(service.decode, 1, layout.request_tokens)
    if job.engine.layer_split:
        lines, files, flags = _llama_bench(server).lines(), "bench.json", []
    else:
        clients = running_requests if layout.concurrency == "max" else layout.concurrency
        loads = sorted({max(clients // _LIGHT_LOAD, 1), max(clients, _LIGHT_LOAD)})
        body = indented(_client(server).lines())
        lines, files = [f"for clients in {' '.join(map(str, loads))}; do", *body, "done"], "bench-*.json"
        flags = _job_flags(job)
    words = [f"gpufabric doctor {files}", '--system "$SYSTEM"', '--model "$MODEL"', *flags]
    if job.model.checkpoint:
        words[2] = f"--model {shlex.quote(job.model.checkpoint)}"
    check = [f"# {line}" for line in Command(words).lines()]
    # TensorRT-LLM is measured with vLLM's client.
    release = release_of("vllm" if layout.engine == "trtllm" else layout.engine).release
    judge = "# Then judge it. `gpufabric calibrate` takes the same files and flags."
    return "\n".join([written_for(release), *lines, judge, *check])


def _client(server: Server) -> Command:
    """Each run has its own seed, or the prefix cache would serve the second's prompts."""
    layout = server.layout
    sglang = layout.engine == "sglang"
    command = Command(
        ["python -m sglang.benchmark.server_traffic --backend sglang" if sglang else "vllm bench serve"]
    )
    command.add("--model", server.model_word)
    command.add("--base-url", f'"${{URL:-http://localhost:{server.release.port}}}"')
    command.add("--dataset-name", "random")
    command.add("--random-input-len", layout.input_len)
    command.add("--random-output-len", layout.output_len)
    command.add("--random-range-ratio 1" if sglang else "--ignore-eos")
    command.add("--max-concurrency", '"$clients"')
    command.add("--num-prompts", f"$(({_ROUNDS} * clients))")
    command.add("--seed", '"$clients"')
    command.add("--trust-remote-code", when=not sglang and runs_remote_code(server.model))
    command.add("--output-file" if sglang else "--save-result --result-filename", '"bench-$clients.json"')
    return command


def _llama_bench(server: Server) -> Command:
    """Its output states all of these, so nothing need be repeated to `doctor`."""
    layout = server.layout
    command = Command([f"llama-bench --model {server.model_word}"], on_gpus(server, range(layout.pp)))
    command.add("--n-gpu-layers", sum(server.replica.pipeline.layer_counts) + 1)
    command.add("--n-cpu-moe", layout.cpu_experts, when=layout.cpu_experts)
    command.add("--split-mode", "layer")
    command.add("--ubatch-size", layout.max_batch_tokens)
    command.add("--batch-size", layout.max_batch_tokens, when=layout.max_batch_tokens > 2048)
    command.add("--cache-type-k q8_0 --cache-type-v q8_0", when=layout.kv_dtype == "fp8")
    command.add("--flash-attn", 1)
    command.add("--n-prompt", layout.input_len)
    command.add("--n-gen", layout.output_len)
    command.add("--n-depth", f"0,{layout.input_len}")
    command.add("--output", "json > bench.json")
    return command


def _job_flags(job: InferenceJob) -> list[str]:
    flags = []
    for name, value in job.layout.options().items():
        idle = name in ("pp", "ep") and value == 1
        if (
            name not in _IN_THE_RESULT
            and not idle
            and (value or name in ("expert_overlap", "prefill_attention_dp"))
        ):
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            flags.append(
                flag(name if value else f"no_{name}")
                if isinstance(value, bool)
                else f"{flag(name)} {shlex.quote(text)}"
            )
    return flags
