"""A real server on loopback, and a browser tab used as a person would use it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

PATIENCE_S = 120
"""The first simulation compiles the engines, perhaps on a busy machine."""


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    folder: Path
    log: Path

    def output(self):
        return self.log.read_text()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE_S)


@contextmanager
def running_server(folder, *flags):
    command = [sys.executable, "-m", "gpufabric", "explore", "--port", "0", *flags]
    # NiceGUI changes its ways where it sees pytest's variable, and the hub must never be called.
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"} | {
        "HF_HUB_OFFLINE": "1"
    }
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            address = re.search(r"http://[\d.:]+", process.stdout.readline().decode())
            assert address, Path(log.name).read_text()
            yield Server(process, address[0], folder, Path(log.name))
        finally:
            process.kill()


class Visit:
    def __init__(self, page, origin):
        self.page, self.origin = page, origin
        self.errors, self.requests = [], []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.summary = page.locator(".gf-summary")
        self.headline = self.summary.locator("h2")

    def is_own(self, url):
        return url.startswith(("data:", "blob:")) or urlsplit(url).netloc == urlsplit(self.origin).netloc

    def open(self, path, state="done"):
        self.page.goto(path if path.startswith("http") else self.origin + path)
        self.wait_until(state)
        return self

    def wait_until(self, state):
        expect(self.summary).to_have_attribute("data-state", state)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def try_the_suggestion(self):
        self.page.get_by_role("button", name=re.compile("^Try: ")).click()

    def control(self, setting):
        return self.page.locator(f'[data-setting="{setting}"]')

    def type(self, setting, text):
        self.control(setting).locator("input, textarea").fill(text)

    def paste(self, setting, text):
        """From the clipboard, since typing thousands of lines takes Chromium minutes."""
        self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        area = self.control(setting).locator("textarea")
        area.press("ControlOrMeta+a")
        area.press("ControlOrMeta+v")

    def upload(self, setting, *paths):
        self.control(setting).locator("input[type=file]").set_input_files(paths)

    def go_to(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title, exact=True).click()
        expect(self.page.locator("h1")).to_have_text(title)

    def copied_link(self):
        self.press("Copy link")
        expect(self.page.locator(".gf-header")).to_contain_text("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")

    def downloaded(self, file_name):
        with self.page.expect_download() as download:
            self.press(f"Download {file_name}")
        assert download.value.suggested_filename == file_name, download.value.suggested_filename
        return Path(download.value.path())

    def choose(self, setting, label):
        """From a menu that can be searched."""
        field = self.control(setting).locator("input")
        field.click()
        field.fill(label)
        self.page.get_by_role("option", name=label, exact=True).click()
        expect(self.page.get_by_role("listbox")).to_have_count(0)

    def choose_by_keyboard(self, setting, label):
        field = self.control(setting).locator("input")
        field.fill(label)
        expect(self.page.get_by_role("option")).to_have_text([label])
        field.press("ArrowDown")
        field.press("Enter")

    def error(self, setting):
        return self.control(setting).locator(".gf-error")

    def card(self, title):
        return self.page.locator(".gf-card").filter(has=self.page.locator("h2", has_text=title))

    def figure(self, label):
        return (
            self.summary.locator("dl > div").filter(has=self.page.locator("dt", has_text=label)).locator("dd")
        )

    def bars(self, title):
        return (
            self.page.locator(".gf-group")
            .filter(has=self.page.locator("b", has_text=title))
            .locator(".gf-value")
        )

    def unreadable_labels(self):
        """Those of the drawings that are too small, cut short, or wider than their device."""
        return self.page.locator(".gf-scroll > svg text").evaluate_all("""texts => texts.filter(text => {
            const { a, b } = text.getScreenCTM();
            const size_px = text.getAttribute("font-size") * Math.hypot(a, b);
            const box = text.parentNode.matches("[data-device]") && text.parentNode.querySelector("rect");
            const overflows = box && text.getBBox().width > box.getBBox().width + 2;
            return size_px < 8 || overflows || text.textContent.endsWith("…");
        }).map(text => text.textContent)""")
