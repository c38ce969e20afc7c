"""Runs a launch script in Bash on each of its nodes, and records the programs that it would start."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

# With nothing else on the path, Bash hands every program to this function.
_RECORDER = """
command_not_found_handle() {
  local record="$LOG/$BASHPID"
  env -0 >"$record.env"
  printf '%s\\0' "$@" >"$record.argv"
}
trap() { :; }
wait() { builtin wait; }
set -eu
"""
_REAL_PROGRAMS = ("cat", "env", "mktemp")

needs_shellcheck = pytest.mark.skipif(
    not (shutil.which("shellcheck") or os.environ.get("CI")), reason="needs shellcheck on the path"
)


@dataclass(frozen=True)
class Process:
    node: int
    argv: list
    environment: dict
    """Only what the script itself set."""
    files: dict
    """The text of each file that the script wrote and that an argument names."""

    def value(self, flag, default=None):
        return self.argv[self.argv.index(flag) + 1] if flag in self.argv else default


def host(node):
    return f"node{node}.example"


def started(script, nodes=1, only=None, **variables):
    """`only` picks some of the nodes. The variables are those that the user must set."""
    place = {"NODES": " ".join(map(host, range(nodes))), "MASTER_ADDR": host(0)}
    return [
        process
        for node in (range(nodes) if only is None else only)
        for process in _on_node(script, node, {**place, "NODE_RANK": str(node), **variables})
    ]


def _on_node(script, node, variables):
    with tempfile.TemporaryDirectory() as folder:
        log, programs, work = (Path(folder, name) for name in ("log", "bin", "work"))
        for each in (log, programs, work):
            each.mkdir()
        for name in _REAL_PROGRAMS:
            (programs / name).symlink_to(shutil.which(name))
        given = {"LOG": str(log), "PATH": str(programs), "TMPDIR": str(work), **variables}
        command = [shutil.which("bash"), "-c", _RECORDER + script]
        run = subprocess.run(command, env=given, cwd=work, capture_output=True, text=True, timeout=60)
        assert (run.returncode, run.stderr) == (0, ""), run.stderr
        records = sorted(log.glob("*.argv"), key=lambda path: int(path.stem))
        return [_process(node, path, work, {*given, "PWD", "SHLVL", "_"}) for path in records]


def _process(node, record, work, inherited):
    argv = record.read_text().split("\0")[:-1]
    pairs = (line.split("=", 1) for line in record.with_suffix(".env").read_text().split("\0")[:-1])
    written = (word for word in argv if os.path.isfile(work / word))  # noqa: PTH113 (it never raises)
    files = {word: (work / word).read_text() for word in written if (work / word).is_relative_to(work)}
    return Process(node, argv, {name: value for name, value in pairs if name not in inherited}, files)
