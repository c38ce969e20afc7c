"""The calculations behind the pages, and the plumbing that needs no browser."""

import asyncio
import threading
from itertools import count
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gpufabric import InputError, load_model
from gpufabric.web import work
from gpufabric.web.address import MAX_TEXT_CHARACTERS, query_of, unpack
from gpufabric.web.lessons import link_jobs
from gpufabric.web.lessons.desktop import assess_build
from gpufabric.web.lessons.link_kinds import LINK_KINDS, NVLINK_4, NVLINK_5, PCIE_5
from gpufabric.web.lessons.ring import play_ring
from gpufabric.web.lessons.tensor_parallel import forward_pass, round_model


@given(st.sampled_from(list(LINK_KINDS.values())), st.integers(2, 8), st.integers(1, 10**12))
def test_a_ring_ends_with_the_whole_sum_everywhere(link, gpus, size_bytes):
    run = play_ring(link, gpus, size_bytes)
    halfway, end = run.frames[gpus - 1], run.frames[-1]
    assert [chunks.count(gpus) for chunks in halfway.held] == [1] * gpus
    assert end.held == ((gpus,) * gpus,) * gpus
    assert end.sent_bytes == approx(2 * (gpus - 1) / gpus * size_bytes)
    assert (end.textbook_s, end.calibrated_s) == approx((run.textbook.time_s, run.calibrated.time_s))


@pytest.mark.parametrize(
    ("link", "one_token", "prompt"),
    [(PCIE_5, 0.483, 0.803), (NVLINK_4, 0.198, 0.369), (NVLINK_5, 0.197, 0.229)],
)
def test_the_textbook_shares_of_a_tensor_parallel_pass(link, one_token, prompt):
    passes = [forward_pass(link, round_model("round-70b"), 8, tokens, "textbook") for tokens in (1, 8192)]
    assert [round(each.communication_share, 3) for each in passes] == [one_token, prompt]
    assert [each.compute_s for each in passes] == approx([5.224e-3, 144.95e-3], rel=1e-4)


def test_the_textbook_times_to_move_a_kv_cache():
    cache_bytes = link_jobs.kv_cache_bytes(load_model("llama-3.1-70b"), 32_768)
    assert cache_bytes == 2 * 80 * 8 * 128 * 2 * 32_768
    times_ms = [each.textbook_s * 1e3 for each in link_jobs.one_send(cache_bytes).times.values()]
    assert times_ms == approx([167.8, 23.9, 11.9, 214.7], abs=0.1)


def test_a_build_is_rearranged_only_where_that_helps():
    poor = assess_build("am4-x570", {"pcie1": "nic-10", "pcie3": "rtx-3090"}, bridge=False)
    assert (poor.slowest.slot, poor.to_peer) == ("pcie3", None)
    assert {each.card: each.new_slot for each in poor.overview.slot_changes}["RTX 3090"] == "pcie1"
    good = assess_build("am4-x570", {"pcie1": "rtx-3090", "pcie2": "rtx-3090"}, bridge=True)
    assert (good.overview.slot_changes, good.to_peer.code) == ((), "NV4")
    with pytest.raises(InputError, match="Put a GPU"):
        assess_build("am4-x570", {"m2_1": "nvme"}, bridge=False)


@given(st.text(min_size=1), st.sampled_from(["", "~z"]), st.sampled_from([1, 500]))
def test_any_text_survives_the_url(text, prefix, repeats):
    text = prefix + text * repeats
    assert unpack(parse_qs(query_of({"capture": text}))["capture"][0]) == text


def test_a_short_url_cannot_unpack_to_a_huge_text():
    assert unpack(parse_qs(query_of({"capture": "x" * 10 * MAX_TEXT_CHARACTERS}))["capture"][0]) is None


def test_cancelling_a_job_ends_its_thread():
    started, ended = threading.Event(), threading.Event()

    def endless(progress):
        try:
            while True:
                progress(0)
                started.set()
        finally:
            ended.set()

    async def start_and_cancel():
        task = asyncio.create_task(work.ThreadedJob(work.Lane.SIMULATION).run(endless))
        await asyncio.to_thread(started.wait)
        task.cancel()

    asyncio.run(start_and_cancel())
    assert ended.wait(60)


def test_a_job_is_stopped_at_its_limit(monkeypatch):
    monkeypatch.setattr(work, "MAX_CPU_S", 0.01)
    with pytest.raises(InputError, match="limit"):
        asyncio.run(work.ThreadedJob(work.Lane.QUICK).run(lambda progress: [progress(0.5) for _ in count()]))
