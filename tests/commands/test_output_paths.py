"""No command loses a user's file, or works for minutes before it finds that it cannot write."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import FIXTURES

import gpufabric
from gpufabric.cli.commands import app

GROUP = typer.main.get_command(app)
OUTPUT_FLAGS = [
    (name, option.opts[0])
    for name in GROUP.list_commands(None)
    for option in GROUP.get_command(None, name).params
    if getattr(option, "rich_help_panel", None) == "Output" and option.metavar and "FILE" in option.metavar
]
GRID = 'systems = ["mine.toml"]\n[[jobs]]\nkind = "collective"\nop = "all_reduce"\nsize = {}\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    gpufabric.save_system(gpufabric.load_system("dgx-h100", nodes=2), "mine.toml")
    Path("flows.csv").write_text("src,dst,bytes,start_us\n0,9,1000,0\n")
    Path("g.toml").write_text(GRID.format('"1MiB"'))
    Path("link.toml").symlink_to("mine.toml")
    Path("twin.toml").hardlink_to("mine.toml")
    shutil.copy(FIXTURES / "captures/x570_three_cards.txt", "topo.txt")
    shutil.copy(FIXTURES / "prices/quotes.toml", "quotes.toml")
    for name in ("logs", "model"):
        Path(name).mkdir()
    shutil.copy(FIXTURES / "diagnosis/two_nodes.log", "logs/run.log")
    Path("model/config.json").write_text(
        '{"model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4,'
        ' "num_attention_heads": 8, "vocab_size": 32000}'
    )
    Path("model/model.safetensors").write_bytes(b"not whole")
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "typed",
    [
        "simulate flows.csv -s mine.toml --csv flows.csv",
        "simulate flows.csv -s mine.toml --queue-csv logs/../flows.csv",
        "sweep g.toml --csv g.toml",
        "sweep g.toml --results g.toml",
        "sweep g.toml --csv mine.toml",
        "collective all_reduce 1M -s mine.toml --csv link.toml",
        "collective all_reduce 1M -s link.toml --report ~/mine.toml",
        "path mine.toml 0 1 --svg twin.toml",
        "topo topo.txt -o topo.txt",
        "acceptance mine.toml -o mine.toml",
        "calibrate mine.toml logs/run.log -o logs/run.log",
        "doctor logs --report logs/run.log",
        "train model -s dgx-h100 --trace model/config.json",
        "infer model -s dgx-h100 --report model/model.safetensors",
        "design model -s mine.toml --quotes quotes.toml -o quotes.toml",
    ],
)
def test_an_input_is_never_overwritten(cli, typed):
    before = contents()
    assert "would overwrite a file that this command reads" in cli(*typed.split(), status=2).err
    assert contents() == before


def test_nor_is_a_file_behind_standard_input(cli, monkeypatch):
    with Path("topo.txt").open() as capture:
        monkeypatch.setattr(sys, "stdin", capture)
        assert "--svg topo.txt would overwrite" in cli("topo", "-", "--svg", "topo.txt", status=2).err


@pytest.mark.parametrize(
    "typed",
    [
        "topo dgx-h100 --svg out --report logs/../out",
        "topo dgx-h100 -o mine.toml --svg link.toml",
        "sweep g.toml --csv g.results.jsonl",
        "sweep g.toml --report g.results.csv",
    ],
)
def test_two_outputs_never_share_a_file(cli, typed):
    before = contents()
    assert "are the same file" in cli(*typed.split(), status=2).err
    assert contents() == before


def test_a_system_file_is_updated_in_place(cli):
    cli("topo", "link.toml", "--nodes", "4", "-o", "mine.toml")
    cli("calibrate", "mine.toml", "logs", "-o", "mine.toml")
    updated = gpufabric.load_system("mine.toml")
    assert updated.node_count == 4
    assert updated.calibration


def test_a_report_kept_among_the_logs_is_replaced_and_a_device_takes_any_output(cli):
    for _ in range(2):
        cli("doctor", "logs", "--report", "logs/report.html")
    assert "<html" in Path("logs/report.html").read_text()
    cli("topo", "dgx-h100", "--svg", "/dev/null", "--report", "/dev/null")


@pytest.mark.parametrize(("command", "flag"), OUTPUT_FLAGS)
def test_every_output_is_checked_before_anything_is_read(cli, command, flag):
    assert "Cannot write missing/out" in cli(command, flag, "missing/out", status=2).err


@pytest.mark.parametrize("path", ["logs", "g.toml/out", "loop", "x" * 300])
def test_a_path_that_cannot_be_written_stops_a_sweep_before_it_starts(cli, path):
    Path("loop").symlink_to("loop")
    before = contents()
    for flag in ("--csv", "--results"):
        assert f"Cannot write {path}" in cli("sweep", "g.toml", flag, path, status=2).err
    assert contents() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "typed", ["topo dgx-h100 -o", "list gpus --report", "sweep g.toml --csv rows.csv --results"]
)
def test_a_full_disk_exits_1_and_names_the_file(cli, typed):
    assert "Cannot write /dev/full: No space left" in cli(*typed.split(), "/dev/full", status=1).err


def test_a_sweep_that_fills_its_disk_resumes(cli):
    Path("g.toml").write_text(GRID.format([2**power for power in range(10, 20)]))
    stopped = subprocess.run(
        [sys.executable, "-B", "-m", "gpufabric", "sweep", "g.toml", "--workers", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 1
    assert stopped.stderr.startswith("Error: Cannot write g.results.jsonl: File too large.")
    resumed = cli("sweep", "g.toml", "--workers", "1", "--json").json
    assert resumed["reused"] > 0
    assert len(resumed["rows"]) == 10
