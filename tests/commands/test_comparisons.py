"""Several systems in one plan: each has its own size and price, and the report says how they differ."""

import pytest

import gpufabric
from gpufabric import InputError, load_system, with_equal_gpus

SERVE = ("plan", "llama-3.1-8b", "--tp", "1", "--pp", "1", "--no-separate-prefill")
TRAIN = ("plan", "llama-3.1-8b", "--train", "--tp", "1", "--pp", "1")


def by_name(outcome):
    return {each["system"]: each for each in outcome.json["comparison"]["standings"]}


def test_a_system_s_own_keys_win_over_the_shared_flags(cli):
    own = ("-s", "dgx-h100,nodes=3,usd_per_hour=20", "-s", "dgx-b200")
    found = by_name(cli(*SERVE, *own, "--nodes", "2", "--set", "usd_per_hour=50", "--json"))
    assert {name: (each["gpus"], each["usd_per_hour"]) for name, each in found.items()} == {
        "dgx-h100": (24, 60),
        "dgx-b200": (16, 100),
    }
    assert found["dgx-h100"]["tokens_per_s_per_gpu"] == pytest.approx(found["dgx-h100"]["tokens_per_s"] / 24)


def test_own_keys_work_with_commas_in_a_value_a_price_list_and_several_networks(cli, tmp_path):
    assert "RTX 3090" in cli("topo", "x670e,cards=rtx-4090,rtx-3090,ram=64GB").words
    (prices := tmp_path / "prices.csv").write_text("instance,usd_per_hour\np5.48xlarge,40\n")
    found = by_name(cli(*SERVE, "-s", "p5.48xlarge,nodes=2", "-s", "dgx-h100", "--prices", prices, "--json"))
    assert found["p5.48xlarge"]["usd_per_hour"] == 80
    systems = ("-s", "dgx-h100,network=tcp", "-s", "dgx-b200", "--nodes", "2", "--network", "roce,infiniband")
    assert len(cli("collective", "all_reduce", "1M", *systems, "--json").json) == 3


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("-s dgx-h100,nodez=2", "Did you mean nodes"),
        ("-s dgx-h100,nodes=", "such as dgx-h100,nodes=4"),
        ("-s dgx-h100 --equal-gpus", "needs two systems"),
        ("-s dgx-h100 -s dgx-b200 --equal-gpus --rate 5", "--equal-gpus does not apply to sizing a fleet"),
        ("--cheapest --equal-gpus", "--equal-gpus does not apply to --cheapest"),
    ],
)
def test_bad_input_names_its_fix(cli, typed, message):
    assert message in cli(*SERVE, *typed.split(), status=2).err


@pytest.mark.parametrize("job", [SERVE, TRAIN])
def test_unequal_sizes_are_said_and_equal_ones_are_one_flag_away(cli, job):
    both = (*job, "-s", "dgx-h100", "-s", "gb200-nvl72", "--nodes", "4")
    rack, boxes = (by_name(cli(*both, "--json"))[name] for name in ("gb200-nvl72", "dgx-h100"))
    first, second = sorted((rack, boxes), key=lambda each: -each["tokens_per_s"])
    lead = first["tokens_per_s"] / second["tokens_per_s"]
    per_gpu = lead * second["gpus"] / first["gpus"]
    words = cli(*both).words
    assert (rack["gpus"], boxes["gpus"]) == (16, 32)
    assert f"{lead:.2f}× the throughput of {second['system']}, on {first['gpus']} GPUs against" in words
    assert f"{per_gpu:.2f}× per GPU" in words
    assert "set --equal-gpus" in words
    assert all(f"On {each['system']}: {each['limit']['description'][:25]}" in words for each in (rack, boxes))
    equal = cli(*both, "--equal-gpus").words
    assert "on 32 GPUs each" in equal
    assert "--equal-gpus" not in equal


def test_a_lead_that_comes_from_size_alone_is_called_so(cli):
    assert (
        "at equal sizes, dgx-b200 may well lead"
        in cli(*SERVE, "-s", "dgx-h100,nodes=8", "-s", "dgx-b200").words
    )


def test_systems_grow_to_a_count_that_all_their_nodes_make():
    odd = load_system("pcie-server", gpus_per_node=6)
    assert [each.gpu_count for each in with_equal_gpus(["dgx-h100", "gb200-nvl72"])] == [72, 72]
    assert [each.gpu_count for each in with_equal_gpus(["dgx-h100", odd])] == [24, 24]
    with pytest.raises(InputError, match="cannot grow to 8,000,000 GPUs"):
        with_equal_gpus([load_system("dgx-h100", nodes=1_000_000), "2x-rtx-4090"])


@pytest.mark.parametrize("job", [SERVE, TRAIN])
def test_a_system_without_a_price_is_named_beside_the_answer(cli, job):
    shown = cli(*job, "-s", "dgx-b200", "-s", "p5.48xlarge", "--objective", "cost")
    top = " ".join(" ".join(shown.out.split("\n\n")[1:3]).split())
    assert "dgx-b200 is left out. It has no price to rank by." in top
    assert "NAME,usd_per_hour=N" in top


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (("llama-3.1-70b",), "The model does not fit on it."),
        (("llama-3.1-8b", "--tpot", "9ms"), "No layout on it meets 9 ms TPOT."),
        (("llama-3.1-8b", "--train"), "No layout fits on it."),
    ],
)
def test_so_is_one_that_cannot_run_the_job(cli, job, reason):
    assert f"is left out. {reason}" in cli("plan", *job, "-s", "dgx-h100", "-s", "rtx-3090").words


def test_fleets_say_that_a_missing_price_changed_the_ranking_and_compare_past_the_short_list(cli):
    fleet = (*SERVE, "--rate", "20", "--top", "1", "-s", "p4d.24xlarge")
    assert "With no price for dgx-h100, they are ranked by GPUs" in cli(*fleet, "-s", "dgx-h100").words
    plan = cli(*fleet, "-s", "dgx-h100,usd_per_hour=500", "--json").json
    cheap, dear = plan["comparison"]["standings"]
    assert len(plan["candidates"]) == 1
    assert (cheap["system"], cheap["tokens_per_s"]) == ("p4d.24xlarge", 20 * 256)
    assert f"costs {cheap['usd_per_hour'] / dear['usd_per_hour']:.2f}×" in plan["comparison"]["margin"]


def test_each_system_gets_its_own_upgrades_under_its_own_name(cli):
    systems, job = ["pcie-server", "dgx-h100"], {"tp": 8, "concurrency": 64}
    both = gpufabric.what_if(gpufabric.plan_inference, systems, "llama-3.1-8b", **job)
    alone = gpufabric.what_if(gpufabric.plan_inference, "pcie-server", "llama-3.1-8b", **job)
    assert both.system.name == "dgx-h100"
    assert [each.upgrades for each in both.rivals] == [alone.upgrades]
    typed = "plan llama-3.1-8b -s pcie-server -s dgx-h100 --tp 8 --concurrency 64 --what-if"
    winner, _, loser = cli(*typed.split()).words.partition("What an upgrade to pcie-server is worth")
    assert "upgrade to dgx-h100" in winner
    assert "An NVLink bridge" in loser
    assert "An NVLink bridge" not in winner


def test_what_else_differs_is_said(cli):
    one_price = cli(*SERVE, "-s", "dgx-h100", "-s", "gb200-nvl72", "--set", "usd_per_hour=30").words
    assert "all have the same price per node-hour" in one_price
    sizes = cli(*TRAIN, "-s", "dgx-h100,nodes=3", "-s", "dgx-h100,nodes=4").words
    assert "The global batch differs" in sizes
    assert "dgx-h100 (4 nodes) gives" in sizes


def test_a_lead_inside_the_error_is_too_close_to_call():
    def margin(*systems):
        return gpufabric.plan_training(systems, "llama-3.1-8b", tp=1, pp=1).comparison.margin

    assert "too close to call" in margin("dgx-h100", "dgx-h200")
    assert "too close to call" not in margin("dgx-h100", "dgx-a100")


def test_a_replay_on_unlike_systems_shows_the_gpus_of_each(cli):
    words = cli(
        "replay", "50", "llama-3.1-8b", "--rate", "5", "-s", "dgx-h100", "-s", "dgx-h100,nodes=2"
    ).words
    assert "GPUs 8 16 Output tokens/s per GPU" in words


def test_a_margin_that_hangs_on_the_target_says_so():
    def plan(tpot_s):
        systems = [gpufabric.load_system("dgx-h100", nodes=9), "gb200-nvl72"]
        return gpufabric.plan_inference(systems, "deepseek-v3", tpot_s=tpot_s).comparison

    rack, boxes = plan("36ms").standings
    (caution,) = plan("30ms").cautions
    assert caution.endswith(f"at a TPOT of 36 ms it is {rack.tokens_per_s / boxes.tokens_per_s:.2f}×.")
    assert plan("100ms").cautions == ()
