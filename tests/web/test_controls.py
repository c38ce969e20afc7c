"""What all pages share, in Chromium: menus, numbers, the address, and the wording of advice."""

import random
import re

from playwright.sync_api import expect
from web.test_pages import THREE_CARDS


def test_a_typed_name_is_chosen(visit):
    visit.open("/topology?system=2x-rtx-3090-nvlink")
    box = visit.control("system").locator("input")

    def enter(text, key="Enter"):
        box.click()
        box.fill(text)
        box.press(key)

    # The present choice holds this name too, and is the one that the menu highlights.
    for typed, name in {
        "2x-rtx-3090": "2x-rtx-3090",
        "DGX-B200": "dgx-b200",
        "gb200-nvl7": "gb200-nvl72",
    }.items():
        enter(typed)
        expect(visit.headline).to_contain_text(f"{name} has")
        expect(box).to_have_value(name)
        expect(visit.page.get_by_role("listbox")).to_have_count(0)
    enter("dgx-a100", "Tab")
    expect(visit.headline).to_contain_text("dgx-a100 has")
    enter("dgx-h10o")
    expect(visit.error("system")).to_contain_text("Did you mean dgx-h100")
    expect(visit.page.locator(".gf-card")).to_have_count(0)
    visit.choose("system", "dgx-h100")
    expect(visit.headline).to_contain_text("dgx-h100 has")

    visit.open("/doctor?nodes=2")
    short_menu = visit.control("network").get_by_role("combobox")
    short_menu.press_sequentially("RoCE")
    short_menu.press("Enter")
    expect(visit.page).to_have_url(re.compile("network=roce"))


def test_a_paste_comes_back_however_long(visit):
    long_one = f'gpu = "h100-sxm"\n# {random.Random(0).randbytes(30_000).hex()}'
    for text in (THREE_CARDS, long_one):
        visit.open("/topology?system=pasted", "invalid")
        area = visit.control("capture").locator("textarea")
        visit.paste("capture", text)
        visit.try_the_suggestion()
        expect(visit.headline).to_contain_text("both CPUs")
        visit.page.go_back()
        expect(area).to_have_value(text)
        visit.wait_until("done")

        visit.paste("capture", f"{text}\n")
        visit.go_to("Ring")
        visit.wait_until("done")
        visit.go_to("Topology")
        expect(area).to_have_value(f"{text}\n")


def test_copy_link_has_what_was_just_typed(visit):
    visit.open("/ring")
    # In one go, so that the server cannot answer in between.
    visit.control("size_bytes").locator("input").evaluate("""box => {
        box.focus();
        box.value = "7MB";
        box.dispatchEvent(new Event("input"));
        const button = document.querySelector(".gf-header [data-copy]");
        button.focus();
        button.click();
    }""")
    expect(visit.page.locator(".gf-header")).to_contain_text("Copied")
    assert visit.page.evaluate("navigator.clipboard.readText()") == f"{visit.origin}/ring?size_bytes=7MB"


def test_numbers_are_read_as_people_write_them_and_the_reading_is_shown(visit):
    visit.open("/?model=llama-3.1-8b&input_len=8k&output_len=2,048&usd_per_hour=$2")
    expect(visit.control("input_len")).to_contain_text("Read as 8192")
    expect(visit.summary).to_contain_text("$2.00 per hour")
    written_so = visit.summary.locator("dl").inner_text()
    visit.open("/?model=llama-3.1-8b&input_len=8192&output_len=2048&usd_per_hour=2")
    assert visit.summary.locator("dl").inner_text() == written_so
    visit.type("input_len", "1.000")
    expect(visit.error("input_len")).to_contain_text("thousands or decimals")


def test_advice_names_the_pages_own_controls(visit):
    visit.open("/links?size_bytes=0", "invalid")
    expect(visit.error("size_bytes")).to_contain_text("“Gradients” should be a size")
    visit.open("/?system=dgx-h100&objective=cost", "invalid")
    expect(visit.summary).to_contain_text("with “$ per node-hour”")
    visit.open("/?system=2x-rtx-4090")
    expect(visit.page.locator(".gf-results")).to_contain_text("(“Weights” = int4)")
    visit.open("/topology?system=pasted", "invalid")
    visit.paste("capture", 'gpu = "h100-sxm"\ngpus_per_node = 0')
    expect(visit.error("capture")).to_contain_text("gpus_per_node should be")
