"""Run on every node, a script starts each server once, on its own GPUs and ports, behind one router."""

import math
import random
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
import yaml
from launching import host, needs_shellcheck, started

from gpufabric import load_model, load_system, plan_inference, predict_inference

LLAMA = load_model("llama-3.1-8b")
WIDE = {"tp": 16, "attention_dp": True}


def best(system, nodes, model=LLAMA, **options):
    return plan_inference(load_system(system, nodes=nodes), model, **options).candidates[0]


def run(candidate, **variables):
    return started(
        candidate.launch, math.ceil(candidate.layout.gpus / candidate.system.gpus_per_node), **variables
    )


def drawn(seed):
    draw = random.Random(seed)
    nodes, tp, prefill_tp = draw.choice([1, 3, 4]), draw.choice([1, 2, 4]), draw.choice([1, 2, 4])
    options = {"engine": draw.choice(["vllm", "sglang", "trtllm"]), "gpus": 8 * nodes, "tp": tp, "pp": 1}
    pools = {"prefill_gpus": 4 * draw.randrange(1, 2 * nodes), "prefill_tp": prefill_tp, "prefill_pp": 1}
    options |= pools if draw.random() < 0.7 else {"separate_prefill": False}
    if draw.random() < 0.3:
        options["devices"] = draw.sample(range(8), 8)
    return best("dgx-h100", nodes, "qwen3-30b-a3b", **options)


@pytest.mark.parametrize("seed", range(16))
def test_each_gpu_has_one_server_and_the_router_knows_them_all(seed):
    candidate = drawn(seed)
    layout, processes = candidate.layout, run(candidate)
    servers = [each for each in processes if "CUDA_VISIBLE_DEVICES" in each.environment]
    (router,) = (each for each in processes if each not in servers)
    taken = [
        (each.node, gpu) for each in servers for gpu in each.environment["CUDA_VISIBLE_DEVICES"].split(",")
    ]
    assert sorted(taken) == [(gpu // 8, str(gpu % 8)) for gpu in range(layout.gpus)]
    assert len(servers) == layout.replicas + layout.prefill_replicas
    if router.files:
        pools = yaml.safe_load(*router.files.values())
        routed = pools["context_servers"]["urls"] + pools["generation_servers"]["urls"]
    else:
        routed = [word.removeprefix("http://") for word in router.argv if "//" in word]
    assert sorted(routed) == sorted(f"{each.value('--host')}:{each.value('--port')}" for each in servers)
    assert len(set(routed)) == len(routed)
    assert router.node == 0
    if layout.gpus > 8:
        assert all(each.value("--host") == host(each.node) for each in servers)


def test_ranks_take_the_gpus_in_the_order_given():
    candidate = best("dgx-h100", 1, tp=4, prefill_gpus=4, prefill_tp=2, devices=[7, 5, 3, 1, 6, 4, 2, 0])
    visible = [each.environment.get("CUDA_VISIBLE_DEVICES") for each in run(candidate)]
    assert visible == ["6,4", "2,0", "7,5,3,1", None]


def test_vllm_pools_know_their_roles_and_their_own_addresses():
    *servers, router = sorted(
        run(best("dgx-h100", 2, "qwen3.5-35b-a3b", tp=8, prefill_gpus=8, prefill_tp=8)),
        key=lambda each: each.argv[0],
    )
    roles = {each.node: yaml.safe_load(each.value("--kv-transfer-config"))["kv_role"] for each in servers}
    assert roles == {0: "kv_consumer", 1: "kv_producer"}
    assert router.value("--prefill") == f"http://{host(1)}:8100"
    for each in servers:
        assert each.environment["VLLM_NIXL_SIDE_CHANNEL_HOST"] == host(each.node)
        assert each.environment["VLLM_SSM_CONV_STATE_LAYOUT"] == "DS"
        assert "--language-model-only" in each.argv


def test_sglangs_router_has_each_bootstrap_port_and_no_ports_collide():
    options = {"engine": "sglang", "tp": 2, "attention_dp": True, "prefill_gpus": 4, "prefill_tp": 2}
    *servers, router = run(best("dgx-h100", 1, "qwen3-30b-a3b", **options))
    told = [router.argv[at + 1 : at + 3] for at, word in enumerate(router.argv) if word == "--prefill"]
    bootstraps = [
        (each.value("--port"), each.value("--disaggregation-bootstrap-port")) for each in servers[:2]
    ]
    assert told == [[f"http://127.0.0.1:{port}", bootstrap] for port, bootstrap in bootstraps]
    ports = Counter(
        int(each.value("--port")) + above for each in servers for above in (0, 1, *range(233, 240))
    )
    assert max(ports.values()) == 1


def test_replicas_of_several_nodes_each_have_their_own_head():
    candidate = best("dgx-h100", 4, "llama-3.1-405b", tp=8, pp=2, separate_prefill=False)
    servers = [each for each in run(candidate) if each.argv[0] == "vllm"]
    places = [
        (each.value("--master-addr"), each.value("--node-rank"), "--headless" in each.argv)
        for each in servers
    ]
    assert places == [
        (host(0), "0", False),
        (host(0), "1", True),
        (host(2), "0", False),
        (host(2), "1", True),
    ]


def test_data_parallel_ranks_count_on_across_the_nodes():
    servers = run(best("dgx-h100", 4, "deepseek-v3", tp=32, attention_dp=True))
    assert [each.value("--data-parallel-start-rank") for each in servers] == [None, "8", "16", "24"]
    assert {each.value("--data-parallel-address") for each in servers} == {host(0)}


def test_mpi_starts_a_replica_from_its_first_node_and_the_others_wait():
    processes = run(best("dgx-h100", 4, "llama-3.1-405b", engine="trtllm", tp=16, separate_prefill=False))
    started_by = {each.node: each.value("--host") for each in processes if each.argv[0] == "mpirun"}
    assert started_by == {0: f"{host(0)}:8,{host(1)}:8", 2: f"{host(2)}:8,{host(3)}:8"}
    assert {each.node for each in processes if each.argv[0] == "sleep"} == {0, 1, 2, 3}


def test_deepeps_low_latency_mode_gets_steps_that_its_buffers_hold():
    pools = WIDE | {"prefill_gpus": 16, "prefill_tp": 16}
    servers = [each for each in run(best("dgx-h200", 4, "deepseek-v3", **pools)) if each.argv[0] == "vllm"]
    steps = {each.value("--all2all-backend"): int(each.value("--max-num-batched-tokens")) for each in servers}
    assert steps["deepep_low_latency"] == 256 < steps["deepep_high_throughput"]
    (mixed, _) = run(
        best(
            "dgx-h200",
            2,
            "deepseek-v3",
            **WIDE,
            engine="sglang",
            speculation="mtp",
            dispatcher="deepep_low_latency",
        )
    )
    assert mixed.environment["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] == "256"
    assert int(mixed.value("--max-running-requests")) == 16 * 256 // 4


@pytest.mark.parametrize(
    ("engine", "variables"),
    [
        ("vllm", {"UCX_CUDA_IPC_ENABLE_MNNVL", "VLLM_DEEPEP_LOW_LATENCY_USE_MNNVL"}),
        ("sglang", {"MC_FORCE_MNNVL"}),
        ("trtllm", {"UCX_CUDA_IPC_ENABLE_MNNVL"}),
    ],
)
def test_a_rack_is_told_to_use_its_nvlink_between_nodes(engine, variables):
    job = WIDE | {"engine": engine, "prefill_gpus": 16, "prefill_tp": 16, "dispatcher": "deepep_low_latency"}
    assert all(name in best("gb200-4x", 8, "deepseek-v3", **job).launch for name in variables)
    assert "MNNVL" not in best("dgx-b200", 4, "deepseek-v3", **job).launch


def test_those_buffers_are_billed():
    system, job = load_system("dgx-h200", nodes=2), WIDE | {"max_batch_tokens": 256}
    with_buffers, without = (
        predict_inference(system, "deepseek-v3", dispatcher=name, **job).memory.runtime_bytes
        for name in ("deepep_low_latency", "deepep")
    )
    assert with_buffers - without == pytest.approx(3.8e9, rel=0.02)


def test_without_deepep_or_nvlink_every_gpu_gathers_every_token():
    def backend(system, nodes):
        return run(best(system, nodes, "deepseek-v3", **WIDE, separate_prefill=False))[0].value(
            "--all2all-backend"
        )

    assert backend("dgx-a100", 2) == "allgather_reducescatter"
    assert backend("gb200-4x", 4) == "flashinfer_nvlink_one_sided"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_share_of_memory_is_the_one_that_was_billed(engine):
    candidate = best("dgx-h200", 2, "deepseek-v3", **WIDE, engine=engine)
    server, memory = run(candidate)[0], candidate.estimate.memory
    share = float(server.value("--gpu-memory-utilization") or server.value("--mem-fraction-static"))
    billed = memory.usable_bytes - memory.runtime_bytes * (engine == "sglang")
    assert share == pytest.approx(billed / memory.gpu_bytes, abs=0.001)


def test_only_a_checkpoint_that_needs_it_may_run_its_own_code():
    assert "--trust-remote-code" in run(best("dgx-b200", 1, "kimi-k2"))[0].argv
    assert "trust" not in best("dgx-b200", 1, "deepseek-v3").launch


@pytest.mark.parametrize(
    ("engine", "release"),
    [
        ("vllm", "vLLM 0.35"),
        ("sglang", "SGLang 1.0"),
        ("trtllm", "TensorRT-LLM 1.3"),
        ("llama.cpp", "llama.cpp b9222"),
    ],
)
def test_a_launch_names_its_release(engine, release):
    assert best("dgx-h100", 1, engine=engine, gpus=1).launch.startswith(f"# Written for {release}.\n")


def test_a_script_is_no_longer_for_more_nodes():
    small, large = (best("dgx-h100", nodes, tp=2, pp=1, separate_prefill=False).launch for nodes in (2, 1000))
    assert small.count("\n") == large.count("\n")


@needs_shellcheck
@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_a_users_names_stay_text(engine):
    name = 'my models/it\'s $(id) `id` "x"\n; EOF'
    draft = replace(load_model("llama-3.1-8b"), checkpoint=name)
    model = replace(load_model("llama-3.1-70b"), checkpoint=name)
    candidate = best("dgx-h100", 2, model, engine=engine, tp=4, prefill_gpus=4, speculation=draft)
    server = run(candidate)[0]
    assert name in server.argv
    if engine == "trtllm":
        assert yaml.safe_load(*server.files.values())["speculative_config"]["speculative_model"] == name
    # ShellCheck takes a quoted $ for a mistake.
    check = ["shellcheck", "--shell=bash", "--exclude=SC2016", "-"]
    assert subprocess.run(check, input=candidate.launch, text=True).returncode == 0
