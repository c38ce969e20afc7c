"""Starts real llama.cpp servers from `--launch-dir` scripts, on the CPU, and sends them requests.

    python checks/launch/live_servers.py MODEL.gguf

`llama-server`, `llama-bench` and `vllm-router` must be on the path. Loopback addresses stand for the nodes.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

import gpufabric

FRONT = "http://127.0.0.1:8080"
JOB = {"input_len": 100, "output_len": 20, "pp": 1}
PATIENCE_S = 180


@contextmanager
def node(script, number, nodes):
    addresses = " ".join(f"127.0.0.{1 + each}" for each in range(nodes))
    variables = {
        "NODES": addresses,
        "NODE_RANK": str(number),
        "LISTEN": "127.0.0.1",
        "LLAMA_ARG_THREADS": "1",
    }
    with script.with_name(f"{number}.log").open("w") as log:
        process = subprocess.Popen(
            [script], env=os.environ | variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ask(url):
    request = {"model": "small", "prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
    return httpx.post(f"{url}/v1/completions", json=request, timeout=60).raise_for_status().json()


def wait_for_answer(processes):
    for _ in range(PATIENCE_S):
        assert all(each.poll() is None for each in processes), "a node's script has stopped"
        try:
            return ask(FRONT)
        except httpx.HTTPError:
            time.sleep(1)
    raise AssertionError(f"no answer in {PATIENCE_S} s")


def check(title, system, model, servers, folder):
    """`servers` are the addresses at which the plan's replicas should listen."""
    candidate = gpufabric.plan_inference(system, model, concurrency=2 * len(servers), **JOB).candidates[0]
    script, *_ = gpufabric.save_launch(candidate, folder)
    with ExitStack() as stack:
        count = candidate.system.node_count
        answer = wait_for_answer([stack.enter_context(node(script, each, count)) for each in range(count)])
        assert "Paris" in answer["choices"][0]["text"], answer
        for _ in servers:
            ask(FRONT)
        for url in servers:
            slots = httpx.get(f"{url}/slots").json()
            assert len(slots) == 2, slots
            assert all(slot["n_ctx"] >= candidate.layout.request_tokens for slot in slots)
            assert any("id_task" in slot for slot in slots), f"{url} was sent no request"
    print(f"{title}: answered {answer['choices'][0]['text']!r}")
    return candidate


def main(model):
    def cards(per_node, nodes):
        return gpufabric.build_system(gpu="rtx-4090", gpus_per_node=per_node, nodes=nodes)

    with tempfile.TemporaryDirectory() as folder:
        alone = check("one server", cards(1, 1), model, [FRONT], Path(folder))
        subprocess.run(["bash", "-e", "-c", alone.benchmark], cwd=folder, check=True, capture_output=True)
        found = gpufabric.diagnose(alone.system, Path(folder, "bench.json"), job={"model": model})
        assert len(found.benchmarks) == 4, found.benchmarks
        print(f"its benchmark ran, and doctor says: {found.verdict}")
        servers = [f"http://127.0.0.{host}:{port}" for host in (1, 2) for port in (8100, 8120)]
        check("two nodes of two servers, behind a router", cards(2, 2), model, servers, Path(folder))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
