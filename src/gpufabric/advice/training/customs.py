"""Which settings are worth trying together. The search proposes no others, but a user may give them."""

import numpy as np

from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import Array, Layouts


def divides_batch(job: TrainingJob, x: Layouts) -> Array:
    dividing: Array = job.global_batch % (x.dp * x.micro_batch) == 0
    return dividing


def takes_vpp(job: TrainingJob, x: Layouts) -> Array:
    """Chunks of one size on the fullest stage, or torchtitan's usual two."""
    equal = np.ceil(job.layers / x.pp) % x.vpp == 0
    usual = (x.vpp == 2) & (job.stack.launcher == "torchtitan")
    return np.asarray((x.vpp == 1) | (x.pp > 1) & (equal | usual))


def takes_zero(job: TrainingJob, x: Layouts) -> Array:
    if job.stack.launcher == "megatron":
        # Its FSDP contends with tp and cp for the GPU's queues.
        taken = (x.zero < 2) | (x.dp == job.gpus) & (x.dp > 1)
    else:
        # torchtitan's plain replication goes with no other split.
        taken = (x.zero > 0) | (x.dp == job.gpus) & (x.ep == 1) | (job.stack.launcher != "torchtitan")
    return np.asarray(taken & ((x.zero > 0) | (x.shard_gpus == 1)))


def takes_sequence_parallel(job: TrainingJob, x: Layouts) -> Array:
    return np.asarray((x.sequence_parallel == 0) | (x.tp > 1))


def takes_placement(job: TrainingJob, x: Layouts) -> Array:
    """The second order differs only where there are both stages and replicas."""
    return np.asarray((x.placement == 0) | (x.pp > 1) & (x.dp > 1) & (x.cp * x.ep == 1))


def takes_recompute(job: TrainingJob, x: Layouts) -> Array:
    return np.asarray(~x.has("recompute", "moe") | (job.model.expert_count > 0))
