"""A layout's recipe: the dispatcher, expert overlap and CUDA graphs that its launcher and hardware allow."""

import numpy as np

from gpufabric.collectives.dispatchers import allowed_dispatchers
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import CUDA_GRAPHS, DISPATCHERS, Array, Layouts
from gpufabric.workloads.training.program_rules import keeps, rules_of
from gpufabric.workloads.training.rules import expert_groups

COLUMNS = ("expert_overlap", "dispatcher", "cuda_graphs")


def choices(job: TrainingJob, given: dict[str, int]) -> dict[str, list[int]]:
    """The values that a search may give each column, the plainest first."""
    stack, routed = job.stack, job.model.expert_count > 0
    offered = {
        "dispatcher": [DISPATCHERS.index(name) for name in stack.dispatchers] if routed else [0],
        "expert_overlap": [0, 1] if routed and "expert_overlap" in stack.features else [0],
        "cuda_graphs": list(range(len(CUDA_GRAPHS))) if "cuda_graphs" in stack.features else [0],
    }
    # TRL, which trains the adapters, has none of them.
    return {
        name: [given[name]] if name in given else [0] if job.lora_rank else values
        for name, values in offered.items()
    }


def takes_recipe(job: TrainingJob, x: Layouts) -> Array:
    return np.asarray(is_possible(job, x) & keeps(rules_of(job.program), job, x, *COLUMNS))


def is_possible(job: TrainingJob, x: Layouts) -> Array:
    """In any program: there are tokens to exchange, and the hardware runs the dispatcher."""
    taken = (x.dispatcher > 0) & (x.ep > 1)
    if job.gpus <= job.system.gpu_count:  # a shortfall asks only what more GPUs would hold
        groups = x.ep * (job.gpus + 1) + x.expert_tp
        for group in np.unique(groups[taken]):
            rows = taken & (groups == group)
            allowed = allowed_dispatchers(job.allocation, expert_groups(job, x, int(rows.argmax())))
            taken &= ~rows | x.has("dispatcher", *allowed)
    return np.asarray(((x.dispatcher == 0) | taken) & ((x.expert_overlap == 0) | (x.ep > 1)))


def with_strongest(job: TrainingJob, x: Layouts, offered: dict[str, list[int]]) -> Layouts:
    """Each with the last dispatcher and graphs on offer that it takes. One that takes none has the first."""
    for name in ("dispatcher", "cuda_graphs"):
        first, *others = offered[name]
        column = np.full(len(x), first)
        for value in others:
            tried = x.with_all(name, value)
            taken = keeps(rules_of(job.program), job, tried, name)
            column[taken & is_possible(job, tried) if name == "dispatcher" else taken] = value
        x = x.changed(**{name: column})
    return x
