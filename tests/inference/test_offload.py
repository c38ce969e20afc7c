"""Desktops with experts in RAM, and machines with unified memory."""

import shlex
from itertools import pairwise

import pytest
from pytest import approx

from gpufabric import InputError, load_model, load_system, plan_inference, predict_inference

QWEN = "qwen3-235b-a22b"


def desktop(cards="rtx-5090", **keys):
    return load_system("x670e", cards=cards, **keys)


def offloaded(system, model=QWEN, **options):
    return predict_inference(system, model, **{"weights": "q4_k_m", **options})


@pytest.mark.parametrize("card", ["rtx-3060", "rtx-3090", "rtx-5090"])
def test_faster_ram_speeds_up_decode_and_not_prefill(card):
    """Measured: 1.21× and 1.02×, from DDR5-4000 to 4800 (GoodOlClint/homelab)."""
    slow, fast = (
        offloaded(desktop(card, host_memory_gb_s=rate), "qwen3-30b-a3b", cpu_experts=40)
        for rate in (64, 76.8)
    )
    assert 1.08 < slow.tpot_s / fast.tpot_s < 1.25
    assert 1 <= slow.ttft_s / fast.ttft_s < 1.1


def test_lanes_speed_up_prefill_and_not_decode():
    narrow, wide = (offloaded(desktop(pcie_lanes=lanes)) for lanes in (4, 16))
    assert narrow.ttft_s > 3 * wide.ttft_s
    assert narrow.tpot_s == approx(wide.tpot_s)
    assert "x4" in narrow.limit.description


def test_a_token_reads_only_its_own_experts_from_ram():
    model = load_model(QWEN)
    slow, fast = (
        offloaded(desktop(host_memory_gb_s=rate), weights="q8_0", cpu_experts=94) for rate in (50, 100)
    )
    read_bytes = 94 * 8 * 3 * 4096 * 1536 * 34 / 32
    assert slow.memory.host_bytes == approx(model.expert_parameters * 34 / 32, rel=0.01)
    efficiency = read_bytes / 100e9 / (slow.tpot_s - fast.tpot_s)
    assert 0.5 < efficiency < 0.75


def test_more_channels_and_a_second_card_both_help():
    one, two = offloaded(desktop()), offloaded(desktop("2xrtx-5090"))
    server = offloaded(load_system("epyc-turin", cards="rtx-5090"))
    assert one.tpot_s > 3 * server.tpot_s
    assert one.tpot_s > 1.1 * two.tpot_s
    assert one.limit.kind == "host"


@pytest.mark.parametrize("cards", ["rtx-4090", "2xrtx-3090", "rtx-4090, rtx-3060"])
def test_the_fewest_experts_stay_in_ram_and_no_whole_layer(cards):
    estimate = offloaded(desktop(cards))
    assert estimate.fits
    assert estimate.layout.cpu_layers == 0
    assert not offloaded(desktop(cards), cpu_experts=estimate.layout.cpu_experts - 1, cpu_layers=0).fits


def test_a_terabyte_does_not_fit_a_desktop():
    plan = plan_inference(desktop(host_memory_gb=96), "kimi-k2", weights="q8_0")
    assert not plan.candidates
    assert "of RAM" in plan.notes[0]
    assert "has 96 GB" in plan.notes[0]


def test_ram_of_unknown_size_is_asked_for_at_the_top(cli):
    estimate = offloaded(desktop())
    needed_gb = int(estimate.warnings[0].split()[2])
    assert offloaded(desktop(host_memory_gb=needed_gb)).fits
    assert not offloaded(desktop(host_memory_gb=needed_gb)).warnings
    assert not offloaded(desktop(host_memory_gb=needed_gb - 1)).fits
    out = cli("plan", QWEN, "-s", "x670e", "--cards", "rtx-5090", "--weights", "q4_k_m").out
    assert out.index("GB of RAM") < out.index("Concurrency")


def test_the_plan_offloads_published_mxfp4_experts_unasked_and_launches_that():
    best = plan_inference(desktop("2xrtx-3090"), "gpt-oss-120b", concurrency=1, input_len=4000).candidates[0]
    words = shlex.split(best.launch.replace("\\\n", ""), comments=True)
    flags = dict(pairwise(words))
    assert int(flags["--n-cpu-moe"]) == best.layout.cpu_experts > 0
    assert int(flags["--n-gpu-layers"]) == 37
    assert int(flags["--ubatch-size"]) == best.layout.max_batch_tokens > 512
    # The first card holds the layers whose experts are in RAM, and so far more layers.
    first, second = map(int, flags["--tensor-split"].split(","))
    assert first > 2 * second
    assert not plan_inference(desktop(), "gpt-oss-120b", engine="vllm").candidates


def test_unified_memory_is_one_pool():
    fits = [offloaded(load_system("m4-max", host_memory_gb=gb), "llama-3.1-70b").fits for gb in (48, 64)]
    assert fits == [False, True]


@pytest.mark.parametrize(
    ("system", "engine"),
    [("mac-studio-m4-max", "llama.cpp"), ("strix-halo", "llama.cpp"), ("dgx-spark", "vllm")],
)
def test_each_machine_defaults_to_an_engine_that_runs_on_it(system, engine):
    assert predict_inference(system, "llama-3.1-8b").layout.engine == engine


def test_llama_cpp_has_bands_for_one_user_only():
    estimates = [
        offloaded("rtx-4090", "llama-3.1-8b"),
        offloaded(desktop("rtx-4090")),
        offloaded("dgx-spark", "llama-3.1-8b"),
    ]
    assert len({(each.band.low, each.band.high) for each in estimates}) == 3
    assert offloaded("rtx-4090", "llama-3.1-8b", concurrency=8).band is None
    assert predict_inference("dgx-spark", "llama-3.1-8b").band is None


@pytest.mark.parametrize(
    ("system", "model", "options", "words"),
    [
        ("rtx-4090", "llama-3.1-8b", {"cpu_experts": 4}, "has no experts"),
        ("rtx-4090", QWEN, {"cpu_experts": 95}, "94 layers"),
        ("rtx-4090", QWEN, {"cpu_experts": 4, "engine": "vllm"}, "Use --engine llama.cpp"),
        ("dgx-spark", QWEN, {"cpu_experts": 4}, "shares the CPU's memory"),
        ("mac-studio-m4-max", "llama-3.1-8b", {"engine": "vllm"}, "does not run on Apple"),
    ],
)
def test_impossible_offloading_names_its_cause(system, model, options, words):
    with pytest.raises(InputError, match=words):
        predict_inference(system, model, **options)


def test_the_textbook_reads_what_is_offloaded_at_the_peak_rate_of_the_ram():
    system, job = desktop(host_memory_gb_s=80), {"weights": "q8_0", "fidelity": "textbook", "input_len": 1}
    dense = offloaded(system, "llama-3.1-8b", cpu_layers=8, **job).breakdown
    assert dense["cpu_layers"] == approx(8.03e9 * 8.5 / 8 / 4 / 80e9, rel=0.01)
    assert dense["weights"] == approx(8.03e9 * 8.5 / 8 * 3 / 4 / 1792e9, rel=0.01)
    experts = offloaded(system, "qwen3-30b-a3b", cpu_experts=24, **job).breakdown
    assert experts["cpu_layers"] == approx(24 * 8 * 3 * 2048 * 768 * 8.5 / 8 / 80e9, rel=0.01)
