"""The Doctor and Network design pages, in Chromium."""

import gzip
import re

from benchmark_files import saved_as_estimated
from playwright.sync_api import expect
from support import FIXTURES
from web.test_pages import THREE_CARDS

import gpufabric
from gpufabric.units import MIB, format_time, format_usd

LOG = FIXTURES / "diagnosis" / "two_nodes.log"


def test_doctor_judges_an_upload_and_hands_over_the_calibrated_system(visit, tmp_path):
    (packed := tmp_path / "<i>run.log.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    visit.open("/doctor?system=dgx-h100&nodes=2")
    with visit.page.expect_file_chooser() as chooser:
        visit.control("files").locator(".q-uploader__header").click(position={"x": 30, "y": 20})
    chooser.value.set_files(packed)
    machine = gpufabric.load_system("dgx-h100", nodes=2)
    expect(visit.headline).to_have_text(gpufabric.diagnose(machine, LOG).verdict)
    expect(visit.card("Measured")).to_contain_text(packed.name)
    expect(visit.card("Bus bandwidth").locator(".scatterlayer .trace")).to_have_count(2)

    gpufabric.save_system(gpufabric.calibrate(machine, LOG), expected := tmp_path / "expected.toml")
    assert visit.downloaded("calibrated.toml").read_text() == expected.read_text()
    visit.open(visit.copied_link())
    expect(visit.control("files")).to_contain_text(packed.name)
    visit.press("Remove files")
    expect(visit.headline).to_contain_text("No fault found in the wiring")


def test_doctor_judges_a_benchmark_once_its_job_is_given(visit):
    estimate = gpufabric.predict_inference("dgx-h100", "llama-3.1-8b", gpus=1, concurrency=8)
    visit.open("/doctor?system=dgx-h100&gpus=1&tp=1&concurrency=8")
    visit.paste("logs", saved_as_estimated(estimate, 1.1, model_id="ours"))
    expect(visit.card("Findings")).to_contain_text("with “Model”")
    visit.choose("model", "llama-3.1-8b")
    expect(visit.card("Measured")).to_contain_text(format_time(estimate.tpot_s))
    assert "software_calibration" in visit.downloaded("calibrated.toml").read_text()


def test_doctor_refuses_what_it_cannot_read_and_opens_no_path(visit, tmp_path):
    visit.open("/doctor")
    visit.paste("logs", str(LOG))
    expect(visit.error("logs")).to_contain_text("the paste is not")
    visit.paste("logs", THREE_CARDS)
    expect(visit.headline).to_contain_text("behind the chipset")
    (binary := tmp_path / "core").write_bytes(b"abc\0\1\2\x80" * 9)
    (large := tmp_path / "large.log").write_bytes(b"x" * 4 * MIB)
    visit.upload("files", binary, large)
    for reason in ("core is binary", "larger than 4 MiB"):
        expect(visit.control("files")).to_contain_text(reason)


def test_design_gives_the_librarys_winner_and_its_system_file(visit, tmp_path):
    visit.open("/design?model=llama-3.1-8b&nodes=8&network=roce")
    expect(visit.summary).to_contain_text("“$ per NIC”")
    visit.page.get_by_text("Your quotes").click()
    for name, typed in {"node_usd": "$300k", "gpu_usd": "0", "switch_usd": "20,000"}.items():
        visit.type(name, typed)
    best = gpufabric.design_network(
        gpufabric.load_system("dgx-h100", nodes=8),
        "llama-3.1-8b",
        train=True,
        network="roce",
        quotes={"node_usd": 3e5, "gpu_usd": 0, "switch_usd": 2e4},
    ).candidates[0]
    expect(visit.card("The best design")).to_contain_text(format_usd(best.bill.usd))
    expect(visit.headline).to_have_text(f"{best.name} makes a token cheapest")
    gpufabric.save_system(best.system, expected := tmp_path / "expected.toml")
    assert visit.downloaded("network.toml").read_text() == expected.read_text()

    visit.paste("quotes", str(FIXTURES / "prices" / "quotes.toml"))
    expect(visit.error("quotes")).to_contain_text("not valid TOML")
    visit.open("/design?nodes=1", "invalid")
    expect(visit.error("nodes")).to_contain_text(re.compile("several nodes.*with “Nodes”"))
