"""What the checks of all training programs share."""

import contextlib
import importlib.metadata
import math
from pathlib import Path

import torch
from torch.distributed import run as torchrun
from torch.testing._internal.distributed.fake_pg import FakeStore


def program_arguments(plan):
    """The program and its arguments, once torchrun's own parser has found the predicted ranks in them.

    The files that the script wrote are put in the current folder.
    """
    first, last = plan["processes"][0], plan["processes"][-1]
    argv = [Path(word).name if word in first["files"] else word for word in first["argv"]]
    for name, text in first["files"].items():
        Path(Path(name).name).write_text(text)
    if argv[:2] == ["python", "-m"]:
        agree(plan["layout"], gpus=1)
        return argv[2:]
    assert argv[0] == "torchrun", argv[0]
    here, there = (torchrun.parse_args(each[1:]) for each in (argv, last["argv"]))
    _, nodes = torchrun.parse_min_max_nnodes(here.nnodes)
    gpus = int(here.nproc_per_node) * (nodes - 1) + int(there.nproc_per_node)
    agree(plan["layout"], gpus=gpus)
    agree({"ranks": (0, plan["nodes"] - 1)}, ranks=(here.node_rank, there.node_rank))
    return [here.training_script, *here.training_script_args]


def agree(predicted, **read_back):
    wrong = {name: (predicted[name], value) for name, value in read_back.items() if predicted[name] != value}
    assert not wrong, f"(predicted, read back): {wrong}"


def agree_on_size(plan, parameters):
    """Norms, biases and the padding of the vocabulary are not all counted in a prediction."""
    predicted = plan["model"]["parameters"]
    assert math.isclose(parameters, predicted, rel_tol=0.005), f"{parameters:,} parameters, not {predicted:,}"


def require_release(package, release):
    installed = importlib.metadata.version(package)
    assert release.endswith(installed), f"{package} {installed} is installed, not {release}"


@contextlib.contextmanager
def as_rank(rank, gpus):
    """PyTorch's fake process group, in which collectives do nothing."""
    torch.distributed.init_process_group("fake", rank=rank, world_size=gpus, store=FakeStore())
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
