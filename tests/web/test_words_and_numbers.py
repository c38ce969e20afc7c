"""How a page reads typed numbers and uploads, and words the library's advice."""

import gzip

import pytest

from gpufabric import InputError
from gpufabric.web import uploads
from gpufabric.web.typed_numbers import plain_number
from gpufabric.web.wording import Term, Wording

WORDING = Wording(
    {
        "nodes": Term("Nodes"),
        "tpot_s": Term("TPOT target"),
        "input_len": Term("Input tokens"),
        "usd_per_hour": Term("Price"),
        "gpu": Term("GPU model", {"h100-sxm": "H100 SXM"}),
        "weights": Term("Weights", {"int4": "int4"}, is_shown=False),
        "separate_prefill": Term("Disaggregated", {"true": "Always", "false": "Never"}),
    }
)


@pytest.mark.parametrize(
    ("setting", "typed", "plain"),
    [
        ("input_len", "2,048", "2048"),
        ("input_len", "8k", "8192"),
        ("seq_len", " 1.5 K", "1536"),
        ("rate", "8k", "8000"),
        ("usd_per_hour", "$2", "2"),
        ("rival_usd_per_hour", "$ 1,250.50", "1250.5"),
        ("node_usd", "$0.3M", "300000"),
        ("cached_share", "60%", "0.6"),
    ],
)
def test_numbers_as_people_type_them(setting, typed, plain):
    assert plain_number(setting, typed) == plain


@pytest.mark.parametrize(
    ("setting", "typed"),
    [
        ("size_bytes", "8k"),
        ("tpot_s", "2m"),
        ("rival_ram", "64k"),
        ("nodes", "$2"),
        ("nodes", "50%"),
        ("usd_per_hour", "$2,50"),
        ("nics_per_node", "4,8"),
        ("tokens", "15T"),
    ],
)
def test_other_text_is_left_to_the_library(setting, typed):
    assert plain_number(setting, typed) == typed


@pytest.mark.parametrize("typed", ["1.000", "1,500k"])
def test_a_mark_that_could_mean_two_things_is_refused(typed):
    with pytest.raises(InputError, match="thousands or decimals"):
        plain_number("input_len", typed)


@pytest.mark.parametrize(
    ("advice", "reworded"),
    [
        ("Loosen --tpot, or lower input_len.", "Loosen “TPOT target”, or lower “Input tokens”."),
        ("Give one with --set usd_per_hour=N.", "Give one with “Price”."),
        ("Add --gpu h100-sxm.", "Add “GPU model” = H100 SXM."),
        ("Name it with --gpu to go on.", "Name it with “GPU model” to go on."),
        ("It fits (--nodes 2 --weights int4).", "It fits (“Nodes” = 2, “Weights” = int4)."),
        ("Simpler (--no-separate-prefill)", "Simpler (“Disaggregated” = Never)"),
        ("It is bf16 (--kv-dtype), as stored (--weights).", "It is bf16, as stored."),
        ("It fits (--kv-dtype fp8). Yes.", "It fits (--kv-dtype fp8, on the command line). Yes."),
        ("Add --set p2p=true --set nic_gbps=200.", "Add p2p = true, nic_gbps = 200 in a system file."),
        ("Two (set sockets to change it).", "Two (set a system file's sockets to change it)."),
    ],
)
def test_advice_names_the_controls(advice, reworded):
    assert WORDING(advice) == reworded


@pytest.mark.parametrize(
    "text",
    [
        "Drop --enforce-eager (--cpu-offload-gb).",
        "Run `sbatch --nodes 2`.",
        "That is in runs/input_len.json, not 'input_len'.",
        "`gpufabric plan` with --train --nodes 2 gives its command.",
    ],
)
def test_commands_other_tools_flags_and_users_names_stay(text):
    assert WORDING(text) == text


def test_uploads_are_unpacked_kept_apart_and_limited(monkeypatch):
    setting = ""
    for data in (b"one", gzip.compress(b"two"), b"one"):
        setting = uploads.with_file(uploads.uploaded(setting), "run.log", data)
    files = uploads.uploaded(setting)
    assert [(each.name, each.text) for each in files] == [("run.log", "one"), ("another run.log", "two")]
    monkeypatch.setattr(uploads, "MAX_FILES", 2)
    with pytest.raises(InputError, match="third was left out"):
        uploads.with_file(files, "third", b"three")
