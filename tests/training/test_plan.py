"""The search, and what it says when nothing works."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from gpufabric import InputError, load_model, plan_training, predict_training
from gpufabric.advice.training.search import search
from gpufabric.workloads.training.estimate import estimate_step
from gpufabric.workloads.training.job import make_job
from gpufabric.workloads.training.options import TrainingOptions

FRONTIER = {"global_batch": 2048, "seq_len": 8192}


def test_405b_keeps_tp_inside_a_box_and_a_rack_frees_it(cluster):
    boxes, racks = cluster(128), cluster(256, "gb200-nvl72")
    assert all(each.layout.tp <= 8 for each in plan_training(boxes, "llama-3.1-405b", **FRONTIER).candidates)

    assert any(each.layout.tp > 8 for each in plan_training(racks, "llama-3.1-405b", **FRONTIER).candidates)

    def cost_of_tp_16(system):
        inside, beyond = (plan_training(system, "llama-3.1-405b", tp=tp, top=1, **FRONTIER) for tp in (8, 16))
        return beyond.candidates[0].estimate.step_s / inside.candidates[0].estimate.step_s - 1

    assert cost_of_tp_16(racks) < 0.12
    assert cost_of_tp_16(boxes) > 2 * cost_of_tp_16(racks)


def test_a_rack_takes_ep_past_eight_and_boxes_do_not(cluster):
    def best_ep(system):
        return plan_training(system, "qwen3-235b-a22b", top=1).candidates[0].layout.ep

    assert best_ep(cluster(64, "gb200-nvl72")) > 8 >= best_ep(cluster(32, "dgx-b200"))


@settings(max_examples=20)
@given(
    model=st.sampled_from(["llama-3.1-8b", "qwen3-30b-a3b", "nemotron-3-nano-30b-a3b"]),
    stack=st.sampled_from(
        ["megatron-2026", "megatron-2024", "megatron-2021", "fsdp", "deepspeed", "nanotron"]
    ),
    nodes=st.sampled_from([2, 3]),
)
def test_candidates_are_ranked_distinct_and_equal_to_their_predictions(cluster, model, stack, nodes):
    candidates = plan_training(cluster(nodes), model, stack=stack, top=3).candidates
    for each in candidates:
        alone = predict_training(each.system, model, **each.layout.options())
        assert alone.fits
        assert (alone.step_s, alone.memory, alone.layout) == (
            each.estimate.step_s,
            each.estimate.memory,
            each.layout,
        )
    steps_s = [each.estimate.step_s for each in candidates]
    assert steps_s == sorted(steps_s)
    assert len({(c.layout.tp, c.layout.pp, c.layout.ep, c.layout.zero) for c in candidates}) == len(
        candidates
    )


def test_the_search_times_a_layout_as_its_estimate_does(cluster):
    job = make_job(cluster(4), load_model("mixtral-8x7b"), TrainingOptions(), searched=True)
    finalists = search(job, {}).finalists
    assert len(finalists) > 10
    assert [each.step_s for each in finalists] == approx(
        [estimate_step(job, f.layout).step_s for f in finalists]
    )


def test_no_layout_tried_one_by_one_clearly_beats_the_plan(cluster):
    job = {"global_batch": 64, "seq_len": 2048}
    best = plan_training(cluster(2), "qwen3-32b", **job).candidates[0].estimate
    tried = [
        predict_training(cluster(2), "qwen3-32b", tp=tp, pp=pp, micro_batch=size, recompute=recompute, **job)
        for tp, pp, size, recompute in itertools.product((1, 2, 4), (1, 2, 4), (1, 2, 4), ("none", "full"))
    ]
    roomy = [each.step_s for each in tried if each.memory_bytes < 0.95 * each.memory_limit_bytes]
    assert best.step_s <= 1.01 * min(roomy)


def test_given_options_are_held(cluster):
    plan = plan_training(cluster(2), "llama-3.1-8b", dp=4, recompute="FULL", vpp=2)
    assert {(c.layout.dp, c.layout.recompute, c.layout.vpp, c.layout.gpus) for c in plan.candidates} == {
        (4, "full", 2, 16)
    }
    assert all(each.layout.pp > 1 for each in plan.candidates)


def test_systems_rank_together_by_speed_or_by_cost(cluster):
    systems = [cluster(1, "dgx-a100", usd_per_hour=5), cluster(1, usd_per_hour=50), "2x-rtx-4090"]
    fastest = plan_training(systems, "llama-3.1-8b", top=1)
    assert [each.system.name for each in fastest.candidates] == ["dgx-h100", "dgx-a100"]
    assert [(each.system, each.lacks_price) for each in fastest.comparison.left_out] == [
        ("2x-rtx-4090", False)
    ]
    assert re.search(r"gives 2\.[5-9]\d× the throughput of dgx-a100", fastest.comparison.margin)
    assert any(re.search(r"fp8 the same layout would run 1\.[3-5]", note) for note in fastest.notes)
    cheapest = plan_training(systems, "llama-3.1-8b", objective="cost")
    assert cheapest.candidates[0].system.name == "dgx-a100"
    assert [(each.system, each.lacks_price) for each in cheapest.comparison.left_out] == [
        ("2x-rtx-4090", True)
    ]


def test_a_model_that_cannot_fit_gets_its_need_and_changes_that_work(cluster):
    plan = plan_training(cluster(1), "llama-3.1-70b")
    need, *changes = plan.notes
    assert not plan.candidates
    assert re.search(r"needs 1[45]\d GB a GPU", need)
    nodes = int(re.search(r"--nodes (\d+)", changes[0])[1])
    assert plan_training(cluster(nodes), "llama-3.1-70b").candidates
    assert not plan_training(cluster(nodes // 2), "llama-3.1-70b").candidates
    assert "--lora-rank 16" in changes[1]
    assert plan_training(cluster(1), "llama-3.1-70b", lora_rank=16).candidates


def test_a_given_option_that_prevents_a_fit_is_named(cluster):
    assert "leave --micro-batch" in plan_training(cluster(1), "llama-3.1-8b", micro_batch=1024).notes[1]


def test_a_gpu_count_that_nothing_divides_gets_one_that_works(cluster):
    plan = plan_training(cluster(5), "llama-3.1-8b", gpus=37, global_batch=64)
    assert "--gpus 32" in plan.notes[1]


def test_a_deadline_rules_out_and_says_what_it_would_take(cluster):
    plan = plan_training(cluster(1), "llama-3.1-8b", tokens="1T", max_days=30)
    assert not plan.candidates
    days, factor = map(float, re.search(r"takes ([\d.]+) days.* least ([\d.]+)× the", plan.notes[0]).groups())
    assert factor == pytest.approx(days / 30, rel=0.01) and 3.6 < factor < 4.4


def test_the_scaling_curve_shows_the_cliff(cluster):
    plan = plan_training(
        cluster(4, network="tcp", nics_per_node=1, nic_gbps=25), "qwen3-0.6b", scaling=True, global_batch=32
    )
    curve = {point.gpus: point for point in plan.scaling}
    assert [point.uses_network for point in curve.values()] == [False] * 4 + [True] * 2
    assert curve[8].efficiency > 0.8 > curve[16].efficiency
    assert curve[32].step_s == plan.candidates[0].estimate.step_s


def test_progress_is_told_and_may_cancel(cluster):
    def cancel(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan_training(cluster(1), "llama-3.1-8b", progress=cancel)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tp": 3}, "No layout is possible"),
        ({"ep": 2}, "routed experts"),
        ({"max_days": 3}, "--tokens"),
        ({"objective": "latency"}, "throughput"),
        ({"objective": "cost"}, "no price"),
        ({"top": 0}, "top"),
    ],
)
def test_a_plan_refuses_bad_options(cluster, options, words):
    with pytest.raises(InputError, match=words):
        plan_training(cluster(1), "llama-3.1-8b", **options)
