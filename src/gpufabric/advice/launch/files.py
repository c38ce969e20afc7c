"""A launch as the files that start it: by hand, under Slurm, or on Kubernetes."""

from typing import Any

from gpufabric.advice.launch.kubernetes import manifest
from gpufabric.advice.launch.shell import NODE_RANK, required
from gpufabric.advice.launch.target import SCRIPT, Target
from gpufabric.advice.plan import Candidate
from gpufabric.errors import InputError

FILE_NAMES = (SCRIPT, "job.sbatch", "kubernetes.yaml")

_NAMES = required("NODES", "the names or addresses of all the nodes, in order")
_ADDRESSES = """\
read -ra names <<<{nodes}
if ((${{#names[@]}} != {count})); then
  echo "NODES lists ${{#names[@]}} nodes, and this launch takes {count}." >&2
  exit 2
fi
if [[ ! {rank} =~ ^[0-9]+$ ]] || ((NODE_RANK >= {count})); then
  echo "NODE_RANK is $NODE_RANK. The {count} nodes count from 0." >&2
  exit 2
fi
# Some programs bind only to addresses. A pod's name resolves once it has started.
addresses=()
for name in "${{names[@]}}"; do
  until found=$(getent ahostsv4 "$name"); do
    echo "Waiting for $name to resolve." >&2
    sleep 5
  done
  if [[ $found == 127.* && $name != 127.* ]]; then
    echo "Here $name means this node alone. Put the address that the others reach in NODES." >&2
    exit 2
  fi
  addresses+=("${{found%% *}}")
done
export NODES="${{addresses[*]}}" MASTER_ADDR="${{addresses[0]}}\""""


def launch_files(candidate: Candidate[Any, Any]) -> dict[str, str]:
    if not candidate.launch:
        raise InputError(f"No launch is written. {candidate.estimate.warnings[0]}")
    target = Target.of(candidate)
    script = _script(candidate.launch, target)
    return dict(zip(FILE_NAMES, (script, _slurm_job(target), manifest(script, target)), strict=True))


def _script(launch: str, target: Target) -> str:
    """It stops for a missing variable before it starts anything."""
    checks = [f": {required(name, meaning)}" for name, meaning in target.variables.items()]
    lines = ["#!/usr/bin/env bash", "set -euo pipefail", *checks]
    if target.nodes > 1:
        lines += ["", _ADDRESSES.format(count=target.nodes, rank=NODE_RANK, nodes=_NAMES)]
    return "\n".join([*lines, "", launch, ""])


def _slurm_job(target: Target) -> str:
    settings = "".join(f"# Export {name} first: {meaning}.\n" for name, meaning in target.variables.items())
    listening = "export LISTEN=0.0.0.0\n" if target.port else ""
    return f"""\
#!/usr/bin/env bash
#SBATCH --job-name={target.name}
#SBATCH --nodes={target.nodes}
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node={target.node_gpus}
#SBATCH --exclusive
#SBATCH --mem=0
# Submit it from this folder, with your own --partition, --account and --time.
{settings}set -euo pipefail

NODES=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | tr '\\n' ' ')
# mpirun, where a launch uses it, starts a step beside this one.
export NODES SLURM_OVERLAP=1
{listening}# shellcheck disable=SC2016  # each node fills in its own number
srun --kill-on-bad-exit --cpu-bind=none bash -c 'NODE_RANK=$SLURM_NODEID exec bash {SCRIPT}'
"""
