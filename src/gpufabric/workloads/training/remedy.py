"""The smallest change to a layout that makes it fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpufabric.units import format_bytes
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import RECOMPUTE, Layouts
from gpufabric.workloads.training.memory import memory_bill, total
from gpufabric.workloads.training.program_rules import rules_of
from gpufabric.workloads.training.rules import RULES
from gpufabric.workloads.training.split import Split


@dataclass(frozen=True)
class _Change:
    flags: str
    columns: dict[str, int]


def smallest_fit(job: TrainingJob, layout: Layouts) -> str:
    """Tries one option at a time, those that cost least speed first."""
    changes = list(_changes(job, layout))
    tried = layout.take(np.zeros(len(changes), dtype=int))
    for row, change in enumerate(changes):
        for name, value in change.columns.items():
            getattr(tried, name)[row] = value
    kept = (rule for rule in rules_of(job.program) if not rule.broken(job, layout).any())
    legal = ~np.any([rule.broken(job, tried) for rule in (*RULES, *kept)], axis=0)
    needed_bytes = total(memory_bill(Split(job, tried), job.constant))
    for row in np.flatnonzero(legal & (needed_bytes <= job.memory_limit_bytes))[:1]:
        return f"{changes[row].flags} would fit it, in {format_bytes(needed_bytes[row])} a GPU."
    return (
        "No change of one option fits it. `gpufabric plan --train` searches them all together, "
        "and says how many GPUs it takes where these are too few."
    )


def _changes(job: TrainingJob, layout: Layouts) -> Iterator[_Change]:
    now = layout.record(job)
    replicas = now.dp * now.cp
    if now.zero and now.shard_gpus < replicas:
        yield _Change(f"--shard-gpus {replicas}", {"shard_gpus": replicas})
    for size in _halves(now.micro_batch):
        yield _Change(f"--micro-batch {size}", {"micro_batch": size})
    yield _Change("--sequence-parallel", {"sequence_parallel": 1})
    for zero in (stage for stage in job.stack.zero_stages if stage > now.zero):
        yield _Change(f"--zero {zero}", {"zero": zero, "shard_gpus": replicas})
    yield _Change("--recompute selective", {"recompute": RECOMPUTE.index("selective")})
    if "recompute_moe" in job.stack.features:
        yield _Change("--recompute moe", {"recompute": RECOMPUTE.index("moe")})
    for factor in (2**power for power in range(1, 7)):
        yield _Change(f"--ep {now.ep * factor}", {"ep": now.ep * factor})
        for name in ("pp", "tp", "cp"):
            degree, dp = getattr(now, name) * factor, now.dp // factor
            most = len(job.model.layers) if name == "pp" else job.island_gpus
            if name in job.stack.splits and dp and degree <= most:
                shards = dp * (degree if name == "cp" else now.cp) if now.zero else 1
                scattered = now.sequence_parallel or (name == "tp" and job.stack.sequence_parallel)
                columns = {name: degree, "dp": dp, "shard_gpus": shards, "sequence_parallel": scattered}
                yield _Change(f"--{name} {degree}", columns)
        if factor == 2:
            yield _Change("--recompute full", {"recompute": RECOMPUTE.index("full")})


def _halves(size: int) -> Iterator[int]:
    while size > 1:
        size //= 2
        yield size
