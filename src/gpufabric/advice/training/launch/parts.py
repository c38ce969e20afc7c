"""What the launches of all training programs share."""

import math
import re

from gpufabric.advice.launch.shell import MASTER_ADDR, NODE_RANK, Command, required
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.split import chunk_layers

_MEANINGS = {
    "CAPACITY_FACTOR": "the cap on tokens per GPU, such as 1.5",
    "CHECKPOINTS": "a folder that every node sees",
    "DATA_PATH": "the prefix of the .bin and .idx files",
    "DATASET": "a Hugging Face dataset with a text column",
    "LEARNING_RATE": "the peak learning rate, such as 3e-4",
    "MEGATRON": "the folder of Megatron-LM",
    "MERGE_FILE": "the merges.txt of a GPT-2 tokenizer",
    "NANOTRON": "the folder of nanotron",
    "STEPS": "the number of optimizer steps",
    "TOKENIZER": "the folder of a Hugging Face tokenizer",
    "TRUST_REMOTE_CODE": "true, to run code in the checkpoint",
    "VOCAB_FILE": "the vocab.json of a GPT-2 tokenizer",
}
_PORT = 29500
_USUAL_STEPS_A_CHECKPOINT = 1000


def ask(command: Command, variable: str, meaning: str = "") -> str:
    """Has the script stop at its start if the variable is empty. Returns the word that holds its value."""
    check = f": {required(variable, meaning or _MEANINGS[variable])}"
    command.preamble.insert(sum(line.startswith(("#", ": ")) for line in command.preamble), check)
    return f'"${variable}"'


def torchrun(job: TrainingJob) -> Command:
    command = _on_nodes(job)
    command.environment += job.program.environment
    if job.program.torchrun_underscores:
        command.words = [re.sub(r"(?<=\w)-(?=\w)", "_", words) for words in command.words]
    return command


def _on_nodes(job: TrainingJob) -> Command:
    """Each node states its rank, since the prediction fills the nodes in order."""
    if job.nodes == 1:
        return Command([f"torchrun --standalone --nproc-per-node {job.gpus}"])
    command = Command([f"torchrun --nnodes {job.nodes}"])
    on_last = job.gpus - (job.nodes - 1) * job.node_gpus
    if on_last == job.node_gpus:
        command.add("--nproc-per-node", job.node_gpus)
    else:
        command.preamble.append(f"node={NODE_RANK}")
        command.add("--nproc-per-node", f'"$((node < {job.nodes - 1} ? {job.node_gpus} : {on_last}))"')
    command.add("--node-rank", NODE_RANK)
    command.add("--master-addr", MASTER_ADDR)
    command.add("--master-port", _PORT)
    return command


def add_users_flags(command: Command) -> None:
    """Flags that are added later win over these, so that the layout stays as it was predicted."""
    command.preamble.append('read -rd "" -a extra <<<"${EXTRA_ARGS:-}" || true')
    command.add('"${extra[@]}"')


def write_config(command: Command, name: str, text: str, *, expanded: bool = False) -> str:
    """Has the script write a file, and returns the word that names it. The text is never a user's."""
    end = "EOF" if expanded else "'EOF'"
    command.preamble += [f'config="$(mktemp -d)/{name}"', f'cat >"$config" <<{end}', text, "EOF"]
    return '"$config"'


def steps(command: Command, job: TrainingJob) -> str:
    if job.tokens:
        return str(math.ceil(job.tokens / (job.global_batch * job.seq_len)))
    return ask(command, "STEPS")


def steps_a_checkpoint(estimate: TrainingEstimate) -> int:
    if estimate.run:
        return max(round(estimate.run.checkpoint_interval_s / estimate.step_s), 1)
    return _USUAL_STEPS_A_CHECKPOINT


def chunks_of(estimate: TrainingEstimate) -> list[int]:
    x = estimate.layout
    return chunk_layers([stage.layers for stage in estimate.stages], x.vpp, x.mtp_layers)
