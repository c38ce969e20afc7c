"""A launch command gives each engine the options that the estimate rests on."""

import json
from dataclasses import replace

import pytest
from launching import started

from gpufabric import InputError, load_model, load_system, plan_inference, save_launch

WIDE = {"tp": 16, "attention_dp": True}


def launch(system="dgx-h100", model="llama-3.1-70b", **options):
    return plan_inference(system, model, **{"separate_prefill": False} | options).candidates[0].launch


def words(command):
    return " ".join(command.replace("\\\n", "").split())


def vllm_speculative_config(command):
    (server,) = started(command, DRAFT="my heads/eagle")
    return json.loads(server.value("--speculative-config"))


@pytest.mark.parametrize(
    ("speculation", "config"),
    [
        ("eagle", {"method": "eagle3", "model": "my heads/eagle"}),
        ("ngram", {"method": "ngram", "prompt_lookup_max": 4}),
        (
            replace(load_model("llama-3.1-8b"), checkpoint='it\'s "$HOME"'),
            {"method": "draft_model", "model": 'it\'s "$HOME"'},
        ),
    ],
)
def test_vllm_gets_its_speculation_as_json_through_the_shell(speculation, config):
    command = launch(tp=8, speculation=speculation, draft_tokens=2)
    assert vllm_speculative_config(command) == config | {"num_speculative_tokens": 2}


@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("vllm", """--speculative-config '{"method":"mtp","num_speculative_tokens":2}'"""),
        (
            "sglang",
            "NEXTN --speculative-num-steps 2 --speculative-eagle-topk 1 --speculative-num-draft-tokens 3",
        ),
        ("trtllm", "'speculative_config:' ' decoding_type: MTP' ' max_draft_len: 2'"),
    ],
)
def test_mtp(engine, flags):
    assert flags in words(launch("dgx-h200", "deepseek-v3", engine=engine, speculation="mtp", draft_tokens=2))


def test_sglang_drafts_one_chain_of_ngrams():
    assert "--speculative-ngram-max-bfs-breadth 1 " in launch(tp=8, engine="sglang", speculation="ngram")


def test_llama_cpp_asks_for_a_draft_in_its_own_format():
    command = launch("dgx-h100", weights="q4_k_m", speculation="llama-3.1-8b", objective="latency")
    assert '--spec-type draft-simple --spec-draft-model "${DRAFT:?' in words(command)
    assert "--spec-draft-n-max 3" in command


@pytest.mark.parametrize(
    ("engine", "dispatcher", "overlap", "flags"),
    [
        ("vllm", "deepep", True, "--all2all-backend deepep_high_throughput --enable-dbo"),
        ("vllm", "deepep_low_latency", False, "--all2all-backend deepep_low_latency --enable-eplb"),
        ("sglang", "deepep", True, "deepep --deepep-mode normal --enable-two-batch-overlap"),
        ("sglang", "deepep_low_latency", False, "deepep --deepep-mode auto --kv-cache-dtype"),
        (
            "trtllm",
            "deepep_low_latency",
            None,
            "TRTLLM_FORCE_COMM_METHOD=DEEPEPLOWLATENCY trtllm-llmapi-launch",
        ),
    ],
)
def test_dispatchers(engine, dispatcher, overlap, flags):
    options = WIDE | {"engine": engine, "dispatcher": dispatcher, "expert_overlap": overlap}
    assert flags in words(launch(load_system("dgx-h200", nodes=2), "deepseek-v3", **options))


@pytest.mark.parametrize(
    ("system", "weights", "flags"),
    [
        ("gb200-nvl72", "fp4", "flashinfer_nvlink_one_sided --moe-runner-backend flashinfer_trtllm_routed "),
        ("gb200-nvl72", "mxfp4", None),
        ("dgx-b200", "fp8", "deepep "),
        ("dgx-b200", "fp4", None),
    ],
)
def test_sglang_dispatches_only_where_its_kernels_can_follow(system, weights, flags):
    command = words(
        launch(load_system(system, nodes=4), "deepseek-v3", engine="sglang", weights=weights, **WIDE)
    )
    assert f"--moe-a2a-backend {flags}" in command if flags else "--moe-a2a-backend" not in command
    assert "--kv-cache-dtype bfloat16" not in command


@pytest.mark.parametrize(("model", "is_named"), [("nemotron-3-nano-30b-a3b", True), ("deepseek-v3", False)])
def test_sglang_is_told_which_kernels_follow_deepep_where_its_default_cannot(model, is_named):
    command = words(launch(load_system("dgx-h200", nodes=2), model, engine="sglang", ep=16, **WIDE))
    assert "--moe-a2a-backend deepep" in command
    assert ("--moe-runner-backend deep_gemm" in command) == is_named


def test_sglang_reads_prompts_in_whole_pages_on_each_rank():
    options = WIDE | {"engine": "sglang", "max_batch_tokens": 3000}
    assert f"--chunked-prefill-size {16 * 3072} " in launch("gb200-nvl72", "deepseek-v3", **options)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_request_past_the_context_has_no_launch(engine):
    assert launch(tp=8, engine=engine, input_len=131_072 - 256, output_len=256)
    assert not launch(tp=8, engine=engine, input_len=131_072 - 255, output_len=256)


def test_a_request_past_the_context_is_named_as_the_cause_before_other_warnings(tmp_path):
    model = replace(load_model("llama-3.1-8b"), warnings=("Its config is odd.",))
    best = plan_inference("dgx-h100", model, input_len=140_000).candidates[0]
    assert not best.benchmark
    with pytest.raises(InputError, match="longer than the context"):
        save_launch(best, tmp_path)


def test_each_pool_gets_its_own_mode_of_deepep():
    pools = WIDE | {"separate_prefill": True, "prefill_tp": 16, "prefill_attention_dp": True}
    command = launch(
        load_system("dgx-h200", nodes=4),
        "deepseek-v3",
        engine="sglang",
        dispatcher="deepep_low_latency",
        **pools,
    )
    prefill, _, decode = words(command).partition("# Decode")
    assert "--deepep-mode normal" in prefill
    assert "--deepep-mode low_latency" in decode


def test_a_limit_on_sequences_and_a_prefix_reach_the_engine():
    command = words(launch(tp=8, max_sequences=500, concurrency=4, cached_share=0.5))
    assert "--max-num-seqs 500" in command
    assert "--enable-prefix-caching" in command
