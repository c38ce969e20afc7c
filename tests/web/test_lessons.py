"""The calculations behind the pages, and the plumbing that needs no browser."""

import asyncio
import base64
import threading
import zlib
from itertools import count
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gpufabric import InputError, find_path, load_model
from gpufabric.web import address, work
from gpufabric.web.address import MAX_TEXT_CHARACTERS, query_of, unpack
from gpufabric.web.lessons import link_jobs
from gpufabric.web.lessons.desktop import assess_build
from gpufabric.web.lessons.link_kinds import LINK_KINDS, NVLINK_4, NVLINK_5, PCIE_5
from gpufabric.web.lessons.pipeline_tails import pipeline_tails
from gpufabric.web.lessons.ring import play_ring
from gpufabric.web.lessons.tensor_parallel import forward_pass, round_model
from gpufabric.workloads.serving import replay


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
    packed = base64.urlsafe_b64encode(zlib.compress(b"x" * 10 * MAX_TEXT_CHARACTERS)).decode()
    assert unpack(f"~z{packed}") is None


def test_the_server_keeps_the_latest_long_texts_and_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(address, "MAX_KEPT_CHARACTERS", 5 * MAX_TEXT_CHARACTERS)
    texts = [letter * 2 * MAX_TEXT_CHARACTERS for letter in "abc"]
    keys = [parse_qs(query_of({"files": text}))["files"][0] for text in texts]
    assert [unpack(key) for key in keys] == [None, *texts[1:]]


@pytest.mark.parametrize("tokens", [1, 4, 256, 8192])
def test_the_compute_of_a_pass_is_the_same_on_every_link(tokens):
    passes = [
        forward_pass(link, round_model("round-8b"), 8, tokens, "analytic") for link in LINK_KINDS.values()
    ]
    assert [each.compute_s for each in passes] == approx([passes[0].compute_s] * 4)
    assert all(each.communication_s + each.hidden_s > 0 for each in passes)


@pytest.mark.parametrize("size_bytes", [10**3, 4 * 10**6, 10**9])
@pytest.mark.parametrize("job", [link_jobs.gradient_sync, link_jobs.one_send])
def test_the_arithmetic_of_each_link_adds_up_and_its_larger_part_is_the_limit(job, size_bytes):
    for each in job(size_bytes).times.values():
        book, message = each.arithmetic, each.message
        assert book.delays * book.delay_s + book.sent_bytes / book.bytes_per_s == approx(each.textbook_s)
        assert message.limit.kind == ("latency" if message.latency_s > message.transfer_s else "bandwidth")


def test_a_bridge_joins_the_like_pair_among_unlike_cards():
    cards = {"pcie1": "rtx-3090", "pcie2": "rtx-4090", "pcie3": "rtx-3090"}
    system = assess_build("wrx90", cards, bridge=True).overview.system
    assert find_path(system, "pcie1", "pcie3").code == "NV4"
    assert "The RTX 4090 in pcie2 is not bridged to another card." in system.warnings


def test_a_pipeline_can_be_cancelled_while_its_delays_are_simulated(monkeypatch):
    def cancel(_):
        raise InterruptedError

    monkeypatch.setattr(replay, "serve", lambda *_, **__: pytest.fail("The delays ran to their end."))
    with pytest.raises(InterruptedError):
        pipeline_tails("incast", 50, 123, cancel)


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
