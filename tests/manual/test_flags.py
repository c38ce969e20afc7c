"""Every flag in the manual's prose and tables exists on the command that it is said of."""

import re

import pytest
import typer
from support import ROOT

from gpufabric.cli.commands import app

GROUP = typer.main.get_command(app)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def flags_of(command):
    return {"--help", *(flag for each in command.params for flag in each.opts + each.secondary_opts)}


FLAGS = {name: flags_of(GROUP.get_command(None, name)) for name in GROUP.list_commands(None)}
ALL_FLAGS = flags_of(GROUP).union(*FLAGS.values())

# The commands that a page is about. Any other page is about those that it shows, or about all.
SUBJECTS = {
    "sweeps.md": "sweep",
    "fleets.md": "plan",
    "serving.md": "replay",
    "design.md": "design",
    "acceptance.md": "acceptance doctor",
}
ABOUT_ALL = ("commands.md", "limits.md", "accuracy.md", "code.md", "speed.md", "explorer.md")
OTHER_TOOLS = re.compile(
    r"vLLM|SGLang|TensorRT|llama\.cpp|Megatron|torchtitan|TRL|nccl-tests|Slurm|"
    r"`(vllm|llama-|nvidia-smi|rocm-smi|sbatch|srun)|\w\.py\b"
)
# Flags of other tools and of the benchmark scripts, in passages that do not name the tool.
FOREIGN = {"--max-concurrency", "--nodelist", "--check", "-v", "-x", "-Z"}
FLAG = re.compile(r"(?<![\w-])(?:--[a-z][\w-]*|-[a-zA-Z]\b)")


def passages(text):
    """Each paragraph, and each row of a table with its heading. Blocks of commands are run elsewhere."""
    for paragraph in re.sub(r"(?ms)^```.*?^```", "", text).split("\n\n"):
        first, *rows = paragraph.strip().splitlines() or [""]
        yield from (f"{first} {row}" for row in rows) if first.startswith("|") else [paragraph]


def commands_named(text):
    return set(re.findall(r"(?:`|gpufabric )(\w+)(?=[` ])", text)) & FLAGS.keys()


def unknown_flags(name, text):
    shown = () if name in ABOUT_ALL else commands_named(text)
    subjects = set(SUBJECTS.get(name, "").split() or shown)
    for passage in passages(text):
        known = set().union(*(FLAGS[each] for each in subjects | commands_named(passage)))
        for span in re.findall(r"`([^`]+)`", passage):
            first, *_ = span.removeprefix("gpufabric ").split() or [""]
            if first in FLAGS:
                yield from (f"{first} {flag}" for flag in FLAG.findall(span) if flag not in FLAGS[first])
            elif first.startswith("-"):
                missing = set(FLAG.findall(span)) - FOREIGN - (known if subjects else ALL_FLAGS)
                yield from () if OTHER_TOOLS.search(passage) else missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_exists(page):
    assert list(unknown_flags(page.name, page.read_text(encoding="utf-8"))) == []


def test_a_flag_of_another_command_is_caught():
    text = "`-o FILE` names it, or `--csv`.\n\n`topo` takes `-o`, not `topo --csv`.\n\nvLLM has `--dtype`."
    assert list(unknown_flags("sweeps.md", text)) == ["-o", "topo --csv"]
