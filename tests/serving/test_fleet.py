import math
from urllib.parse import urlsplit

import pytest
from launching import host, started

import gpufabric
from gpufabric import InputError
from gpufabric.advice.fleets.demand import trial_requests
from gpufabric.api.serving import cheapest_fleet
from gpufabric.files import Document

LLAMA = "llama-3.1-70b"
TARGETS = {"ttft_s": "1s", "tpot_s": "40ms"}
QUOTES = Document(
    "mine.csv",
    """instance,price,provider,gpu,gpus,network,network_gbps,nics
dear,40,mine,H100 SXM,8,infiniband,3200,8
cheap,20,mine,H100 SXM,8,infiniband,3200,8
slow,3,mine,L4,8,infiniband,3200,8
tiny,0.1,mine,T4,1,tcp,10,
lone,1,mine,H100 SXM,1,,,
""",
)


def replayed(fleet, requests, rate, *, fewer=0, fewer_prefill=0):
    """A candidate, run again as any user would."""
    layout = fleet.layout
    prefill_gpus = layout.prefill_gpus - fewer_prefill * layout.prefill_pool().replica_gpus
    gpus = layout.gpus - layout.prefill_gpus + prefill_gpus - fewer * layout.replica_gpus
    options = layout.options() | {"gpus": gpus, "prefill_gpus": prefill_gpus, "concurrency": None}
    return gpufabric.simulate_serving(fleet.system, LLAMA, requests, rate=rate, **options)


def test_a_fleet_holds_its_target_and_one_replica_fewer_does_not():
    requests = [(i, 200 + i * 37 % 3000, 20 + i * 13 % 300) for i in range(2000)]
    fleet = gpufabric.plan_fleet(
        "p5.48xlarge", "llama-3.1-70b", requests=requests, rate=50, separate_prefill=False, **TARGETS
    )
    best = fleet.candidates[0]

    def holds(gpus):
        system = gpufabric.load_system("p5.48xlarge", nodes=math.ceil(gpus / 8))
        layout = {"tp": best.layout.tp, "pp": best.layout.pp, "gpus": gpus}
        return gpufabric.simulate_serving(
            system, "llama-3.1-70b", requests, rate=50, **layout, **TARGETS
        ).target.met

    assert best.layout.replicas > 1
    assert holds(best.layout.gpus)
    assert not holds(best.layout.gpus - best.layout.replica_gpus)
    assert best.estimate.cost.usd_per_hour == pytest.approx(55.04 * best.system.node_count)
    assert best.estimate.cost.usd_per_hour == min(
        each.estimate.cost.usd_per_hour for each in fleet.candidates
    )


def test_the_command_states_the_target_that_it_assumed(cli):
    shown = cli("plan", "llama-3.1-8b", "-s", "dgx-h100", "--rate", 5, "--tp", 1)
    assert "In replay, 1 replica of" in shown.words
    assert "p99 TTFT is 2 s (--ttft)" in shown.words


def test_a_target_out_of_reach_gives_no_fleet(cli):
    shown = cli("plan", "llama-3.1-8b", "-s", "dgx-h100", "--rate", 5, "--tp", 1, "--pp", 1, "--ttft", "1ms")
    assert "No fleet" in shown.words
    assert "tp1 on dgx-h100 misses TTFT" in shown.words
    assert "loosen --ttft" in shown.words


def test_each_pool_of_a_disaggregated_fleet_is_as_small_as_its_own_target_allows():
    plan = gpufabric.plan_fleet("p5.48xlarge", LLAMA, rate=60, requests=3000, tp=4, prefill_tp=2, **TARGETS)
    best = plan.candidates[0]
    again = replayed(best, 3000, 60)
    assert (again.ttft_s, again.tpot_s) == (best.estimate.ttft_s, best.estimate.tpot_s)
    assert again.ttft_s.p99 <= 1
    assert again.tpot_s.p99 <= 0.04
    assert replayed(best, 3000, 60, fewer=1).tpot_s.p99 > 0.04
    assert replayed(best, 3000, 60, fewer_prefill=1).ttft_s.p99 > 1
    assert set(best.bound_by) == {"TTFT", "TPOT"}


def test_a_first_token_that_waits_for_room_to_decode_is_not_blamed_on_prefill():
    job = {"tp": 1, "prefill_tp": 1, "input_len": 100, "output_len": 500, "max_sequences": 32}
    plan = gpufabric.plan_fleet("dgx-h100", "llama-3.1-8b", rate=20, requests=2000, **job)
    layout = plan.candidates[0].layout
    assert layout.prefill_replicas == 1 < layout.replicas
    assert plan.candidates[0].bound_by == ("TTFT",)


def test_disaggregation_wins_a_tight_tpot_and_the_best_plain_fleet_stays_on_the_list():
    plan = gpufabric.plan_fleet("p5.48xlarge", LLAMA, rate=20, requests=2000, input_len=4000, tpot_s="25ms")
    plain = [each for each in plan.candidates if not each.layout.prefill_gpus]
    assert plan.candidates[0].layout.prefill_gpus
    assert plain[0].system.node_count > plan.candidates[0].system.node_count
    assert any(f"Without it, the best is {plain[0].layout}" in note for note in plan.notes)


def test_a_loose_target_does_not_let_an_overloaded_fleet_pass():
    job = {"tp": 1, "pp": 1, "input_len": 8000, "output_len": 16}
    one = gpufabric.predict_inference("dgx-h100", "llama-3.1-8b", gpus=1, concurrency="max", **job)
    rate = 3.3 * one.requests_per_s
    plan = gpufabric.plan_fleet("dgx-h100", "llama-3.1-8b", rate=rate, ttft_s="10min", **job)
    assert plan.candidates[0].layout.replicas == 4
    assert "the queue grows without end" in plan.notes[0]


def test_a_trial_outlasts_long_answers():
    assert trial_requests(10, output_len=256, tpot_s=0.03) == 10 * 300
    assert trial_requests(10, output_len=20_000, tpot_s=0.03) == 10 * 4 * 600


def test_a_prefix_and_speculation_each_shrink_the_fleet():
    def gpus(**options):
        job = {"rate": 20, "requests": 2000, "input_len": 8000, "tp": 8, "separate_prefill": False}
        return (
            gpufabric.plan_fleet("dgx-h100", LLAMA, tpot_s="20ms", **job, **options).candidates[0].layout.gpus
        )

    assert gpus(cached_share=0.8, speculation="eagle") < gpus(cached_share=0.8) < gpus() / 2


@pytest.mark.parametrize("separate_prefill", [False, True])
def test_the_prices_of_input_and_output_add_up_to_the_bill_and_follow_the_work(separate_prefill):
    def input_share(input_len, output_len):
        job = {"input_len": input_len, "output_len": output_len, "separate_prefill": separate_prefill}
        plan = gpufabric.plan_fleet("p5.48xlarge", "llama-3.1-8b", rate=40, requests=2000, tp=1, top=1, **job)
        (best,) = plan.candidates
        reading = 40 * 3600 * input_len / 1e6 * best.prices.usd_per_million_input_tokens
        writing = 40 * 3600 * output_len / 1e6 * best.prices.usd_per_million_output_tokens
        assert reading + writing == pytest.approx(best.estimate.cost.usd_per_hour)
        return reading / (reading + writing)

    assert input_share(100, 1000) < 0.4 < 0.75 < input_share(8000, 20)


def test_slower_steps_need_more_nodes():
    plan = gpufabric.plan_fleet("p5.48xlarge", LLAMA, rate=200, requests=4000, tp=4, pp=1, top=1)
    nodes, slowdown = plan.candidates[0].system.node_count, plan.slowdown
    assert nodes < slowdown.nodes == pytest.approx(nodes * slowdown.factor, abs=1.5)
    assert slowdown.usd_per_hour == pytest.approx(55.04 * slowdown.nodes)


def test_a_fleet_larger_than_a_rack_is_cells_that_each_fit_in_one():
    job = {"tp": 8, "prefill_tp": 8, "input_len": 8000, "output_len": 100, "requests": 1000, "top": 1}
    best = gpufabric.plan_fleet("gb200-4x", LLAMA, rate=150, tpot_s="20ms", **job).candidates[0]
    assert best.layout.gpus > 72 >= best.layout.gpus / best.cells
    assert best.estimate.cost.usd_per_hour == 42 * best.system.node_count == 42 * best.layout.gpus / 4
    assert best.estimate.offered_rate == pytest.approx(150, rel=0.1)
    routers = [each for each in started(best.launch, best.system.node_count) if each.argv[0] == "vllm-router"]
    (front,), inner = (
        [each for each in routers if (each.value("--port") == "8000") == outer] for outer in (1, 0)
    )
    assert len(inner) == best.cells
    assert [word for word in front.argv if "//" in word] == [
        f"http://{host(each.node)}:8090" for each in inner
    ]
    for number, router in enumerate(inner):
        cell = range(*(best.system.node_count // best.cells * each for each in (number, number + 1)))
        assert {urlsplit(word).hostname for word in router.argv if "//" in word} <= set(map(host, cell))


def test_the_catalog_gives_a_short_list_and_a_cause_for_each_loser():
    shares = []
    job = {"rate": 10, "requests": 1000, "separate_prefill": False, **TARGETS}
    plan = cheapest_fleet(LLAMA, prices=QUOTES, provider="mine", progress=shares.append, **job)
    assert [each.name for each in plan.instances] == ["cheap", "dear"][: len(plan.instances)]
    assert (
        plan.candidates[0].layout
        == gpufabric.plan_fleet(plan.candidates[0].system, LLAMA, **job).candidates[0].layout
    )
    losers = {each.system: each for each in plan.losers}
    assert [losers[name].cause for name in ("slow", "tiny", "lone")] == ["dearer", "memory", "network"]
    assert losers["slow"].missed
    assert all(target in losers["slow"].reason for target in losers["slow"].missed)
    assert len(plan.candidates) + sum(each.count for each in plan.ruled_out) == 5
    assert shares == sorted(shares)
    assert (len(shares) > 5, shares[-1]) == (True, 1)


def test_a_stale_price_does_not_win_until_it_is_quoted():
    name = "gpu-b200-sxm_1gpu-20vcpu-224gb"
    rival = "instance,price,provider,gpu,gpus\nrival,6,mine,B200,1\n"

    def plan(text):
        return cheapest_fleet(
            LLAMA, rate=1, requests=200, prices=Document("q.csv", text), provider="mine,nebius"
        )

    assert plan(rival).candidates[0].system.name == "rival"
    assert any(note.startswith(f"{name} is listed lower") for note in plan(rival).notes)
    assert plan(f"{rival}{name},5.5,nebius,,\n").candidates[0].system.name == name


def test_the_command_searches_the_catalog_for_a_rate(cli):
    shown = cli("plan", "llama-3.1-8b", "--cheapest", "--rate", 5, "--provider", "azure", "--tpot", "30ms")
    for words in ("per million input tokens", "If steps take", "Ruled out", "vllm serve"):
        assert words in shown.words
    assert max(map(len, shown.out.partition("Launch")[0].splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prefill_gpus": 8}, "sized by its demand"),
        ({"prefill_tp": 2, "separate_prefill": False}, "Drop one"),
        ({"objective": "latency"}, "objective"),
        ({"speculation": "mtp"}, "no draft head"),
        ({"tp": 3}, "must divide"),
        ({"top": 0}, "top"),
    ],
)
def test_bad_options_name_their_cause(options, words):
    with pytest.raises(InputError, match=words):
        gpufabric.plan_fleet("dgx-h100", LLAMA, rate=1, **options)
    with pytest.raises(InputError, match=words):
        cheapest_fleet(LLAMA, rate=1, prices=QUOTES, provider="mine", **options)


@pytest.mark.parametrize(
    ("timestamp", "options", "words"), [(0, {}, "Give --rate"), (900, {"cached_share": 0.5}, "hash_ids")]
)
def test_a_trace_that_cannot_be_replayed_is_an_error_and_not_a_loser(timestamp, options, words):
    row = '{"timestamp": %d, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}\n'
    trace = Document("t.jsonl", row % 0 + row % timestamp)
    with pytest.raises(InputError, match=words):
        gpufabric.plan_fleet("dgx-h100", "llama-3.1-8b", requests=trace, **options)
