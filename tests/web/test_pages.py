"""Each page, in Chromium."""

import json
import random
import re

from captures.specimens import fabric, matrix
from playwright.sync_api import expect
from support import FIXTURES

import gpufabric
from gpufabric.catalog.platforms import all_platforms
from gpufabric.units import format_number, format_time
from gpufabric.web.address import query_of

THREE_CARDS = (FIXTURES / "captures" / "x570_three_cards.txt").read_text()
SMALL_LLAMA = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
}


def test_plan_gives_the_librarys_answer_and_a_link_that_reopens_it(visit):
    visit.open("/")
    best = gpufabric.plan_inference("p5.48xlarge", "llama-3.1-70b", tpot_s="30ms").candidates[0]
    expect(visit.headline).to_contain_text(str(best.layout))
    expect(visit.figure("Output tokens/s")).to_contain_text(format_number(best.estimate.output_tokens_per_s))
    expect(visit.card("Cost").first).to_contain_text("$55.04")
    expect(visit.card("frontier").locator(".scatterlayer .trace")).to_have_count(1)
    expect(visit.card("upgrade")).to_contain_text("a faster network is worth nothing")
    visit.press("Copy")
    expect(visit.card("Launch")).to_contain_text("Copied")
    assert visit.page.evaluate("navigator.clipboard.readText()") == best.launch

    visit.choose_by_keyboard("model", "llama-3.1-8b")
    visit.press("Train")
    step_s = gpufabric.plan_training("p5.48xlarge", "llama-3.1-8b").candidates[0].estimate.step_s
    expect(visit.figure("Step")).to_contain_text(format_time(step_s))
    visit.press("Copy link")
    expect(visit.page.locator(".gf-header")).to_contain_text("Copied")
    visit.open(visit.page.evaluate("navigator.clipboard.readText()"))
    expect(visit.headline).to_contain_text("Train llama-3.1-8b on p5.48xlarge")


def test_plan_takes_pastes_and_puts_each_message_beside_its_field(visit):
    visit.open("/?model=pasted&system=pasted", "invalid")
    expect(visit.error("config")).to_contain_text("Paste")
    visit.type("config", json.dumps(SMALL_LLAMA))
    expect(visit.error("capture")).to_contain_text("Paste")
    visit.type("capture", THREE_CARDS)
    expect(visit.headline).to_contain_text("Serve pasted-model")
    visit.type("tpot_s", "30")
    expect(visit.error("tpot_s")).to_contain_text("needs a unit")
    expect(visit.page.locator(".gf-card")).to_have_count(0)
    visit.type("tpot_s", "1us")
    expect(visit.headline).to_contain_text("No way to serve")
    visit.type("nodes", "1000000")
    expect(visit.error("nodes")).not_to_be_empty()


def test_links_nvlink_5_doubles_a_sync_and_gains_nothing_on_tiny_exchanges(visit):
    visit.open("/links")
    expect(visit.bars("NVLink 4").first).to_have_text("3.92 ms")
    expect(visit.bars("NVLink 5").first).to_have_text("1.97 ms")
    calibrated = gpufabric.predict_collective("dgx-h100", "all_reduce", "1GB", algorithm="ring")
    expect(visit.bars("NVLink 4").last).to_have_text(format_time(calibrated.time_s))
    visit.type("size_bytes", "4MB")
    expect(visit.summary).to_contain_text(
        "bandwidth on PCIe 5, and latency on NVLink 4, NVLink 5 and InfiniBand"
    )
    expect(visit.card("The limit on").locator("td:nth-child(2)")).to_have_text(
        ["bandwidth", *["latency"] * 3]
    )
    sums = visit.card("arithmetic").get_by_role("row", name="NVLink 4").get_by_role("cell")
    expect(sums).to_have_text(["NVLink 4", "14 × 2 µs", "7 MB ÷ 450 GB/s", "43.6 µs"])
    visit.try_the_suggestion()
    expect(visit.summary).to_contain_text(
        re.compile("NVLink 5 is slower than NVLink 4.*latency.*measurements")
    )
    expect(visit.bars("NVLink 4").first).to_have_text("1.29 ms")
    expect(visit.bars("NVLink 5").first).to_have_text("1.29 ms")
    visit.press("KV transfer")
    expect(visit.headline).to_contain_text("10.7 GB")
    expect(visit.bars("InfiniBand").first).to_have_text("215 ms")

    expect(visit.page.locator("[data-kind=nvswitch]")).to_have_count(4)
    visit.page.locator("[data-pick=pcie5]").press("Enter")
    expect(visit.card("How PCIe 5 wires").locator("[data-gpu]")).to_have_count(8)
    expect(visit.page.locator("[data-kind=nvswitch]")).to_have_count(0)
    expect(visit.page.locator("[data-pick=pcie5]")).to_be_focused()


def test_ring_steps_plays_and_pauses(visit):
    visit.open("/ring")
    page, counters = visit.page, visit.card("So far")
    expect(visit.headline).to_have_text("4 GPUs take 6 steps, and each sends 1.5× the buffer")
    expect(page.locator('[data-held="1"]')).to_have_count(16)
    expect(page.locator("[data-sending]")).to_have_count(4)
    expect(page.locator(".gf-ring")).to_contain_text("Reduce-scatter")
    expect(page.locator(".gf-ring [data-held] + text", has_text="C1")).to_have_count(4)
    expect(counters).to_contain_text(re.compile("GPU 0 sends chunk [A-D] to GPU 1"))
    for _ in range(3):
        visit.press("Step")
    expect(counters).to_contain_text("3 of 6")
    expect(counters).to_contain_text("750 MB")
    expect(page.locator('[data-held="4"][data-sending]')).to_have_count(4)
    expect(page.locator(".gf-ring")).to_contain_text("All-gather")
    visit.press("Play")
    expect(counters).to_contain_text("6 of 6")
    expect(page.locator('[data-held="4"]')).to_have_count(16)
    expect(counters).to_contain_text("3.35 ms")

    slider = page.get_by_role("slider", name="GPUs")
    for gpus in (5, 6, 7, 8):
        slider.press("ArrowRight")
        expect(visit.headline).to_contain_text(f"{gpus} GPUs")
    expect(visit.headline).to_have_text("8 GPUs take 14 steps, and each sends 1.75× the buffer")
    visit.press("Play")
    visit.press("Pause")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    visit.type("size_bytes", "1Gb")
    expect(visit.error("size_bytes")).to_contain_text("reads as bits")


def test_topology_gpus_0_and_6_cross_both_cpus(visit):
    visit.open("/topology")
    visit.page.locator('[data-gpu="0"]').click()
    expect(visit.summary).to_contain_text("a second GPU")
    visit.page.locator('[data-gpu="6"]').click()
    expect(visit.headline).to_contain_text("crosses both CPUs")
    expect(visit.figure("Code")).to_contain_text("SYS")
    expect(visit.figure("Hops")).to_contain_text(re.compile("^7"))
    expect(visit.figure("Back")).to_contain_text("63 GB/s")
    expect(visit.page.locator("[data-kind=cpu][data-on-path]")).to_have_count(2)
    visit.type("b", "99")
    expect(visit.error("b")).to_contain_text("99")
    expect(visit.page.locator("[data-gpu]")).to_have_count(8)

    visit.press("NVL72")
    expect(visit.headline).to_contain_text("72 GPUs")
    visit.page.locator('[data-gpu="0"]').first.click()
    visit.page.locator('[data-gpu="71"]').first.click()
    expect(visit.figure("There")).to_contain_text("900 GB/s")


def test_topology_marks_what_doctor_finds_in_a_paste_and_the_link_carries_it(visit):
    visit.open("/topology?system=pasted", "invalid")
    visit.type("capture", THREE_CARDS)
    expect(visit.card("doctor")).to_contain_text("behind the chipset")
    visit.open(visit.page.url)
    expect(visit.page.locator("[data-gpu][data-marked]")).to_have_count(1)
    visit.open(visit.page.url[:-40], "invalid")
    expect(visit.error("capture")).to_contain_text("cut short")
    visit.type("capture", f'gpu = "h100-sxm"\n# {random.Random(0).randbytes(30_000).hex()}')
    expect(visit.headline).to_contain_text("8 GPUs")
    expect(visit.control("capture").get_by_text("too long to travel")).to_be_visible()
    visit.type("capture", THREE_CARDS)
    expect(visit.page).to_have_url(re.compile("capture="))
    visit.choose("system", "dgx-1")
    expect(visit.page).to_have_url(f"{visit.origin}/topology?system=dgx-1")


def test_topology_judges_a_log_in_the_paste(visit):
    log = (FIXTURES / "diagnosis" / "two_nodes.log").read_text().replace("values : 0 OK", "values : 9 FAILED")
    visit.open("/topology?system=pasted&gpu=h100-sxm", "invalid")
    visit.paste("capture", matrix("X NV18", "NV18 X"))
    expect(visit.card("doctor")).to_contain_text("add an nccl-tests log")
    visit.paste("capture", f"{matrix('X NV18', 'NV18 X')}\n{log}")
    expect(visit.headline).to_contain_text("Fault found")
    visit.type("a", "0")
    visit.type("b", "1")
    expect(visit.figure("Code")).to_contain_text("NV18")
    expect(visit.headline).to_contain_text(verdict := re.compile("^Fault found.*wrong"))
    visit.card("doctor").get_by_role("link").click()
    expect(visit.page.locator("h1")).to_have_text("Doctor")
    expect(visit.headline).to_contain_text(verdict)


def test_topology_marks_the_hosts_and_nics_of_a_miswired_cluster(visit):
    visit.open("/topology?system=pasted", "invalid")
    visit.paste("capture", fabric(moved={(2, 0): 1, (2, 1): 0}))
    expect(visit.page.locator("[data-node][data-marked]")).to_have_count(1)
    expect(visit.page.locator("[data-kind=nic][data-marked]")).to_contain_text(["mlx5_0", "mlx5_1"])
    expect(visit.page.locator("svg text", has_text=re.compile("^ant2$"))).to_have_count(1)


def test_drawings_stay_readable_on_a_phone_and_keep_their_place(visit):
    visit.page.set_viewport_size({"width": 360, "height": 740})
    for query in (query_of({"system": "pasted", "capture": THREE_CARDS}), "system=dgx-b200"):
        visit.open(f"/topology?{query}")
        assert visit.unreadable_labels() == []
    last_gpu = visit.page.locator('[data-gpu="7"]')
    last_gpu.click()
    expect(visit.summary).to_contain_text("a second GPU")
    assert 0 < last_gpu.bounding_box()["x"] < 360
    visit.page.get_by_label("Fit to width").check()
    assert visit.page.locator(".gf-drawing svg").bounding_box()["width"] < 360


def test_markup_in_a_pasted_name_stays_text(visit):
    name = "</script><img src=x><b>bold</b>`${1+1}`{{2+2}}"
    visit.open("/topology?system=pasted", "invalid")
    visit.type("capture", f'gpu = "h100-sxm"\nname = "{name}"')
    expect(visit.headline).to_contain_text(name)
    visit.page.get_by_role("link", name="Plan a model on this machine").click()
    expect(visit.headline).to_contain_text(f"Serve llama-3.1-70b on {name}")
    visit.wait_until("done")
    expect(visit.card("upgrade").locator("table")).to_be_visible()
    expect(visit.page.locator(".gf-page :is(img, b)")).to_have_count(0)


def test_a_link_cannot_name_a_file(visit):
    path = FIXTURES / "topology" / "desktop.toml"
    visit.open(f"/topology?system={path}", "invalid")
    expect(visit.error("system")).to_contain_text("Unknown choice")
    visit.open(f"/topology?system=pasted&capture={path}", "invalid")
    expect(visit.error("capture")).not_to_be_empty()


def test_tensor_parallel_goes_from_a_fifth_on_nvlink_to_nearly_half_on_pcie(visit):
    visit.open("/tensor-parallel")
    expect(visit.headline).to_contain_text("On NVLink 4, communication takes 19.8%")
    expect(visit.figure("Compute, textbook")).to_have_text("5.22 ms")
    visit.control("link").get_by_role("button", name="PCIe 5").press("Space")
    expect(visit.headline).to_contain_text("On PCIe 5, communication takes 48.3%")
    visit.press("Long prefill")
    expect(visit.headline).to_contain_text("36.9%")
    visit.open("/tensor-parallel?model=round-8b&tokens=4")
    expect(visit.summary).to_contain_text("hide in that wait")
    widths = visit.page.locator(".gf-meter:not(.gf-muted) .gf-solid").evaluate_all(
        "all => all.map(i => i.style.width)"
    )
    assert widths == widths[:1] * 4
    visit.press("8B at tp 1")
    expect(visit.headline).to_contain_text("sends nothing")
    expect(visit.figure("Compute, textbook")).to_have_text("4.78 ms")


def test_desktop_shares_lanes_and_names_the_chipset_as_the_bottleneck(visit):
    visit.open("/desktop")
    expect(visit.headline).to_contain_text("PCIe 4.0 x8")
    visit.choose("pcie2", "Empty")
    expect(visit.headline).to_contain_text("PCIe 4.0 x16")
    expect(visit.bars("pcie1")).to_have_text("31.5 GB/s")
    visit.choose("pcie3", "RTX 3090")
    expect(visit.summary).to_contain_text("chipset uplink")
    expect(visit.bars("pcie3")).to_have_text("7.88 GB/s")
    expect(visit.card("Better slots")).to_contain_text("pcie2")
    visit.choose("platform", "AMD Threadripper PRO, WRX90")
    expect(visit.bars("pcie3")).to_have_text("31.5 GB/s")
    expect(visit.control("pcie7")).to_be_visible()
    visit.page.get_by_role("link", name="Plan a model on this build").click()
    expect(visit.headline).to_contain_text("Serve qwen3-8b on wrx90")


def test_desktop_moves_a_card_whose_slot_the_new_platform_lacks(visit):
    visit.open("/desktop?platform=am5-x670e&m2_4=nvme")
    visit.choose("platform", all_platforms()["z790"].title)
    expect(visit.page.locator(".gf-note")).to_contain_text("no m2_4: its card moved to m2_2")
    expect(visit.bars("m2_2")).to_have_count(1)
    visit.open("/desktop?platform=z790&m2_2=nvme&m2_3=nvme&m2_4=nvme")
    expect(visit.page.locator(".gf-note")).to_contain_text("taken out")


def test_desktop_says_why_a_bridge_does_not_fit(visit):
    visit.open("/desktop?wiring=bridge&pcie2=a40", "invalid")
    expect(visit.error("wiring")).to_contain_text("the RTX 3090 and the A40 are different models")
    for card, reason in {"Empty": "has one GPU", "RTX 4090": "the RTX 4090 has no NVLink"}.items():
        visit.choose("pcie2", card)
        expect(visit.error("wiring")).to_contain_text(reason)


def test_congestion_starts_at_zero_beside_a_baseline_and_explains_its_terms(visit):
    visit.open("/congestion")
    chart = visit.card("queue").locator(".js-plotly-plot")
    expect(chart.locator(".scatterlayer .trace")).to_have_count(4)
    assert chart.evaluate("plot => plot.data.map(line => [line.x[0], line.y[0]])") == [[0, 0]] * 4
    assert chart.evaluate("plot => plot.layout.xaxis.type") == "linear"
    calm = gpufabric.simulate_traffic(
        gpufabric.load_system("fat-tree-128", network="roce"), "incast", senders=1, size_bytes="2MB"
    )
    expect(visit.bars("RoCE").first).to_have_text(format_time(calm.makespan_s))
    expect(visit.card("The terms").locator("th")).to_contain_text(["ECMP", "PFC", "DCQCN"])


def test_congestion_shows_progress_can_be_cancelled_and_holds_nothing_up(visit, http):
    visit.open("/congestion?traffic=permutation&senders=127&size_bytes=50MB", "busy")
    expect(visit.page.locator(".gf-status")).to_contain_text("%")
    assert http.post("/api/find_path", json={"system": "dgx-h100", "a": 0, "b": 1}).json()["code"] == "NV18"
    visit.press("Cancel")
    expect(visit.headline).to_have_text("Cancelled")
    expect(visit.page.get_by_role("button", name="Run again")).to_be_visible()

    visit.type("size_bytes", "500kB")
    visit.press("Incast")
    run = gpufabric.simulate_traffic(
        gpufabric.load_system("fat-tree-128", network="infiniband"), "incast", senders=127, size_bytes="500kB"
    )
    expect(visit.bars("InfiniBand").last).to_have_text(format_time(run.makespan_s))
    expect(visit.card("queue").locator(".scatterlayer .trace")).to_have_count(4)

    visit.press("Beside another tenant")
    expect(visit.headline).to_contain_text(re.compile(r"^Beside another tenant.* 1\.0\d× as long on"))
    run = gpufabric.simulate_traffic(
        gpufabric.load_system("fat-tree-128", network="roce"),
        "permutation",
        size_bytes="500kB",
        node_stride=2,
        background="tenant",
    )
    expect(visit.bars("RoCE").last).to_have_text(format_time(run.fct_s.mean))

    visit.press("A pipeline's tail latency")
    expect(visit.headline).to_contain_text(re.compile("^At p99.* on TCP$"))
    expect(visit.bars("Calm").first).to_have_text("92 ms")
    expect(visit.bars("Congested").last).to_have_text(re.compile(r"8[4-6]\d ms"))


def test_price_checks_like_for_like_and_shows_the_cliff(visit):
    visit.open("/price")
    expect(visit.figure("Premium")).to_have_text("+15.26%")
    expect(visit.figure("Like for like")).to_have_text("Yes")
    expect(visit.card("ladder")).to_contain_text(re.compile(r"9× less\s*50 GB/s.*3\.72× and 18×"))
    expect(visit.card("Hopper").locator("td:last-child")).to_have_text(["2×", "9×", "18×", "18×"])
    visit.try_the_suggestion()
    expect(visit.figure("Like for like")).to_have_text("No")
    expect(visit.summary).to_contain_text("EBS")


def test_the_pages_link_to_each_other_and_fit_a_phone(visit):
    visit.page.set_viewport_size({"width": 360, "height": 740})
    visit.page.emulate_media(color_scheme="dark")
    visit.open("/price")
    deciding = ["Plan", "Doctor", "Network design", "Topology", "Desktop", "Price"]
    teaching = ["Links", "Ring", "Tensor parallel", "Congestion"]
    for group, titles in {"Decide": deciding, "Learn": teaching}.items():
        expect(visit.page.get_by_role("navigation", name=group).get_by_role("link")).to_have_text(titles)
    for title in (*deciding, *teaching):
        visit.go_to(title)
        visit.wait_until("done")
        assert visit.page.evaluate("document.documentElement.scrollWidth") <= 360, title
        assert visit.unreadable_labels() == [], title


def test_a_report_is_one_file_that_draws_its_charts(visit, cli, tmp_path):
    report = tmp_path / "plan.html"
    cli("plan", "llama-3.1-8b", "--system", "dgx-h100", "--report", report)
    visit.origin = report.as_uri()
    visit.page.goto(visit.origin)
    expect(visit.page.locator(".scatterlayer .trace")).to_have_count(1)
    assert visit.requests == [report.as_uri()]
