"""The Plan page in Chromium: fair comparisons, and the jobs beyond one machine's best layout."""

from playwright.sync_api import expect

import gpufabric
from gpufabric.units import format_number, format_time, format_usd

MODEL = "llama-3.1-8b"
SMALL = f"/?model={MODEL}"


def row(visit, system):
    return visit.card("Each at its best").locator("tbody tr", has_text=system).locator("th, td")


def test_each_machine_has_its_own_size_and_price_and_equal_counts_are_one_click_away(visit):
    visit.open(f"{SMALL}&task=train&system=dgx-h100&nodes=2&rival=gb200-nvl72")
    expect(row(visit, "dgx-h100").nth(1)).to_have_text("16")
    expect(row(visit, "gb200-nvl72").nth(1)).to_have_text("72")
    expect(visit.summary).to_contain_text("on 72 GPUs against 16")
    expect(visit.summary).to_contain_text("set “Equal GPU counts”")
    expect(visit.card("Each at its best").locator("li")).to_contain_text(["On gb200-nvl72", "On dgx-h100"])

    visit.type("rival_nodes", "1")
    visit.type("rival_usd_per_hour", "$40")
    visit.press("On")
    expect(visit.summary).to_contain_text("on 16 GPUs each")
    expect(row(visit, "gb200-nvl72")).to_contain_text(["$160.00"])
    visit.type("rival_nodes", "some")
    expect(visit.error("rival_nodes")).to_contain_text("“Its nodes” should be a whole number")
    expect(visit.error("nodes")).to_be_empty()


def test_each_machine_s_upgrades_stand_under_its_own_name(visit):
    visit.open(f"{SMALL}&system=pcie-server&rival=dgx-h100&concurrency=8")
    expect(visit.card("upgrade to pcie-server")).to_contain_text("An NVLink bridge")
    expect(visit.card("upgrade to dgx-h100")).not_to_contain_text("An NVLink bridge")


def test_a_machine_without_a_price_is_named_beside_the_answer(visit):
    visit.open(f"{SMALL}&rival=dgx-b200&objective=cost")
    expect(visit.summary).to_contain_text("dgx-b200 is left out. It has no price to rank by.")
    expect(visit.summary).not_to_contain_text("--system")


def test_the_cheapest_search_and_a_rate_ignore_the_controls_that_they_hide(visit):
    visit.open(f"{SMALL}&nodes=3&objective=latency&provider=lambda")
    visit.press("The cheapest")
    job = {"tpot_s": "30ms", "provider": "lambda"}
    best = gpufabric.cheapest_inference(MODEL, **job).candidates[0]
    expect(visit.headline).to_contain_text(f"× {best.system.name} as")
    expect(visit.figure("Per million")).to_contain_text(format_usd(best.estimate.cost.usd_per_million_tokens))
    expect(visit.control("system")).to_be_hidden()

    visit.type("rate", "5")
    fleet = gpufabric.cheapest_fleet(MODEL, rate=5, **job).candidates[0]
    expect(visit.figure("Per hour")).to_contain_text(format_usd(fleet.estimate.cost.usd_per_hour))
    expect(visit.summary).to_contain_text("at lambda")
    visit.press("A machine")
    expect(visit.headline).to_have_text(f"Serve 5 requests per second of {MODEL} on 1 node of p5.48xlarge")
    expect(visit.control("nodes")).to_be_hidden()


def test_the_rarer_options_are_folded_and_reach_the_plan(visit):
    visit.page.set_viewport_size({"width": 1366, "height": 768})
    visit.open(SMALL)
    expect(visit.control("speculation")).to_be_hidden()
    expect(visit.page.get_by_text("More options")).to_be_in_viewport()
    visit.page.get_by_text("More options").click()
    visit.choose("speculation", "EAGLE")
    visit.type("accepted_tokens", "2")
    visit.type("cached_share", "75%")
    job = {"tpot_s": "30ms", "speculation": "eagle", "accepted_tokens": 2, "cached_share": 0.75}
    best = gpufabric.plan_inference("p5.48xlarge", MODEL, **job).candidates[0].estimate
    expect(visit.figure("Output tokens/s")).to_contain_text(format_number(best.output_tokens_per_s))


def test_ram_sets_the_speed_of_a_model_that_offloads(visit):
    visit.open("/?model=gpt-oss-120b&system=2x-rtx-4090&engine=llama.cpp&tpot_s=&concurrency=1")
    before = visit.figure("TPOT").inner_text()
    visit.type("ram", "2x48GB DDR5-4000")
    desktop = gpufabric.load_system("2x-rtx-4090", ram="2x48GB DDR5-4000")
    best = gpufabric.plan_inference(desktop, "gpt-oss-120b", engine="llama.cpp", concurrency=1).candidates[0]
    assert format_time(best.estimate.tpot_s) not in before
    expect(visit.figure("TPOT")).to_contain_text(format_time(best.estimate.tpot_s))


def test_lora_takes_quantised_weights_which_full_training_ignores(visit):
    visit.open(f"{SMALL}&task=train&system=2x-rtx-4090&weights=int4")
    expect(visit.headline).to_have_text(f"No way to train {MODEL}")
    visit.type("lora_rank", "16")
    best = gpufabric.plan_training("2x-rtx-4090", MODEL, lora_rank=16, weights="int4").candidates[0]
    expect(visit.figure("Step")).to_contain_text(format_time(best.estimate.step_s))
    expect(visit.control("weights")).to_be_visible()
