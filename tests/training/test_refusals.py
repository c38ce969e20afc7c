from dataclasses import replace

import pytest

from gpufabric import cheapest_training, load_model, plan_training, predict_training
from gpufabric.catalog.gpus import all_gpus, find_gpu
from gpufabric.catalog.store import read_table
from gpufabric.workloads.training.programs import find_program
from gpufabric.workloads.training.traits import TRAITS

LLAMA, QWEN, GPT = "llama-3.1-8b", "qwen3-30b-a3b", "gpt3-175b"
OF_2024, OF_2022 = {"stack": "megatron-2024"}, {"stack": "megatron-2021"}
TITAN, NANOTRON, DEEPSPEED = {"stack": "fsdp"}, {"stack": "nanotron"}, {"stack": "deepspeed"}
LORA = {"lora_rank": 8}
OPENING = "There is no launch command for "


def refusals(estimate):
    return [warning for warning in estimate.warnings if warning.startswith(OPENING)]


@pytest.mark.parametrize(
    ("system", "model", "job", "words"),
    [
        ("mi300x", LLAMA, {}, "does not run on the MI300X. Use --stack fsdp or deepspeed."),
        ("dgx-2", LLAMA, TITAN, "too old for it. Use --stack deepspeed."),
        ("dgx-a100", "deepseek-v3.2", {}, "too old for its kernels of sparse attention"),
        ("dgx-h100", LLAMA, TITAN | {"precision": "fp8"}, "not train in fp8. Use --precision bf16 or mxfp8."),
        ("dgx-h100", LLAMA, TITAN | {"precision": "fp16"}, "not train in fp16"),
        ("dgx-h100", QWEN, OF_2024 | {"precision": "fp16"}, "experts in fp16"),
        ("dgx-h100", LLAMA, NANOTRON | {"reduce_dtype": "bf16"}, "only in fp32"),
        ("dgx-h100", LLAMA, TITAN | {"flash_attention": False}, "has only flash attention"),
        ("dgx-h100", GPT, OF_2022 | {"flash_attention": True}, "no flash attention"),
        ("dgx-h100", "deepseek-v4-flash", DEEPSPEED, "no flash attention"),
        ("dgx-h100", "mixtral-8x7b", TITAN, "recipes are written only for"),
        ("dgx-h100", "llama-2-70b", TITAN, "recipes are written only for"),
        ("dgx-h100", "deepseek-v3", TITAN | {"seq_len": 32768}, "at most 16,384 tokens"),
        ("dgx-h100", LLAMA, OF_2022, "grouped-query attention. Use --stack megatron-2026 or"),
        ("dgx-h100", "deepseek-v3", OF_2024, "latent attention"),
        ("dgx-h100", "gemma-4-26b-a4b", {}, "layers of unlike shapes"),
        ("dgx-h100", "llama-4-scout", {"seq_len": 16384}, "chunked attention"),
        ("dgx-h100", QWEN, NANOTRON, "routed experts"),
        ("dgx-h100", GPT, NANOTRON, "only models with gated MLPs"),
        ("dgx-h100", "gpt-oss-20b", LORA | {"weights": "mxfp4"}, "not train over weights in mxfp4"),
        ("dgx-h100", QWEN, LORA | {"weights": "int4"}, "leaves the routed experts in 16 bits"),
        ("dgx-h100", LLAMA, LORA | {"weights": "int8", "zero": 3}, "sharded only in 16 bits"),
        ("dgx-h100", LLAMA, LORA | {"tp": 2}, "no tensor parallelism"),
        ("dgx-h100", LLAMA, DEEPSPEED | {"pp": 2}, "no pipeline parallelism"),
        ("dgx-h100", LLAMA, NANOTRON | {"cp": 2}, "no context parallelism"),
        ("dgx-h100", QWEN, DEEPSPEED | {"ep": 2}, "no expert parallelism"),
        ("dgx-h100", LLAMA, NANOTRON | {"pp": 2, "vpp": 2}, "no interleaving"),
        ("dgx-h100", LLAMA, LORA | {"shard_gpus": 8}, "no hybrid sharding"),
        ("dgx-h100", LLAMA, LORA | {"recompute": "selective"}, "--recompute none or full"),
        ("dgx-h100", LLAMA, LORA | {"stack": "megatron-2026", "cuda_graphs": "full"}, "no --cuda-graphs"),
        ("dgx-h100", LLAMA, NANOTRON | {"zero": 3}, "no ZeRO stage above 1"),
        ("dgx-h100", LLAMA, NANOTRON | {"pp": 8, "global_batch": 12}, "at least pp − 1"),
        ("dgx-h100", LLAMA, TITAN | {"tp": 16}, "tp must divide the model's KV heads"),
        ("dgx-h100", LLAMA, TITAN | {"pp": 8, "global_batch": 14}, "as many micro-batches as stages"),
        ("dgx-h100", LLAMA, TITAN | {"pp": 8, "vpp": 8}, "each chunk of a pipeline needs a layer"),
        ("dgx-h100", LLAMA, TITAN | {"pp": 2, "placement": "tp-cp-pp-dp"}, "only one order"),
        ("dgx-h100", "qwen3-0.6b", TITAN | {"pp": 2}, "tied embeddings"),
        ("dgx-h100", QWEN, TITAN | {"tp": 4, "ep": 2}, "ep must be a multiple of tp"),
        ("dgx-h100", QWEN, TITAN | {"ep": 16, "shard_gpus": 8}, "whole cp and ep groups"),
        ("dgx-b200", QWEN, TITAN | {"ep": 8, "dispatcher": "deepep", "precision": "mxfp8"}, "does not pad"),
        ("dgx-h100", QWEN, TITAN | {"ep": 8, "expert_overlap": True}, "or use --stack megatron-2026."),
        ("dgx-h100", "qwen2.5-7b", {"tp": 7, "gpus": 14}, "KV heads, or be a multiple"),
        ("dgx-h100", "nemotron-h-56b", {"tp": 16}, "groups of the recurrent layers"),
        ("dgx-h100", "deepseek-v4-flash", {"tp": 2}, "neither tp nor"),
        ("dgx-h100", "glm-5.2", {"pp": 4}, "a layer that has an indexer"),
        ("dgx-h100", "gpt-oss-20b", {"cp": 2}, "no sliding window"),
        ("dgx-h100", LLAMA, {"cp": 2, "seq_len": 4098}, "2 × cp must divide"),
        ("dgx-h100", LLAMA, {"tp": 4, "seq_len": 4098, "sequence_parallel": True}, "tp × cp to divide"),
        ("dgx-h100", LLAMA, {"pp": 4, "vpp": 2, "global_batch": 24}, "a multiple of pp micro-batches"),
        ("dgx-h100", LLAMA, {"pp": 2, "zero": 3}, "only without a pipeline"),
        ("dgx-h100", LLAMA, {"zero": 0, "optimizer_dtype": "bf16"}, "only its sharded optimizer"),
        ("dgx-h100", LLAMA, {"cuda_graphs": "full", "recompute": "full"}, "CUDA graphs need"),
        ("dgx-h100", QWEN, {"tp": 2, "sequence_parallel": False}, "need sequence parallelism"),
        ("dgx-h100", QWEN, {"ep": 8, "recompute": "full", "expert_overlap": True}, "expert overlap needs"),
        ("dgx-h100", "nemotron-3-nano-30b-a3b", {"ep": 8, "expert_overlap": True}, "no Mamba layers"),
        ("dgx-h100", QWEN, {"ep": 8, "cuda_graphs": "full"}, "needs HybridEP and MXFP8"),
        ("dgx-h100", QWEN, {"ep": 8, "dispatcher": "deepep", "precision": "fp16"}, "does not carry fp16"),
        ("dgx-h100", QWEN, {"tp": 4, "ep": 2, "dispatcher": "deepep"}, "needs whole experts"),
        ("dgx-h100", "llama-3.1-405b", OF_2024 | {"pp": 8, "vpp": 2}, "pp × vpp to divide"),
        ("dgx-h100", "qwen2.5-7b", OF_2024 | {"pp": 8}, "only the first and last stages"),
        ("dgx-h100", GPT, OF_2022 | {"pp": 5, "gpus": 10}, "pp must divide"),
        ("dgx-h100", GPT, OF_2022 | {"pp": 2, "vpp": 2}, "more than two stages"),
    ],
)
def test_an_estimate_warns_first_of_what_its_program_refuses(cluster, system, model, job, words):
    estimate = predict_training(cluster(2, system), model, **job)
    assert estimate.step_s > 0
    assert estimate.warnings[0].startswith(OPENING) and words in estimate.warnings[0]


def test_tp_must_divide_an_mlp(cluster):
    model = load_model(LLAMA)
    odd = replace(model.layers[0], mlp=replace(model.layers[0].mlp, width=14338))
    model = replace(model, layers=(odd,) * 32)
    assert [len(refusals(predict_training(cluster(1), model, tp=tp))) for tp in (2, 4)] == [0, 1]


@pytest.mark.parametrize(
    ("system", "model", "job"),
    [
        ("mi300x", LLAMA, {}),
        ("dgx-h100", LLAMA, TITAN | {"tp": 16}),
        ("dgx-h100", LLAMA, DEEPSPEED | {"pp": 2}),
        ("dgx-h100", LLAMA, OF_2024 | {"reduce_dtype": "bf16"}),
        ("dgx-h100", QWEN, TITAN | {"expert_overlap": True}),
        ("dgx-h100", QWEN, {"recompute": "full", "expert_overlap": True}),
        ("dgx-h100", QWEN, {"cuda_graphs": "full"}),
    ],
)
def test_a_forced_plan_is_estimated_breaks_nothing_else_and_has_no_commands(cluster, system, model, job):
    candidates = plan_training(cluster(2, system), model, **job).candidates
    assert {(each.launch, each.benchmark, len(refusals(each.estimate))) for each in candidates} == {
        ("", "", 1)
    }


@pytest.mark.parametrize(
    ("model", "nodes", "job"),
    [
        ("qwen3-0.6b", 2, TITAN),
        (QWEN, 2, TITAN),
        (QWEN, 2, TITAN | {"tp": 4}),
        ("gpt-oss-20b", 2, {"seq_len": 32768}),
        ("glm-5.2", 64, {}),
        ("nemotron-3-nano-30b-a3b", 2, {}),
        ("mixtral-8x7b", 4, OF_2024),
        ("llama-3.1-405b", 64, OF_2024),
        (GPT, 16, OF_2022),
        (LLAMA, 2, NANOTRON | {"global_batch": 16}),
        ("llama-3.1-70b", 1, LORA),
    ],
)
def test_a_search_offers_only_what_launches(cluster, model, nodes, job):
    candidates = plan_training(cluster(nodes), model, top=100, **job).candidates
    assert candidates and all(each.launch and not refusals(each.estimate) for each in candidates)


def test_a_plan_counts_the_splits_that_its_program_refuses(cluster):
    reasons = [each.reason for each in plan_training(cluster(2), "qwen3-0.6b", **TITAN).ruled_out]
    assert "in torchtitan 0.4.0, tied embeddings cannot be split into pipeline stages" in reasons


def test_a_plan_says_once_which_other_system_has_no_launch(cli):
    words = cli("plan", "llama-3.1-8b", "--train", "-s", "dgx-b200", "-s", "mi300x").words
    assert words.count(f"mi300x: {OPENING}") == 1


def test_the_cheapest_leaves_out_gpus_that_the_program_does_not_run_on():
    megatron, trl = (cheapest_training("qwen3-0.6b", nodes=1, **job) for job in ({}, DEEPSPEED))
    ranked = [
        {find_gpu(each.accelerator).architecture for each in plan.instances} for plan in (megatron, trl)
    ]
    assert "turing" in ranked[1] - ranked[0]
    assert all(each.launch for each in megatron.candidates)
    assert any("Megatron-LM" in each.reason for each in megatron.ruled_out)


def test_advice_never_leads_to_a_refusal(cluster):
    assert not any("--precision" in note for note in plan_training(cluster(1), LLAMA, **TITAN).notes)
    assert any("mxfp8" in note for note in plan_training(cluster(1, "dgx-b200"), LLAMA, **TITAN).notes)
    assert not any("int4" in note for note in plan_training("2x-rtx-4090", QWEN).notes)
    tight = predict_training(cluster(1), LLAMA, **NANOTRON, tp=8, seq_len=131072)
    assert tight.remedy.startswith("--recompute full")


def test_an_old_stacks_own_default_is_no_refusal(cluster):
    estimate = predict_training(cluster(1), LLAMA, **OF_2024)
    assert (estimate.layout.reduce_dtype, estimate.warnings) == ("bf16", ())


@pytest.mark.parametrize("name", read_table("training_programs"))
def test_a_programs_data_names_real_things(name):
    program = find_program(name)
    architectures = {gpu.architecture for gpu in all_gpus().values()}
    types = {*program.remote_code, *program.attention_kernels, *(each.model_type for each in program.flavors)}
    assert {*program.too_old, *program.too_old_for_sparse_attention} <= architectures
    assert {*(program.builds or ()), *program.needs} <= TRAITS.keys()
    assert types <= read_table("model_types").keys()
