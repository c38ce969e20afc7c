"""The script that starts a layout, in the program and release that `training_programs.toml` names."""

from gpufabric.advice.launch.shell import written_for
from gpufabric.advice.training.launch.megatron import megatron_command
from gpufabric.advice.training.launch.nanotron import nanotron_command
from gpufabric.advice.training.launch.torchtitan import torchtitan_command
from gpufabric.advice.training.launch.trl import trl_command
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob

_COMMANDS = {
    "megatron": megatron_command,
    "torchtitan": torchtitan_command,
    "trl": trl_command,
    "nanotron": nanotron_command,
}


def launch_command(job: TrainingJob, estimate: TrainingEstimate) -> str:
    """Only for a layout that the program does not refuse."""
    command = _COMMANDS[job.program.launcher](job, estimate)
    return "\n".join((written_for(job.program.release), *command.lines()))
