"""The command as a shell meets it: interrupted, piped and completed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLAN = ["plan", "llama-3.1-8b", "--system", "dgx-h100"]

# Sends Ctrl-C at the first audit event whose name and subject hold the given words.
INTERRUPTED_AT = """
import signal, sys
from gpufabric.cli.app import main

signal.signal(signal.SIGINT, signal.default_int_handler)
moment = sys.argv[1].split()

def interrupt(event, details):
    if moment and event == moment[0] and moment[1] in str(details[0]):
        moment.clear()
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
main(sys.argv[2:])
"""


def python(*arguments, **settings):
    return subprocess.run([sys.executable, *arguments], text=True, stderr=subprocess.PIPE, **settings)


@pytest.mark.parametrize(
    "moment", ["import typer", "import pydantic_core", "import rich", "os.rename partial"]
)
def test_ctrl_c_is_quiet_and_leaves_the_old_file(tmp_path, moment):
    page = tmp_path / "page.html"
    page.write_text("as it was")
    run = python("-c", INTERRUPTED_AT, moment, "topo", "dgx-h100", "--report", page)
    assert (run.returncode, run.stderr) == (130, "")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["as it was"]


def test_nothing_heavy_loads_before_ctrl_c_is_handled():
    script = "import sys, gpufabric.cli.app; print(*sys.modules)"
    loaded = python("-c", script, stdout=subprocess.PIPE).stdout.split()
    assert "gpufabric.cli.app" in loaded
    assert not {"typer", "rich", "pydantic", "numpy"} & set(loaded)


def test_a_result_displays_after_a_bare_import_and_loads_the_views_only_then():
    script = (
        "import sys, gpufabric; path = gpufabric.find_path('dgx-h100', 0, 1); "
        "print('gpufabric.views' in sys.modules, '<svg' in path._repr_html_())"
    )
    assert python("-c", script, stdout=subprocess.PIPE).stdout.split() == ["False", "True"]


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_reader_that_leaves_causes_no_traceback(form):
    reader, writer = os.pipe()
    os.close(reader)
    run = python("-m", "gpufabric", *PLAN, *form, stdout=writer)
    os.close(writer)
    assert (run.returncode, run.stderr) == (1, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_message():
    with Path("/dev/full").open("w") as full:
        run = python("-m", "gpufabric", "list", "systems", stdout=full)
    assert (run.returncode, run.stderr) == (
        1,
        "Error: Cannot write standard output: No space left on device.\n",
    )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("cal", "calibrate"),
        ("plan llama-3.1-7", "llama-3.1-70b"),
        ("plan qwen3-32b --system dgx-h1", "dgx-h100"),
        ("infer qwen3-32b -s p5.48", "p5.48xlarge"),
        ("topo am4-b", "am4-b550"),
        ("train m --gpu h100-s", "h100-sxm"),
        ("infer m --eng", "--engine"),
        ("infer m --engine sg", "sglang"),
        ("infer m --weights q4_k_", "q4_k_m"),
        ("simulate incast --network ro", "roce"),
        ("topo x --set nic_", "nic_gbps="),
        ("price m5n.24", "m5n.24xlarge"),
    ],
)
def test_completion_offers_what_starts_with_the_word(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_GPUFABRIC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"gpufabric {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    words = cli().out.split()
    assert offered in words
    assert all(word.startswith(typed.split()[-1]) for word in words)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_completion_script_works_in_bash():
    script = """
        eval "$(gpufabric --show-completion; true)"
        COMP_WORDS=(gpufabric topo gb200-) COMP_CWORD=2
        _gpufabric_completion gpufabric
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, text=True, capture_output=True
    )
    assert "gb200-nvl72" in run.stdout.split()
