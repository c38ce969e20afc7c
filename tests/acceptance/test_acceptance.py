import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from launching import needs_shellcheck
from support import ROOT
from transcripts import assert_quoted, commands_in

from gpufabric import InputError, diagnose, load_system, plan_acceptance, predict_collective
from gpufabric.advice.acceptance.schedule import across_leaves, within_leaves
from gpufabric.topology.system import LinkFault

HOSTILE = ("$(touch owned)", "`touch owned`", "a'; touch owned; '", 'b"c', "*", "-x", "END_OF_SYSTEM", "d\\")


def delivery(leaves=4, each=4, **keys):
    lines = [f"SwitchName=leaf{n} Nodes=gpu[{n * each:02}-{(n + 1) * each - 1:02}]" for n in range(leaves)]
    text = "\n".join([*lines, f"SwitchName=spine Switches=leaf[0-{leaves - 1}]\n"])
    return load_system(text, **{"gpu": "h100-sxm", "nics_per_node": 8, "nic_gbps": 400} | keys)


def hosts(plan, **states):
    """A state may be given for a host, or for a whole leaf."""
    return {
        host: (leaf, f"{states.get(host, 'ok')} {states.get(leaf, '')}")
        for host, leaf in zip(plan.hosts, plan.leaves, strict=True)
    }


def blamed(diagnosis):
    about_a_part = (each for each in diagnosis.findings if each.kind.endswith(("_node", "_leaf", "_among")))
    return {each.devices: each.kind for each in about_a_part}


@pytest.fixture(scope="module")
def plan():
    return plan_acceptance(delivery())


def test_a_healthy_delivery_passes(plan, submit, cli):
    results = submit(plan.script, hosts(plan))
    fields = cli("doctor", results, "--fail-on", "warning", "--json").json
    assert fields["verdict"].startswith("No fault found. No node stands out among 16")
    assert Counter(run["status"] for run in fields["runs"]) == {"as_expected": 16 + 24 + 24 + 1}
    assert diagnose(None, *results.iterdir()).verdict == fields["verdict"]
    submit(plan.script, hosts(plan), status=1)  # which would mix two runs' logs


@pytest.mark.parametrize(("slow", "hung", "leaf"), [("gpu02", "gpu09", "leaf3"), ("gpu05", "gpu06", "leaf1")])
def test_doctor_names_a_slow_node_a_hung_node_and_a_bad_leaf(plan, submit, slow, hung, leaf):
    diagnosis = diagnose(None, submit(plan.script, hosts(plan, **{slow: "slow", hung: "hung", leaf: "thin"})))
    assert blamed(diagnosis) == {(slow,): "slow_node", (hung,): "hung_node", (leaf,): "slow_leaf"}
    assert all(name in diagnosis.verdict for name in (slow, hung, leaf))


@pytest.mark.parametrize(("state", "kind"), [("slow", "slow_leaf"), ("hung", "failed_leaf")])
def test_a_leaf_whose_every_run_is_bad_is_named_in_place_of_its_nodes(plan, submit, state, kind):
    assert blamed(diagnose(None, submit(plan.script, hosts(plan, leaf2=state)))) == {("leaf2",): kind}


def test_two_leaves_cannot_be_told_apart(submit):
    plan = plan_acceptance(delivery(2))
    diagnosis = diagnose(None, submit(plan.script, hosts(plan, leaf0="thin"), rates="478 466 500"))
    assert blamed(diagnosis) == {("leaf0", "leaf1"): "slow_leaf"}
    assert [each.kind for each in diagnosis.findings if each.severity != "info"] == ["slow_leaf"]


def test_a_crashing_node_and_one_that_was_not_allocated(plan, submit):
    allocated = hosts(plan, gpu12="crashing")
    del allocated["gpu03"]
    diagnosis = diagnose(None, submit(plan.script, allocated))
    assert blamed(diagnosis) == {("gpu12",): "failed_node", ("gpu03",): "missing_node"}


def test_logs_that_are_gone_are_missed(plan, submit, cli):
    results = submit(plan.script, hosts(plan))
    (results / "8-all-0.log").unlink()
    assert (
        "1 of the 65 planned tests left no log"
        in cli("doctor", results, "--fail-on", "fault", status=3).words
    )
    for log in results.glob("*.log"):
        if "gpu07" in log.read_text():
            log.write_text("")
    assert blamed(diagnose(None, results)) == {("gpu07",): "missing_node"}
    for log in results.glob("*.log"):
        log.unlink()
    assert "65 of the 65" in diagnose(None, results).verdict
    (results / "plan.tsv").write_text((results / "plan.tsv").read_text()[:300])
    assert "cut short" in cli("doctor", results, status=2).err


def test_runs_are_held_to_the_agreed_floor(submit):
    for job, (floor, severity) in enumerate([(0.8, "warning"), (0.6, "info")]):
        plan = plan_acceptance(delivery(2), floor=floor)
        diagnosis = diagnose(None, submit(plan.script, hosts(plan), job=job, rates="478 350 345"))
        assert diagnosis.severity == severity
        assert ("350 GB/s" in diagnosis.verdict) == (severity == "warning")


def test_oversubscribed_uplinks_lower_the_figure_and_are_no_fault(submit):
    plan = plan_acceptance(delivery(oversubscription=4))
    figures = {each.test: each.expected_busbw_bytes_per_s / 1e9 for each in plan.rounds}
    # A quarter of 8 × 50 GB/s leaves each node, and a pair sends the message once: busbw is 15/8 of that.
    assert 0.85 * 187.5 < figures["cross"] <= 187.5 < 450 < figures["pair"]
    thinned = plan_acceptance(delivery(oversubscription=2.4))
    results = submit(
        thinned.script, hosts(thinned, **dict.fromkeys(thinned.leaves, "thin")), rates="478 466 480"
    )
    assert diagnose(None, results).severity == "info"


def test_a_run_that_never_ends_is_timed_out(submit):
    plan = plan_acceptance("dgx-h100", timeout_s=1)
    diagnosis = diagnose(None, submit(plan.script, {"alder": ("", "stuck")}))
    assert (diagnosis.runs[0].status, diagnosis.runs[0].hosts) == ("hung", ("alder",))
    assert "timed out after 1 s" in diagnosis.findings[0].evidence


def test_a_preset_takes_its_hosts_from_the_allocation(submit):
    plan = plan_acceptance(load_system("dgx-h100", nodes=7))
    allocated = {f"dgx-{letter}": ("", "slow" if letter == "e" else "ok") for letter in "abcdefg"}
    assert blamed(diagnose(None, submit(plan.script, allocated))) == {("dgx-e",): "slow_node"}


def hostile_plan():
    return plan_acceptance(replace(delivery(2), name="x\nEND_OF_SYSTEM\ntouch owned", host_names=HOSTILE))


def test_host_names_stay_text(submit, tmp_path):
    plan = hostile_plan()
    diagnosis = diagnose(None, submit(plan.script, hosts(plan, **{HOSTILE[0]: "slow"})))
    assert not (tmp_path / "owned").exists()
    assert {host for run in diagnosis.runs for host in run.hosts} == set(HOSTILE)
    assert blamed(diagnosis) == {HOSTILE[:1]: "slow_node"}
    assert "#SBATCH --nodelist" not in plan.script


@needs_shellcheck
def test_the_script_passes_shellcheck(plan):
    assert "#SBATCH --nodelist=gpu[00-15]\n" in plan.script
    for each in (plan, hostile_plan(), plan_acceptance(load_system("gb200-nvl72", nodes=36))):
        done = subprocess.run(["shellcheck", "-"], input=each.script, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("nodes", [2, 3, 33, 256, 2048])
def test_the_rounds_do_not_grow_and_no_node_is_in_two_runs_at_once(nodes):
    plan = plan_acceptance(load_system("dgx-h100", nodes=nodes))
    assert len(plan.rounds) <= 8
    for each in plan.rounds:
        assert max(Counter(node for group in each.groups for node in group).values()) == 1
    assert len(plan.rounds[0].groups) == len(plan.rounds[-1].groups[0]) == nodes


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9))
def test_every_node_has_partners_in_its_leaf_and_every_leaf_faces_others(sizes):
    leaves = [[100 * leaf + node for node in range(size)] for leaf, size in enumerate(sizes)]
    within, across = within_leaves(leaves), across_leaves(leaves)
    assert all(len({node for pair in pairs for node in pair}) == 2 * len(pairs) for pairs in within + across)
    assert all(a // 100 == b // 100 for pairs in within for a, b in pairs)
    partners = Counter(node for pairs in within for pair in pairs for node in pair)
    assert all(partners[node] >= min(len(nodes) - 1, 2) for nodes in leaves for node in nodes)
    facing = {frozenset((a // 100, b // 100)) for pairs in across for a, b in pairs}
    assert all(len(pair) == 2 for pair in facing)
    assert all(sum(leaf in pair for pair in facing) >= min(len(sizes) - 1, 2) for leaf in range(len(sizes)))


def test_the_figures_are_the_predictions_for_the_healthy_system():
    system = load_system("dgx-h100", nodes=8)
    plan = plan_acceptance(replace(system, faults=(LinkFault("node0/nic0", "network", 0.1),)))
    for each in plan.rounds:
        alone = predict_collective(system, "all_reduce", 2**33, gpus=8 * len(each.groups[0]))
        assert each.expected_busbw_bytes_per_s == pytest.approx(alone.busbw_bytes_per_s)
        assert each.floor_busbw_bytes_per_s == pytest.approx(0.8 * alone.busbw_bytes_per_s)


def test_pairs_in_a_rack_test_the_network_and_the_rack_tests_nvlink():
    plan = plan_acceptance(load_system("gb200-nvl72", nodes=36))
    figures = {each.test: each.expected_busbw_bytes_per_s for each in plan.rounds}
    assert figures["pair"] < 400e9 < 800e9 < figures["rack"]


def test_bad_input_is_named(cli, tmp_path):
    script = tmp_path / "accept.sbatch"
    for words, *arguments in [
        ("one GPU", "rtx-4090", "--set", "gpus_per_node=1"),
        ("2,048", "dgx-h100", "--nodes", "5000"),
        ("floor", "dgx-h100", "--floor", "80"),
        ("--gpu", ROOT / "examples/delivery/topology.conf"),
    ]:
        assert words in cli("acceptance", *arguments, "-o", script, status=2).err
    assert not script.exists()
    with pytest.raises(InputError, match="control character"):
        plan_acceptance(replace(delivery(2), host_names=("a\n#SBATCH --wrap=x", *HOSTILE[1:])))


def test_the_guide_goes_from_delivery_to_a_verdict(cli, submit, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    ports, write, first, second = commands_in(ROOT / "docs/guides/accept-a-cluster.md")
    for command in (ports, write):
        assert_quoted(command.quoted, cli(*command.arguments).out)
    script, healthy = (
        (tmp_path / "accept.sbatch").read_text(),
        {f"gpu{n + 1:02}": (f"leaf{n // 8 + 1}", "ok") for n in range(32)},
    )
    faulty = {name: (leaf, "thin" if leaf == "leaf3" else "ok") for name, (leaf, _) in healthy.items()}
    submit(script, faulty | {"gpu07": ("leaf1", "slow"), "gpu12": ("leaf2", "hung")}, job=101)
    assert_quoted(first.quoted, cli(*first.arguments, status=3).out)
    submit(script, healthy, job=102)
    assert_quoted(second.quoted, cli(*second.arguments).out)
