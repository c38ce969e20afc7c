import ast
import json
import re
import subprocess
from dataclasses import replace

import pytest
from launching import host, needs_shellcheck, started

from gpufabric import load_model, plan_training
from gpufabric.advice.launch.shell import required_variables
from gpufabric.workloads.training.step import WAITS

LLAMA, QWEN = "llama-3.1-8b", "qwen3-30b-a3b"
AWKWARD = "my 'data' $(id) \"x\" & y"
ONE_OF_EACH = {
    "Megatron-LM core_v0.21.0": ("nemotron-3-nano-30b-a3b", 4, {"pp": 2}),
    "Megatron-LM core_v0.10.0": (LLAMA, 2, {"stack": "megatron-2024", "gpus": 12, "global_batch": 96}),
    "Megatron-LM 0bb597b42c": ("gpt3-175b", 16, {"stack": "megatron-2021"}),
    "torchtitan 0.4.0": (QWEN, 2, {"stack": "fsdp", "pp": 2, "cp": 2, "tokens": "1B"}),
    "TRL 1.20.0": ("mixtral-8x7b", 2, {"stack": "deepspeed", "lora_rank": 8}),
    "nanotron 67c5ebb6a9": (LLAMA, 1, {"stack": "nanotron"}),
}


def best(system, model, **options):
    return plan_training(system, model, top=1, **options).candidates[0]


def run(candidate, node=0, text="given"):
    asked = required_variables(candidate.launch).keys() - {"NODE_RANK", "MASTER_ADDR"}
    (process,) = started(candidate.launch, only=[node], **dict.fromkeys(asked, text))
    return process


def launch(system, model, **options):
    return run(best(system, model, **options))


def values(process, expected):
    return {flag: process.value(flag) for flag in expected}


def written(process):
    (text,) = process.files.values()
    return text


def settings(process):
    """The keywords in a torchtitan recipe, as they are written."""
    nodes = ast.walk(ast.parse(written(process)))
    return {node.arg: ast.unparse(node.value) for node in nodes if isinstance(node, ast.keyword)}


@pytest.fixture(scope="module", params=ONE_OF_EACH)
def of_each(request, cluster):
    model, nodes, options = ONE_OF_EACH[request.param]
    return request.param, best(cluster(nodes), model, **options)


@needs_shellcheck
def test_a_script_names_its_release_and_passes_shellcheck(of_each):
    release, candidate = of_each
    assert candidate.launch.startswith(f"# Written for {release}.\n")
    script = f"#!/bin/bash\nset -euo pipefail\n{candidate.launch}\n"
    checked = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_users_text_stays_text(of_each):
    process = run(of_each[1], text=AWKWARD)
    in_yaml = "'" + AWKWARD.replace("'", "''") + "'"
    assert AWKWARD in process.argv or f"checkpoints_path: {in_yaml}\n" in written(process)


def test_a_script_stops_and_says_what_is_missing(of_each):
    with pytest.raises(AssertionError, match="set it to"):
        started(of_each[1].launch)


def test_each_node_states_its_rank_and_the_last_may_be_part_full(cluster):
    candidate = best(cluster(3), LLAMA, gpus=20, global_batch=40)
    flags = "--nnodes", "--node-rank", "--nproc-per-node", "--master-addr"
    assert [list(values(run(candidate, node), flags).values()) for node in range(3)] == [
        ["3", "0", "8", host(0)],
        ["3", "1", "8", host(0)],
        ["3", "2", "4", host(0)],
    ]


def test_extra_flags_go_before_the_layouts_own(cluster):
    script = best(cluster(1), LLAMA).launch
    given = dict.fromkeys(required_variables(script), "given") | {"EXTRA_ARGS": "--seq-length 9\n--note *"}
    (process,) = started(script, **given)
    lengths = [process.argv[n + 1] for n, word in enumerate(process.argv) if word == "--seq-length"]
    assert (lengths, process.value("--note")) == (["9", "4096"], "*")


def test_megatron_gets_every_part_of_the_layout(cluster):
    layout = {"tp": 4, "pp": 4, "cp": 2, "vpp": 5, "zero": 1, "recompute": "full", "precision": "fp8"}
    process = launch(cluster(8), "llama-3.1-70b", **layout, global_batch=1024, tokens=100 * 2**22)
    expected = {
        "--nnodes": "8",
        "--tensor-model-parallel-size": "4",
        "--pipeline-model-parallel-size": "4",
        "--context-parallel-size": "2",
        "--num-layers-per-virtual-pipeline-stage": "4",
        "--recompute-granularity": "full",
        "--fp8-format": "hybrid",
        "--train-iters": "100",
    }
    assert values(process, expected) == expected
    assert {"--sequence-parallel", "--use-distributed-optimizer"} <= set(process.argv)
    assert process.environment == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [
        (LLAMA, 1, {"--num-layers": "32", "--ffn-hidden-size": "14336", "--num-query-groups": "8"}),
        ("deepseek-v3", 32, {"--moe-layer-freq": "([0]*3+[1]*58)", "--kv-lora-rank": "512"}),
        ("gpt-oss-20b", 1, {"--window-size": "127,0", "--window-attn-skip-freq": "([1,0]*12)"}),
        ("qwen3.5-35b-a3b", 2, {"--linear-attention-freq": "([1,1,1,0]*10)", "--num-attention-heads": "16"}),
        ("glm-5.2", 32, {"--dsa-indexer-topk-freq": "4", "--dsa-indexer-skip-topk-offset": "3"}),
    ],
)
def test_megatron_gets_the_models_shape(cluster, model, nodes, expected):
    assert values(launch(cluster(nodes), model), expected) == expected


def test_a_hybrid_has_its_own_script_and_its_stages_in_its_pattern(cluster):
    candidate = best(cluster(8), "nemotron-h-56b", pp=4, vpp=1)
    process = run(candidate)
    pattern = process.value("--hybrid-layer-pattern")
    assert "given/pretrain_hybrid.py" in process.argv
    assert [pattern.count(symbol) for symbol in "M-*"] == [54, 54, 10]
    assert list(map(len, pattern.split("|"))) == [stage.layers for stage in candidate.estimate.stages]


def test_a_hybrid_with_mtp_neither_sets_nor_gains_the_overlap_of_tp(cluster):
    job = cluster(8), "nemotron-3-super-120b-a12b"
    plain, with_mtp = (best(*job, tp=4, pp=1, ep=64, cp=1, mtp_layers=n) for n in (0, 1))
    assert ["--tp-comm-overlap" in run(each).argv for each in (plain, with_mtp)] == [True, False]
    waits_s = [each.estimate.breakdown[WAITS["tensor"]] for each in (plain, with_mtp)]
    assert waits_s[1] > 1.2 * waits_s[0]


@pytest.mark.parametrize(("pp", "vpp"), [(8, 1), (8, 4), (16, 8), (32, 2)])
def test_megatrons_layout_string_holds_the_uneven_stages(cluster, pp, vpp):
    text = launch(cluster(128), "llama-3.1-405b", tp=8, pp=pp, vpp=vpp).value(
        "--pipeline-model-parallel-layout"
    )
    for repeat in (r"\((.*?)\)\*(\d+),", r"(t)\*(\d+)"):
        text = re.sub(repeat, lambda match: match[1] * int(match[2]), text)
    chunks = [chunk.count("t") for chunk in text.split("|")]
    full = 128 // (pp * vpp)
    assert (text[0], text[-1]) == ("E", "L")
    assert chunks == [full - 1, *[full] * (pp * vpp - 2), full - 1]


def test_megatrons_fsdp_builds_on_the_meta_device_and_is_told_of_wide_gradients(cluster):
    process = launch(cluster(16), "llama-3.1-70b", zero=3, reduce_dtype="fp32")
    assert "--init-model-with-meta-device" in process.argv
    assert process.value("--megatron-fsdp-main-grads-dtype") == "fp32"


def test_fp8_experts_on_ada_avoid_delayed_scaling(cluster):
    assert launch(cluster(4, "g6e.48xlarge"), QWEN, precision="fp8").value("--fp8-recipe") == "tensorwise"


def test_older_megatrons_get_only_their_own_flags_and_are_billed_fp32_gradients(cluster):
    of_2024 = best(cluster(32), "llama-3.1-405b", stack="megatron-2024", tp=8, pp=16)
    of_2022 = best(cluster(16), "gpt3-175b", stack="megatron-2021")
    assert (of_2024.layout.reduce_dtype, of_2022.layout.reduce_dtype) == ("fp32", "fp32")
    newer = {"--grad-reduce-in-bf16", "--pipeline-model-parallel-layout", "--padded-vocab-size"}
    assert not newer & {*run(of_2024).argv, *run(of_2022).argv}
    assert run(of_2024).value("--decoder-last-pipeline-num-layers") == "7"
    assert values(run(of_2022), ["--nproc_per_node", "--tokenizer-model"]) == {
        "--nproc_per_node": "8",
        "--tokenizer-model": None,
    }


def test_torchtitan_gets_hybrid_sharding_and_its_batch_in_tokens(cluster):
    layout = {"tp": 2, "pp": 1, "cp": 1, "shard_gpus": 4, "micro_batch": 2, "reduce_dtype": "bf16"}
    expected = {
        "data_parallel_shard_degree": "4",
        "data_parallel_replicate_degree": "4",
        "tensor_parallel_degree": "2",
        "num_tokens_per_microbatch_per_dp_rank": "2 * 4096",
        "num_tokens_per_train_step": "1024 * 4096",
        "mixed_precision_reduce": "'bfloat16'",
    }
    assert settings(launch(cluster(4), LLAMA, stack="fsdp", **layout)).items() >= expected.items()


def test_torchtitan_cuts_its_pipeline_where_the_prediction_does(cluster):
    process = launch(cluster(32), "llama-3.1-405b", stack="fsdp", tp=8, pp=4, vpp=2)
    assert "cuts = [0, 15, 31, 47, 63, 79, 95, 111, 126]" in written(process)
    assert '"405B"' in written(process) and settings(process)["num_pp_microbatches"] != "1"


@pytest.mark.parametrize("zero", [1, 2, 3])
def test_deepspeeds_file_agrees_with_trls_flags(cluster, zero):
    process = launch(cluster(2, "dgx-a100"), LLAMA, stack="deepspeed", zero=zero, micro_batch=1)
    config = json.loads(process.files[process.value("--deepspeed")])
    assert config["zero_optimization"]["stage"] == zero
    assert config["gradient_accumulation_steps"] == int(process.value("--gradient_accumulation_steps")) == 64
    assert values(process, ["--bf16", "--dtype"]) == {"--bf16": "true", "--dtype": "bfloat16"}


def test_adapters_launch_in_trl_and_a_checkpoints_name_stays_text():
    model = replace(load_model(LLAMA), checkpoint="my models/$(date)")
    candidate = best("2x-rtx-4090", model, lora_rank=8, weights="int4")
    expected = {"--model_name_or_path": "my models/$(date)", "--lora_r": "8", "--load_in_4bit": "true"}
    assert values(run(candidate), expected) == expected
    assert not candidate.benchmark


def test_adapters_leave_the_routed_experts_alone(cluster):
    argv = launch(cluster(1), "qwen3.5-35b-a3b", lora_rank=8).argv
    assert {"q_proj", "in_proj_qkv", "shared_expert.up_proj"} <= set(argv)
    assert not {"all-linear", "up_proj"} & set(argv)


@pytest.mark.parametrize(
    ("held", "asked", "billed", "named"),
    [
        ("mxfp4", None, "bf16", "mine"),
        ("fp8", None, "bf16", "mine"),
        ("fp4", None, "bf16", "given"),
        ("int4", None, "int4", "mine"),
        ("fp8", "int4", "int4", "given"),
    ],
)
def test_frozen_weights_are_billed_as_trl_loads_them(cluster, held, asked, billed, named):
    model = replace(load_model(LLAMA), weights=held, checkpoint="mine")
    candidate = best(cluster(1), model, lora_rank=8, weights=asked)
    assert (candidate.layout.weights, run(candidate).value("--model_name_or_path")) == (billed, named)
    assert ("--load_in_4bit" in run(candidate).argv) == bool(asked)


def test_a_checkpoints_own_code_runs_only_by_consent(cluster):
    own_code = replace(load_model(LLAMA), architecture="internlm2")
    assert "TRUST_REMOTE_CODE" in required_variables(best(cluster(1), own_code, lora_rank=8).launch)


def test_nanotrons_file_holds_the_layout_and_the_shape(cluster):
    process = launch(cluster(2), LLAMA, stack="nanotron", zero=1, tp=2, pp=2, micro_batch=1)
    assert "given/run_train.py" in process.argv
    for setting in ("dp: 4, tp: 2, pp: 2", "zero_stage: 1", "per_replica: 256", "intermediate_size: 14336"):
        assert setting in written(process)
