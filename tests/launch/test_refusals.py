"""What an engine would refuse is never offered. Forced, it is estimated with a warning and no launch."""

from dataclasses import replace

import pytest

from gpufabric import (
    build_system,
    cheapest_fleet,
    cheapest_inference,
    load_model,
    load_system,
    plan_inference,
    predict_inference,
    simulate_serving,
)

H100S = load_system("dgx-h100", nodes=4)
WIDE = {"tp": 16, "attention_dp": True}
POOLS = {"prefill_gpus": 16, "gpus": 32}


def on(gpu, count=8):
    return build_system(gpu=gpu, gpus_per_node=count)


REFUSED = [
    ("mi300x", "llama-3.1-70b", {"engine": "trtllm"}, "does not run on the MI300X"),
    ("dgx-1", "llama-3.1-8b", {"engine": "vllm"}, "too old"),
    (on("mi50"), "llama-3.1-8b", {"engine": "vllm"}, "too old"),
    (on("t4"), "gpt-oss-20b", {"engine": "vllm", "tp": 4}, "MXFP4 kernels need Ampere"),
    (on("t4"), "gemma-3-27b", {"engine": "vllm", "tp": 8}, "would run in fp32"),
    ("dgx-a100", "llama-3.1-8b", {"engine": "trtllm", "weights": "fp8"}, "need Ada"),
    ("dgx-h100", "llama-3.1-8b", {"engine": "trtllm", "weights": "fp4"}, "need Blackwell"),
    (load_system("dgx-a100", nodes=2), "deepseek-v3.2", {"tp": 16}, "need Hopper"),
    (load_system("dgx-a100", nodes=2), "deepseek-v3", {"tp": 16, "kv_dtype": "fp8"}, "MLA needs Ada"),
    ("dgx-h200", "deepseek-v4-flash", {"tp": 8, "kv_dtype": "bf16"}, "only in fp8"),
    ("rtx-4090", "qwen3-8b", {"engine": "llama.cpp", "weights": "int4"}, "q4_k_m"),
    ("dgx-h100", "qwen3-0.6b", {"weights": "q8_0", "pp": 8, "max_sequences": 257}, "more than 256"),
    ("dgx-h100", "qwen2.5-7b", {"tp": 7}, "the 4 KV heads"),
    ("dgx-h100", "qwen2.5-7b", {"tp": 7}, "the 18,944 units of an MLP"),
    ("dgx-h100", "qwen2.5-7b", {"tp": 7}, "152,064 rows of the padded vocabulary"),
    (H100S, "deepseek-v3", {"tp": 32, "ep": 32, "attention_dp": False}, "blocks of 128"),
    (H100S, "nemotron-h-56b", {"tp": 16}, "8 groups of a recurrent layer"),
    (H100S, "deepseek-v4-flash", {"tp": 16, "ep": 16, "attention_dp": False}, "8 output groups"),
    ("dgx-h100", "qwen3-30b-a3b", {"tp": 6, "attention_dp": True}, "does not divide the 128 experts"),
    ("dgx-h100", "qwen3-30b-a3b", {"tp": 8, "ep": 2, "attention_dp": False}, "between 1 and tp"),
    (H100S, "deepseek-v3", WIDE | {"pp": 2}, "data-parallel attention in a pipeline"),
    (H100S, "llama-3.1-70b", {"tp": 4, "pp": 3}, "unequal shares of several nodes"),
    (H100S, "llama-3.1-405b", POOLS | {"tp": 8, "pp": 2}, "a pipeline that takes KV caches"),
    (
        H100S,
        "nemotron-h-56b",
        POOLS | {"tp": 8, "pp": 1, "prefill_tp": 4, "prefill_pp": 2},
        "prefill pipeline",
    ),
    (
        H100S,
        "llama-3.1-70b",
        POOLS | {"engine": "sglang", "tp": 4, "pp": 2, "prefill_pp": 4},
        "another length",
    ),
    ("dgx-h100", "gemma-3-27b", {"engine": "sglang", "pp": 2}, "a pipeline for gemma-3-27b"),
    (
        "dgx-h100",
        "mixtral-8x7b",
        {"engine": "sglang", "attention_dp": True, "tp": 8},
        "attention for mixtral",
    ),
    (H100S, "qwen3.5-35b-a3b", WIDE | {"expert_overlap": True}, "expert overlap for"),
    (H100S, "deepseek-v3", WIDE | {"engine": "sglang", "speculation": "ngram"}, "this speculation"),
    (H100S, "gpt-oss-120b", WIDE | {"engine": "sglang", "dispatcher": "deepep"}, "DeepEP for mxfp4"),
    (
        H100S,
        "qwen3-235b-a22b",
        WIDE | {"dispatcher": "deepep_low_latency", "max_batch_tokens": 512, "prefill_gpus": 0},
        "over 511 tokens",
    ),
]


@pytest.mark.parametrize(("system", "model", "options", "cause"), REFUSED)
def test_a_forced_job_is_estimated_with_a_warning_and_no_launch(system, model, options, cause):
    (best, *_) = plan_inference(system, model, **options).candidates
    assert best.estimate.tpot_s > 0
    assert best.estimate.warnings[0].startswith("There is no launch command for")
    assert cause in " ".join(best.estimate.warnings)
    assert (best.launch, best.benchmark) == ("", "")
    assert predict_inference(system, model, **best.layout.options()).warnings == best.estimate.warnings


@pytest.mark.parametrize(
    ("system", "model", "options"),
    [
        (on("t4"), "llama-3.1-8b", {"tp": 2}),
        ("dgx-a100", "gpt-oss-20b", {}),
        ("dgx-a100", "llama-3.1-8b", {"kv_dtype": "fp8"}),
        ("dgx-b200", "llama-3.1-8b", {"engine": "trtllm", "weights": "fp4"}),
        ("dgx-h200", "deepseek-v4-flash", {"tp": 8}),
        (H100S, "llama-3.1-70b", {"tp": 16}),  # each KV head is on two GPUs
        (H100S, "deepseek-v3", {"tp": 16}),
        (H100S, "deepseek-v3", {"tp": 32, "attention_dp": True}),
        ("dgx-h100", "qwen2.5-7b", {"tp": 4, "weights": "fp8"}),
        ("dgx-h100", "qwen3-30b-a3b", {"engine": "sglang", "tp": 8, "ep": 2}),
        (H100S, "llama-3.1-70b", POOLS | {"tp": 8, "prefill_tp": 4, "prefill_pp": 2}),
        (H100S, "llama-3.1-70b", POOLS | {"engine": "sglang", "tp": 4, "pp": 2}),
        (H100S, "qwen3-235b-a22b", WIDE | {"dispatcher": "deepep_low_latency", "max_batch_tokens": 511}),
    ],
)
def test_their_neighbours_are_taken(system, model, options):
    assert predict_inference(system, model, **options).warnings == ()


def test_blocks_of_scales_matter_only_where_the_checkpoint_has_them():
    by_blocks = load_model("deepseek-v3")
    assert by_blocks.scale_block == 128
    assert predict_inference(H100S, replace(by_blocks, scale_block=0), tp=32, ep=32).warnings == ()


def test_pools_whose_widths_do_not_divide_are_refused():
    model = replace(load_model("gpt3-175b"), vocab_size=49152)
    pools = {"gpus": 7, "tp": 4, "prefill_gpus": 3, "prefill_tp": 3}
    assert "neither divides" in predict_inference("dgx-b200", model, **pools).warnings[0]


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("deepseek-v3", {}, "vLLM does not take a tp that cuts the checkpoint's blocks of 128 weights"),
        (
            "nemotron-h-56b",
            {},
            "vLLM does not take a tp that does not divide the 8 groups of a recurrent layer",
        ),
        ("llama-4-scout", {"engine": "sglang"}, "SGLang does not take a pipeline for llama-4-scout"),
    ],
)
def test_the_search_offers_only_what_launches_and_says_what_it_left(model, options, reason):
    plan = plan_inference(H100S, model, top=100, **options)
    assert plan.candidates
    assert all(each.launch for each in plan.candidates)
    assert reason in [each.reason for each in plan.ruled_out]


def test_where_only_refused_layouts_fit_the_plan_says_so():
    plan = plan_inference(H100S, "llama-4-maverick", engine="sglang")
    assert not plan.candidates
    assert "can be launched: SGLang does not take" in plan.notes[0]


def test_an_engine_that_is_not_named_gives_way_on_old_gpus():
    plan = plan_inference("dgx-1", "llama-3.1-8b")
    assert "llama-server" in plan.candidates[0].launch
    assert any("vLLM would refuse the job: the V100" in note for note in plan.notes)


def test_the_catalog_is_searched_only_where_the_engine_runs():
    job = {"provider": "azure", "engine": "trtllm"}
    plan = cheapest_inference("llama-3.1-8b", **job)
    assert all(each.launch for each in plan.candidates)
    assert any("does not run on the MI300X" in each.reason for each in plan.ruled_out)
    fleet = cheapest_fleet("llama-3.1-8b", rate=2, requests=100, **job)
    assert any("MI300X" in each.system and "would refuse" in each.reason for each in fleet.losers)


def test_a_replay_warns_too():
    result = simulate_serving("dgx-1", "llama-3.1-8b", 20, rate=1)
    assert "too old" in result.warnings[0]


def test_the_warning_leads_the_report(cli):
    job = ("qwen2.5-7b", "-s", "dgx-h100", "--tp", 7)
    assert cli("infer", *job).out.splitlines()[2] == "Warning"
    assert "Launch" not in cli("plan", *job).out
