"""What holds for every command and every result."""

import dataclasses
import re
from collections import Counter, defaultdict

import pytest
import typer
from support import ROOT

import gpufabric
from gpufabric.cli.commands import app
from gpufabric.views.report import Bullets, Facts, Text, describe

LOG = "examples/two-nodes/slow.log"
QUOTES = "tests/fixtures/prices/quotes.toml"
JOB = ("dgx-h100", "llama-3.1-8b")
CLUSTER = "--system dgx-h100 --nodes 2"
SECTIONS = ["Likely range", "Limit", "Notes", "Cost", "Ruled out", "Assumed", "Launch", "Benchmark"]


def cluster():
    return gpufabric.load_system("dgx-h100", nodes=2)


def fleet():
    return gpufabric.plan_fleet("p5.48xlarge", "llama-3.1-8b", rate=2, tpot_s=0.03, tp=1, pp=1)


RESULTS = {
    "plan llama-3.1-8b -s dgx-h100": lambda: gpufabric.plan_inference(*JOB),
    "plan llama-3.1-8b -s dgx-h100 --train": lambda: gpufabric.plan_training(*JOB),
    "plan llama-3.1-8b -s p5.48xlarge --rate 2 --tpot 30ms --tp 1 --pp 1": fleet,
    "plan llama-3.1-8b --cheapest --provider nebius": lambda: gpufabric.cheapest_inference(
        "llama-3.1-8b", provider="nebius"
    ),
    "plan llama-3.1-8b --cheapest --train --provider nebius": lambda: gpufabric.cheapest_training(
        "llama-3.1-8b", provider="nebius"
    ),
    "infer llama-3.1-8b -s dgx-h100 --tp 4": lambda: gpufabric.predict_inference(*JOB, tp=4),
    "infer llama-3.1-8b -s dgx-h100 --what-if": lambda: gpufabric.what_if(gpufabric.predict_inference, *JOB),
    "train llama-3.1-8b -s dgx-h100 --tp 2 --pp 4": lambda: gpufabric.predict_training(*JOB, tp=2, pp=4),
    "path dgx-h100 0 6": lambda: gpufabric.find_path("dgx-h100", 0, 6),
    f"doctor {LOG} -s dgx-h100": lambda: gpufabric.diagnose("dgx-h100", LOG),
    "collective all_reduce 1GiB -s dgx-h100": lambda: gpufabric.predict_collective(
        "dgx-h100", "all_reduce", 2**30
    ),
    f"simulate incast {CLUSTER} --fidelity packet": lambda: gpufabric.simulate_traffic(cluster(), "incast"),
    f"simulate incast {CLUSTER} --network all": lambda: gpufabric.compare_networks(cluster(), "incast"),
    "replay 50 llama-3.1-8b -s dgx-h100 --rate 5": lambda: gpufabric.simulate_serving(*JOB, 50, rate=5),
    "price m5.24xlarge m5n.24xlarge": lambda: gpufabric.compare_instances("m5.24xlarge", "m5n.24xlarge"),
    "price --transfer 50TB": lambda: gpufabric.price_transfer("50TB"),
    f"price --own dgx-h100 --quotes {QUOTES}": lambda: gpufabric.price_ownership("dgx-h100", QUOTES),
}


def sentences_of(report):
    for block in report.blocks:
        match block:
            case Text():
                texts = [block.text]
            case Bullets():
                texts = block.items
            case Facts():
                texts = [value for _, value in block.rows]
            case _:
                texts = []
        yield from (
            each for text in texts for each in re.split(r"(?<=[.:]) (?=[A-Z])", text) if each.endswith(".")
        )


@pytest.mark.parametrize("line", RESULTS)
def test_a_result_is_the_same_in_json_at_80_columns_and_in_a_notebook(cli, monkeypatch, line):
    monkeypatch.chdir(ROOT)
    result, arguments = RESULTS[line](), line.split()
    as_json = cli(*arguments, "--json")
    assert set(as_json.json) <= {field.name for field in dataclasses.fields(result)}
    assert as_json.json == result.to_dict()
    assert "node_classes" not in as_json.out, "a result names its system, without the whole graph"

    assert "<table" in result._repr_html_()
    report = describe(result)
    shown = cli(*arguments).out
    assert shown.startswith(report.title[:40])
    assert "\x1b" not in shown
    assert max(map(len, shown.partition("\nLaunch\n")[0].splitlines())) <= 80

    places = [SECTIONS.index(block.title) for block in report.blocks if block.title in SECTIONS]
    assert places == sorted(places)
    assert [sentence for sentence, count in Counter(sentences_of(report)).items() if count > 1] == []


def test_systems_models_and_candidates_display_in_a_notebook():
    for plan in (gpufabric.plan_inference(*JOB), gpufabric.plan_training(*JOB)):
        assert "<h3>Launch</h3>" in plan.candidates[1]._repr_html_()
        assert plan.candidates[1].to_dict() == plan.to_dict()["candidates"][1]
    assert "<svg" in cluster()._repr_html_()
    assert "Parameters" in gpufabric.load_model("llama-3.1-8b")._repr_html_()


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    group, metavars = typer.main.get_command(app), defaultdict(set)
    for name in group.list_commands(None):
        for option in group.get_command(None, name).params:
            for flag in option.opts if option.param_type_name == "option" else ():
                metavars[flag].add(option.metavar)
    assert {flag: kinds for flag, kinds in metavars.items() if len(kinds) > 1} == {}


@pytest.mark.parametrize(
    "command", [["topo"], ["infer", "llama-3.1-8b", "-s"], ["plan", "llama-3.1-8b", "-s"]]
)
def test_every_command_overrides_a_system_alike(cli, command):
    keys = ["b550", "--cards", "2xrtx-3090", "--nodes", 2, "--network", "roce", "--set", "nic-gbps=25"]
    result = cli(*command, *keys, "--json").json
    expected = gpufabric.load_system("b550", cards="2xrtx-3090", nodes=2, network="roce", nic_gbps=25)
    assert (
        result.get("candidates", [result])[0]["system"]
        == gpufabric.find_path(expected, 0, 1).to_dict()["system"]
    )


def test_systems_that_share_a_name_are_told_apart(cli):
    plan = cli(
        "plan", "llama-3.1-8b", *CLUSTER.split(), "--train", "--network", "roce,tcp", "--top", 1, "--json"
    )
    assert [each["system"]["name"] for each in plan.json["candidates"]] == ["dgx-h100 RoCE", "dgx-h100 TCP"]
    twins = gpufabric.plan_inference(["dgx-h100", cluster()], "llama-3.1-8b", top=1)
    assert {each.system.name for each in twins.candidates} == {"dgx-h100 (1 node)", "dgx-h100 (2 nodes)"}
    quotes = [gpufabric.load_system("dgx-h100", usd_per_hour=price) for price in (20, 30)]
    priced = gpufabric.plan_inference(quotes, "llama-3.1-8b", top=1, objective="cost")
    assert [each.name for each in priced.systems] == ["dgx-h100 (1)", "dgx-h100 (2)"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("topo dgx-h100 --network roce,tcp", "Give one --network"),
        ("topo dgx-h100 --explicit", "Add -o"),
        ("plan llama-3.1-8b -s dgx-h100 --region us-east-1", "--region needs a list of prices"),
        ("plan llama-3.1-8b -s dgx-h100 --provider aws", "--provider does not apply"),
        ("plan llama-3.1-8b -s dgx-h100 --cheapest", "--system does not apply"),
        ("plan llama-3.1-8b -s dgx-h100 --train --tpot 30ms", "--tpot does not apply"),
        ("price m5.24xlarge --pairs", "--pairs has no use"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(cli, line, cause):
    refused = cli(*line.split(), status=2)
    assert cause in refused.err
    assert (refused.out, refused.err.count("\n")) == ("", 1)


def test_a_figure_is_never_parted_from_its_unit(cli, monkeypatch):
    for width in range(60, 80):
        monkeypatch.setenv("COLUMNS", str(width))
        assert not re.search(r"\d\n *GB/s", cli("path", "dgx-h100", 0, 6).out)


def test_a_remedy_that_two_findings_share_is_given_once(cli):
    shown = cli("doctor", "--system", "3x-rtx-3090").words
    assert shown.count("narrow link") == 2
    assert shown.count("Look up the slot's lanes") == 1


def test_a_comparison_of_collectives_opens_with_the_winner(cli):
    shown = cli("collective", "all_reduce", "1M,1G", "-s", "pcie-server", "-s", "dgx-h100").words
    assert re.match(
        r"all_reduce on 2 systems At 1 GiB, dgx-h100 finishes first, .*? pcie-server takes", shown
    )
    assert (
        "rtx-4090 finishes first"
        in cli("collective", "all_reduce", "1G", "-s", "rtx-4090", "-s", "dgx-1").words
    )


def test_a_message_names_the_flag_that_was_typed(cli):
    assert cli("infer", "llama-3.1-8b", "-s", "dgx-h100", "--input-len", 0, status=2).err.startswith(
        "Error: --input-len "
    )
