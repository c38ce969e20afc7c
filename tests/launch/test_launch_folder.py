"""`--launch-dir`: a script that runs as it stands, a Slurm job, and a Kubernetes manifest."""

import os
import subprocess
from dataclasses import replace

import pytest
import yaml
from launching import needs_shellcheck

from gpufabric import InputError, load_model, load_system, plan_inference, plan_training, save_launch

TWO_NODES = load_system("dgx-h100", nodes=2)
PROGRAMS = {
    "getent": '[[ $2 == self ]] && echo 127.0.1.1 || { name=${2%%.*}; echo "10.0.0.${name: -1} STREAM $2"; }',
    "scontrol": "printf 'gpu0\\ngpu1\\n'",
    "srun": 'for node in 0 1; do SLURM_NODEID=$node "${@:3}"; done',
    "vllm": 'echo "$NODE_RANK $*"',
}


@pytest.fixture(scope="module")
def serving():
    return plan_inference(TWO_NODES, "llama-3.1-405b", tp=8, pp=2, weights="int4").candidates[0]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in the launch's folder, with stand-ins for Slurm, the resolver and the engine."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, body in PROGRAMS.items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (programs / name).chmod(0o755)

    def run(*command, **variables):
        environment = {"PATH": f"{programs}:{os.environ['PATH']}", **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60
        )

    return run


def objects(folder):
    return list(yaml.safe_load_all((folder / "kubernetes.yaml").read_text()))


def test_the_slurm_job_starts_each_node_with_its_rank_and_the_heads_address(serving, tmp_path, shell):
    save_launch(serving, tmp_path)
    job = (tmp_path / "job.sbatch").read_text()
    assert "#SBATCH --nodes=2\n" in job
    assert "#SBATCH --gpus-per-node=8\n" in job
    first, second = shell("bash", "job.sbatch", MODEL="m", SLURM_JOB_NODELIST="gpu[0-1]").stdout.splitlines()
    assert first.endswith("--node-rank 0 --master-addr 10.0.0.0")
    assert second.endswith("--node-rank 1 --master-addr 10.0.0.0 --headless")


def test_a_pod_runs_the_same_script_under_the_names_that_its_service_gives(serving, tmp_path, shell):
    save_launch(serving, tmp_path)
    script, names, front, job = objects(tmp_path)
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert script["data"]["launch.sh"] == (tmp_path / "launch.sh").read_text()
    assert (job["spec"]["completions"], container["resources"]["limits"]) == (2, {"nvidia.com/gpu": 8})
    assert pod["subdomain"] == names["metadata"]["name"]
    assert front["spec"]["ports"] == [{"port": 8000}]
    assert [each["name"] for each in container["env"]] == ["MODEL", "LISTEN"]
    command = [word.replace("/launch/", "") for word in container["command"]]
    assert shell(*command, MODEL="m", JOB_COMPLETION_INDEX="1").stdout.endswith("10.0.0.0 --headless\n")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "MODEL: set it to a checkpoint in int4"),
        ({"MODEL": "m", "NODES": "a b"}, "NODE_RANK: set it"),
        ({"MODEL": "m", "NODE_RANK": "0", "NODES": "a b c"}, "NODES lists 3 nodes, and this launch takes 2."),
        ({"MODEL": "m", "NODE_RANK": "2", "NODES": "a b"}, "NODE_RANK is 2"),
        ({"MODEL": "m", "NODE_RANK": "0", "NODES": "a self"}, "Here self means this node alone"),
    ],
)
def test_the_script_says_what_it_lacks_and_starts_nothing(serving, tmp_path, shell, variables, message):
    save_launch(serving, tmp_path)
    run = shell("./launch.sh", **variables)
    assert (run.stdout, bool(run.returncode)) == ("", True)
    assert message in run.stderr


@needs_shellcheck
def test_the_files_pass_shellcheck(serving, tmp_path):
    one_gpu = plan_inference("rtx-4090", "qwen3-8b").candidates[0]
    training = plan_training(TWO_NODES, "llama-3.1-8b").candidates[0]
    for number, candidate in enumerate((serving, one_gpu, training)):
        script, job, _ = save_launch(candidate, tmp_path / str(number))
        assert subprocess.run(["shellcheck", script, job]).returncode == 0
    assert [each["kind"] for each in objects(tmp_path / "1")] == ["ConfigMap", "Service", "Job"]
    assert objects(tmp_path / "2")[1]["spec"]["clusterIP"] == "None"


def test_a_users_names_stay_text(tmp_path, shell):
    name = 'Ünï: it\'s $(id) "${X:?set it to $(y)}"\n#SBATCH --nodes=9\n---\nkind: Secret '
    model = replace(load_model("llama-3.1-8b"), name=name, checkpoint=name)
    save_launch(plan_inference("dgx-h100", model, gpus=1).candidates[0], tmp_path)
    script, _, job = objects(tmp_path)
    assert script["data"]["launch.sh"] == (tmp_path / "launch.sh").read_text()
    assert job["metadata"]["name"] == "serve-set-it-to-y-sbatch-nodes-9-kind-secret"
    assert "nodes=9" not in (tmp_path / "job.sbatch").read_text()
    assert name in shell("./launch.sh").stdout


def test_the_command_makes_the_folder(cli, tmp_path):
    folder = tmp_path / "new" / "launch"
    shown = cli("plan", "llama-3.1-8b", "-s", "mi300x", "--gpus", 2, "--json", "--launch-dir", folder)
    assert shown.json["candidates"][0]["launch"] in (folder / "launch.sh").read_text()
    assert "amd.com/gpu: 2" in (folder / "kubernetes.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qwen2.5-7b -s dgx-h100 --tp 7", "No launch is written. There is no launch command for vLLM 0.35"),
        ("deepseek-v3 -s rtx-4090", "the plan has no layout"),
        ("qwen3-8b -s dgx-h100 --what-if", "does not apply to --what-if"),
    ],
)
def test_without_a_launch_nothing_is_made(cli, tmp_path, arguments, message):
    shown = cli("plan", *arguments.split(), "--launch-dir", tmp_path / "new", status=2)
    assert message in " ".join(shown.err.split())
    assert not (tmp_path / "new").exists()


def test_a_file_in_the_folders_place_is_refused_before_the_search(cli, tmp_path):
    (tmp_path / "file").touch()
    shown = cli("plan", "qwen3-8b", "-s", "dgx-h100", "--launch-dir", tmp_path / "file" / "below", status=2)
    assert not shown.out
    with pytest.raises(InputError, match="not one of a plan's candidates"):
        save_launch(plan_inference("dgx-h100", "qwen3-8b"), tmp_path)
