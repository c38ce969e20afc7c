"""What would make a job fit, where no layout of it does."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpufabric.advice.training.search import least_memory
from gpufabric.options import flag
from gpufabric.units import format_bytes, plural
from gpufabric.workloads.number_formats import number_format
from gpufabric.workloads.options import MAX_GPUS
from gpufabric.workloads.training.job import LORA_STACK, TrainingJob
from gpufabric.workloads.training.refusals import job_refusals
from gpufabric.workloads.training.stacks import find_stack

_USUAL_LORA_RANK = 16
_SHORTEST_SEQ_LEN = 512


def shortfall(job: TrainingJob, given: dict[str, int]) -> list[str]:
    """The memory that the job needs, and each kind of change that would fit it, the smallest first."""
    needed_bytes = least_memory(job, given)
    if math.isinf(needed_bytes):
        return [
            f"No layout of {plural(job.gpus, 'GPU')} is possible on {job.system.name}.",
            *_fewer_gpus(job, given),
        ]
    need = (
        f"{job.model.name} does not fit on {plural(job.gpus, 'GPU')} of {job.system.name}: "
        f"its leanest layout needs {format_bytes(needed_bytes)} a GPU "
        f"({format_bytes(needed_bytes * job.gpus)} in all), "
        f"and each has {format_bytes(job.memory_limit_bytes)} free."
    )
    kinds = (_freed_option, _more_gpus, _shorter_sequences, _adapters)
    return [need, *(change for kind in kinds if (change := next(kind(job, given), None)))]


def _fits(job: TrainingJob, given: dict[str, int]) -> bool:
    return least_memory(job, given) <= job.memory_limit_bytes


def _freed_option(job: TrainingJob, given: dict[str, int]) -> Iterator[str]:
    for name in given:
        if _fits(job, {other: value for other, value in given.items() if other != name}):
            yield f"It fits if you leave {flag(name)} to the search."
    if not job.flash_attention and _fits(replace(job, flash_attention=True), given):
        yield "It fits with --flash-attention."


def _fewer_gpus(job: TrainingJob, given: dict[str, int]) -> Iterator[str]:
    unit = job.node_gpus if job.gpus > job.node_gpus else 1
    fewer = {job.gpus - unit * n for n in range(1, 9)} | {2 ** (job.gpus.bit_length() - 1)}
    for gpus in sorted((count for count in fewer if 0 < count < job.gpus), reverse=True):
        if _fits(replace(job, gpus=gpus), given):
            yield f"It runs on {gpus:,} of them: give --gpus {gpus}."
            return


def _more_gpus(job: TrainingJob, given: dict[str, int]) -> Iterator[str]:
    gpus = job.gpus
    while (gpus := gpus * 2) <= min(MAX_GPUS, 1024 * job.gpus):
        if _fits(replace(job, gpus=gpus), given):
            nodes = math.ceil(gpus / job.node_gpus)
            how = f"--gpus {gpus}" if gpus <= job.system.gpu_count else f"--nodes {nodes}"
            yield f"It fits on {gpus:,} such GPUs ({how})."


def _shorter_sequences(job: TrainingJob, given: dict[str, int]) -> Iterator[str]:
    seq_len = job.seq_len
    while (seq_len := seq_len // 2) >= _SHORTEST_SEQ_LEN:
        if _fits(replace(job, seq_len=seq_len), given):
            yield f"It fits with sequences of {seq_len:,} tokens (--seq-len {seq_len})."


def _adapters(job: TrainingJob, given: dict[str, int]) -> Iterator[str]:
    rank = job.lora_rank or _USUAL_LORA_RANK
    tuned = replace(job, lora_rank=rank, stack=job.stack if job.lora_rank else find_stack(LORA_STACK))
    if not job.lora_rank and _fits(tuned, given):
        yield f"Fine-tuning with LoRA fits (--lora-rank {rank})."
    quantised = replace(tuned, weights=number_format("int4"))
    if not job_refusals(quantised) and _fits(quantised, given):
        yield f"Fine-tuning with LoRA over 4-bit weights fits (--lora-rank {rank} --weights int4)."
