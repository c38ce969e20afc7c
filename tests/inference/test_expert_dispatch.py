"""Wide expert parallelism: dispatchers and overlap, against SGLang's published runs of DeepSeek-V3."""

import numpy as np
import pytest

import gpufabric
from gpufabric import InputError
from gpufabric.workloads.inference.dispatch import with_overlap


def wide(nodes, system="dgx-h100", keys=None, **options):
    job = {"engine": "sglang", "tp": 8 * nodes, "attention_dp": True, **options}
    return gpufabric.predict_inference(
        gpufabric.load_system(system, nodes=nodes, **keys or {}), "deepseek-v3", **job
    )


def decoding(**options):
    """256 requests a GPU, at a mean context of 2,000."""
    return wide(9, input_len=1, output_len=4000, concurrency=72 * 256, kv_dtype="fp8", **options)


def prefilling(input_len, **options):
    estimate = wide(
        4, input_len=input_len, output_len=1, concurrency="max", max_batch_tokens=16384, **options
    )
    return estimate.requests_per_s * input_len / 32


def test_72_h100s_decode_as_lmsys_measured():
    estimate = decoding()
    assert estimate.running_requests == 72 * 256
    assert estimate.output_tokens_per_s / 72 == pytest.approx(2785, rel=0.25)
    assert any("--expert-overlap" in words for words in estimate.assumptions)


@pytest.mark.parametrize(("input_len", "measured"), [(1024, 7200), (4096, 6290)])
def test_32_h100s_prefill_as_lmsys_measured(input_len, measured):
    assert prefilling(input_len) == pytest.approx(measured, rel=0.25)


def test_deepep_and_overlap_each_speed_up_prompts():
    plain, deepep = (
        prefilling(4096, dispatcher=name, expert_overlap=False) for name in ("all_to_all", "deepep")
    )
    assert 1.1 * plain < deepep < prefilling(4096) / 1.15


def test_a_small_batch_is_not_split():
    assert wide(2, concurrency=1).tpot_s == wide(2, concurrency=1, expert_overlap=False).tpot_s


def test_overlap_hides_the_shorter_of_exchange_and_arithmetic():
    whole = {"arithmetic": np.array([10.0, 4.0, 1.0]), "expert_exchange": np.array([4.0, 10.0, 1.0])}
    half = {"arithmetic": np.array([5.0, 2.0, 1.0]), "expert_exchange": np.array([2.0, 5.0, 1.0])}
    assert sum(with_overlap(whole, half, 0.25).values()) == pytest.approx([11, 11, 2])


def test_a_slower_network_still_slows_an_overlapped_job():
    assert decoding(keys={"nic_gbps": 100}).tpot_s > 1.2 * decoding().tpot_s


def test_a_network_without_rdma_falls_back_to_all_to_all():
    keys = {"network": "tcp"}
    assert wide(2, keys=keys).tpot_s == wide(2, keys=keys, dispatcher="all_to_all").tpot_s


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keys": {"network": "tcp"}, "dispatcher": "deepep"}, "RDMA.*--dispatcher all_to_all"),
        ({"keys": {"network": "tcp"}, "expert_overlap": True}, "RDMA"),
        ({"dispatcher": "hybridep"}, "does not run HybridEP.*deepep"),
        ({"dispatcher": "deepep", "attention_dp": False}, "--attention-dp"),
        ({"expert_overlap": True, "engine": "trtllm"}, "vLLM or SGLang"),
        ({"expert_overlap": True, "dispatcher": "all_to_all"}, "needs DeepEP"),
    ],
)
def test_an_impossible_mix_names_what_would_work(options, words):
    with pytest.raises(InputError, match=words):
        wide(2, **options)


@pytest.mark.parametrize("options", [{}, {"dispatcher": "deepep", "expert_overlap": False}])
def test_a_replay_agrees(options):
    job = {"engine": "sglang", "tp": 16, "attention_dp": True, "concurrency": 256, **options}
    system = gpufabric.load_system("dgx-h200", nodes=2)
    estimate = gpufabric.predict_inference(system, "deepseek-v3", **job)
    replayed = gpufabric.simulate_serving(system, "deepseek-v3", 5000, **job)
    assert replayed.output_tokens_per_s == pytest.approx(estimate.output_tokens_per_s, rel=0.1)
