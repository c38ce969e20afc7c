"""MoE recipes, MTP, fine-tuning and memory savers: in an estimate, a plan and a launch command."""

import shlex
from dataclasses import replace

import pytest
from pytest import approx

from gpufabric import InputError, load_model, plan_training, predict_collective, predict_training
from gpufabric.advice.training.search import search, search_for_best
from gpufabric.options import checked
from gpufabric.workloads.training.job import make_job
from gpufabric.workloads.training.options import TrainingOptions

DEEPSEEK, QWEN, DENSE = "deepseek-v3", "qwen3-235b-a22b", "llama-3.1-8b"
ZOO = {"tp": 2, "pp": 8, "ep": 32, "vpp": 4, "global_batch": 2048, "recompute": "selective"}


@pytest.fixture(scope="module")
def on_h100s(cluster):
    return plan_training(cluster(32), DEEPSEEK, tokens="1T")


@pytest.fixture(scope="module")
def on_racks(cluster):
    return plan_training(cluster(64, "gb200-nvl72"), DEEPSEEK, precision="mxfp8")


def words_of(candidate):
    return " ".join(shlex.split(candidate.launch.replace("\\\n", " "), comments=True))


def test_each_step_of_megatrons_published_qwen3_ladder(cluster):
    """yanring/Megatron-MoE-ModelZoo, on 256 H100s: DeepEP, then overlap, then a graph of the router."""
    recipe = {"dispatcher": "deepep"}
    steps_s = []
    for more in ({}, {"expert_overlap": True}, {"cuda_graphs": "partial"}):
        recipe |= more
        steps_s.append(predict_training(cluster(32), QWEN, **ZOO, **recipe).step_s)
    assert steps_s == approx([19.7, 17.6, 15.2], rel=0.15)
    assert steps_s == sorted(set(steps_s), reverse=True)


def test_deepep_is_the_collective_with_the_models_own_limit_on_nodes(cluster):
    step = predict_training(cluster(16), DEEPSEEK, pp=2, ep=64, dispatcher="deepep")
    sent = next(each for each in step.traffic if each.op == "dispatch")
    alone = predict_collective(
        cluster(16), "dispatch", 2 * 4096 * 7168, group_size=64, dispatcher="deepep", top_nodes=4
    )
    assert sent.exposed_s == approx(sent.count * alone.time_s)


def test_overlap_hides_nothing_while_the_pipeline_fills_and_takes_memory(cluster):
    def both(batch):
        job = ZOO | {"global_batch": batch}
        return [predict_training(cluster(32), QWEN, **job, expert_overlap=on) for on in (False, True)]

    off, on = both(16 * 8)
    assert on.step_s == off.step_s
    off, on = both(2048)
    assert on.breakdown["expert parallel"] < 0.7 * off.breakdown["expert parallel"]
    assert on.memory["activations"] == approx(off.memory["activations"] * 40 / 39, rel=0.005)


def test_graphs_lift_the_hosts_limit(cluster):
    job = {"ep": 8, "seq_len": 512, "dispatcher": "hybridep"}
    none, partial, full = (
        predict_training(cluster(1, "dgx-b200"), "qwen3-30b-a3b", **job, cuda_graphs=graphs)
        for graphs in ("none", "partial", "full")
    )
    assert none.limit.kind == "launch" and "kernel launches" not in full.breakdown
    assert none.step_s > 1.5 * partial.step_s > 1.5 * full.step_s


def test_real_routing_costs_what_it_did_at_16k_tokens_and_nothing_on_one_gpu(cluster):
    """The same source: 11.4 s balanced and 14.2 s with real routing."""
    job = ZOO | {"tp": 4, "ep": 8, "global_batch": 256, "seq_len": 16384, "dispatcher": "deepep"}
    balanced, real = (predict_training(cluster(32), QWEN, **job, real_routing=on) for on in (False, True))
    assert real.step_s / balanced.step_s == approx(14.2 / 11.4, rel=0.06)
    unsplit = [predict_training(cluster(1), "mixtral-8x7b", real_routing=on).step_s for on in (False, True)]
    assert unsplit[0] == unsplit[1]


def test_an_mtp_layer_is_one_more_layer_and_one_more_set_of_logits(cluster):
    model = replace(load_model(DENSE), draft_layers=1)
    without, default = (predict_training(cluster(1), model, mtp_layers=n) for n in (0, None))
    for part, factor in (("matrix products", 33 / 32), ("logits and loss", 2)):
        assert default.breakdown[part] == approx(without.breakdown[part] * factor, rel=0.005)
    assert default.memory["logits"] == 2 * without.memory["logits"]
    assert any("--mtp-layers" in words for words in default.assumptions)
    assert predict_training(cluster(1), model, lora_rank=8).layout.mtp_layers == 0


def test_mxfp8_is_fp8_with_its_scales(cluster):
    fp8, mxfp8 = (
        predict_training(cluster(1, "dgx-b200"), DENSE, precision=name) for name in ("fp8", "mxfp8")
    )
    assert mxfp8.step_s == approx(fp8.step_s, rel=0.005) and mxfp8.mfu == approx(fp8.mfu, rel=0.005)
    assert 1 < mxfp8.memory["activations"] / fp8.memory["activations"] < 33 / 32


def test_torchtitan_reduces_in_fp32(cluster):
    def reduced_bytes(**job):
        traffic = predict_training(cluster(1), DENSE, stack="fsdp", global_batch=8, **job).traffic
        return sum(each.size_bytes * each.count for each in traffic if each.op == "reduce_scatter")

    assert reduced_bytes() == 2 * reduced_bytes(reduce_dtype="bf16") == approx(4 * 8.03e9, rel=0.001)


def test_qlora_pays_the_same_for_unpacking_however_long_the_sequence(cluster):
    def extra_s(seq_len):
        job = {"gpus": 1, "lora_rank": 16, "global_batch": 8, "seq_len": seq_len, "recompute": "full"}
        plain, packed = (
            predict_training(cluster(1), "llama-3.1-70b", weights=w, **job) for w in ("bf16", "int4")
        )
        return packed.step_s - plain.step_s

    assert extra_s(2048) == approx(extra_s(8192), rel=0.02) and extra_s(2048) > 1


def test_savers_are_assumed_only_where_needed_and_left_open_and_never_silently(cluster):
    job = {"stack": "fsdp", "recompute": "full", "seq_len": 2048, "global_batch": 16}
    lean = predict_training(cluster(2), "llama-3.1-70b", **job)
    assert lean.fits and "--optimizer-dtype bf16" in lean.warnings[0]
    held = predict_training(cluster(2), "llama-3.1-70b", **job, optimizer_dtype="fp32")
    assert not held.fits and not held.warnings
    assert lean.memory["optimizer"] == approx(held.memory["optimizer"] * 8 / 12)
    roomy = predict_training(cluster(4), "llama-3.1-70b", **job | {"global_batch": 32})
    assert roomy.fits and (roomy.layout.optimizer_dtype, roomy.warnings) == ("fp32", ())


def test_selective_recomputation_takes_in_the_moe_block_where_it_must(cluster):
    job = ZOO | {"tp": 4, "ep": 8, "global_batch": 256, "seq_len": 16384}
    step = predict_training(cluster(32), QWEN, **job)
    assert step.fits and step.layout.recompute == "moe" and "--recompute moe" in step.warnings[0]
    assert next(each for each in step.traffic if each.op == "dispatch").count == 3 * 12 * 32


def test_a_plan_turns_to_savers_last_and_launches_them(cluster):
    best = plan_training(cluster(1), "qwen3-32b", gpus=6).candidates[0]
    assert "--exp-avg-dtype bf16" in words_of(best) and best.estimate.warnings
    assert not plan_training(cluster(1), "qwen3-32b", gpus=6, optimizer_dtype="fp32").candidates


def test_the_plan_shows_what_deepep_and_overlap_gain_and_a_fresh_search_agrees(cluster, on_h100s):
    gains = {each.name: each for each in on_h100s.recipe_gains}
    assert gains["deepep"].speedup > 1.1 and gains["expert_overlap"].speedup > 1.05
    for gain in gains.values():
        assert predict_training(cluster(32), DEEPSEEK, **gain.layout.options()).step_s == approx(gain.step_s)
    plain = {"dispatcher": "all_to_all", "expert_overlap": False, "cuda_graphs": "none"}
    fresh = plan_training(cluster(32), DEEPSEEK, **plain)
    assert gains["all_to_all"].best_step_s == approx(fresh.candidates[0].estimate.step_s, rel=0.02)
    assert fresh.recipe_gains == () and on_h100s.domain_gain is None


def test_the_plan_shows_what_the_racks_domain_gains_and_a_fresh_search_agrees(cluster, on_racks):
    gain = on_racks.domain_gain
    assert gain.domain_gpus == 64 and gain.speedup > 1.05
    cut = replace(cluster(64, "gb200-nvl72"), domain_gpus=8)
    fresh = plan_training(cut, DEEPSEEK, precision="mxfp8").candidates[0].estimate
    assert gain.step_without_s == approx(fresh.step_s, rel=0.03)


def test_the_launch_command_sets_the_recipe(on_h100s, on_racks):
    paired = next(each for each in on_h100s.candidates if each.layout.expert_overlap)
    steps = round(paired.estimate.run.checkpoint_interval_s / paired.estimate.step_s)
    for flags in (
        "flex --moe-flex-dispatcher-backend deepep",
        "--overlap-moe-expert-parallel-comm",
        "--mtp-num-layers 1",
        f"--save-interval {steps} --async-save",
    ):
        assert flags in words_of(paired)
    assert "CUDA_DEVICE_MAX_CONNECTIONS=1 " not in words_of(paired) and "mL " in words_of(paired)
    for flags in ("backend hybridep", "--cuda-graph-impl full_iteration", "--fp8-recipe mxfp8"):
        assert flags in words_of(on_racks.candidates[0])


def test_a_plan_keeps_to_what_megatron_takes_together(on_h100s, on_racks):
    for x in (each.layout for plan in (on_h100s, on_racks) for each in plan.candidates):
        assert not x.expert_overlap or (x.recompute in ("none", "selective") and (x.pp == 1 or x.vpp > 1))
        assert x.cuda_graphs != "full" or (x.dispatcher, x.precision) == ("hybridep", "mxfp8")


@pytest.mark.parametrize(
    ("keys", "job", "offered"),
    [
        ({"network": "tcp"}, {"ep": 16}, {"all_to_all"}),
        ({}, {"stack": "megatron-2024"}, {"all_to_all"}),
        ({}, {"stack": "fsdp", "ep": 16}, {"deepep"}),
    ],
)
def test_a_plan_picks_only_what_the_stack_and_the_network_have(cluster, keys, job, offered):
    plan = plan_training(cluster(4, **keys), "qwen3-30b-a3b", **job)
    assert {each.layout.dispatcher for each in plan.candidates} == offered


@pytest.mark.parametrize(
    ("function", "keys", "model", "job", "words"),
    [
        (
            predict_training,
            {"network": "tcp"},
            QWEN,
            {"ep": 16, "dispatcher": "deepep"},
            "dispatcher all_to_all",
        ),
        (
            plan_training,
            {"network": "tcp"},
            QWEN,
            {"ep": 16, "dispatcher": "deepep"},
            "dispatcher all_to_all",
        ),
        (predict_training, {}, QWEN, {"ep": 8, "dispatcher": "deepep_low_latency"}, "no backward pass"),
        (plan_training, {}, QWEN, {"dispatcher": "deepep_low_latency"}, "no backward pass"),
        (predict_training, {}, DENSE, {"expert_overlap": True}, "--ep above 1"),
        (plan_training, {}, DENSE, {"dispatcher": "deepep"}, "without expert parallelism"),
        (predict_training, {}, DENSE, {"recompute": "moe"}, "needs an MoE block"),
        (predict_training, {}, DENSE, {"precision": "mxfp8"}, "Blackwell.*--precision fp8"),
    ],
)
def test_an_impossible_recipe_is_refused_with_its_cause(cluster, function, keys, model, job, words):
    with pytest.raises(InputError, match=words):
        function(cluster(2, **keys), model, **job)


def test_an_estimate_warns_of_what_its_stack_lacks(cluster):
    step = predict_training(cluster(1), DENSE, stack="deepspeed", cuda_graphs="full")
    assert "has no --cuda-graphs" in step.warnings[0] and step.band is None


@pytest.mark.parametrize(
    ("name", "nodes", "model", "keys"),
    [
        ("dgx-h100", 8, "llama-3.1-70b", {}),
        ("dgx-a100", 4, DENSE, {"network": "tcp"}),
        ("pcie-server", 2, DENSE, {}),
        ("dgx-h100", 4, "qwen3-30b-a3b", {}),
    ],
)
def test_branch_and_bound_finds_the_exhaustive_searchs_best(cluster, name, nodes, model, keys):
    job = make_job(
        cluster(nodes, name, **keys), load_model(model), checked(TrainingOptions, {}), searched=True
    )
    (best,) = search_for_best(job, {}).finalists
    assert best.step_s == approx(search(job, {}).finalists[0].step_s, rel=0.02)
    (late,) = search_for_best(job, {}, longest_step_s=best.step_s / 100).finalists
    assert best.step_s / 100 < late.step_s <= best.step_s * 1.02
