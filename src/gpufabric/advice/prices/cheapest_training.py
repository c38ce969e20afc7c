"""The cheapest instances that train a model, within a deadline where there is one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpufabric.advice.plan import Candidate
from gpufabric.advice.prices.cheapest import (
    UNKNOWN_NETWORK,
    Cheapest,
    SearchTally,
    cluster_of,
    network_is_known,
    power_of_two_above,
    rank_instances,
)
from gpufabric.advice.training.planner import candidate_of, contradiction, search_to_fit
from gpufabric.advice.training.search import Finalist, search_for_best
from gpufabric.catalog.gpus import find_gpu
from gpufabric.catalog.instances import Instance
from gpufabric.errors import InputError
from gpufabric.records import Progress
from gpufabric.topology.system import System
from gpufabric.units import SECONDS_PER_DAY
from gpufabric.workloads.model import Model
from gpufabric.workloads.number_formats import number_format
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import make_job
from gpufabric.workloads.training.layouts import TrainingLayout, given_columns
from gpufabric.workloads.training.options import TrainingOptions
from gpufabric.workloads.training.refusals import hardware_refusal

TrainingCandidate = Candidate[TrainingLayout, TrainingEstimate]

MOST_NODES = 4096
MOST_SMALL_NODES = 16
"""Of an instance that is not sold for clusters: one with under 4 GPUs, or with only TCP."""
_CLUSTER_NODE_GPUS = 4
_SIZES_TRIED = 3
_STATE_BYTES_PER_PARAMETER = 16
"""Weights and gradients in 16 bits, with Adam's three copies in 32."""
_FLOPS_PER_PARAMETER = 6
# Above the share of peak that any run reaches, so that the search starts from too few nodes.
_BEST_MFU = 0.6


@dataclass(frozen=True)
class CheapestTraining(Cheapest[TrainingLayout, TrainingEstimate]):
    """The instances that can train a model, cheapest first."""


def rank_for_training(
    instances: Sequence[Instance],
    model: Model,
    options: TrainingOptions,
    max_days: float | None,
    nodes: int | None,
    progress: Progress | None,
) -> CheapestTraining:
    if max_days and not options.tokens:
        raise InputError(
            "--max-days needs the length of the run. Give --tokens, such as 15T.", field="tokens"
        )
    ranking = rank_instances(instances, _TrainingSizer(model, options, max_days, nodes), progress)
    return CheapestTraining(
        **vars(ranking),
        assumptions=ranking.candidates[0].estimate.assumptions if ranking.candidates else model.assumptions,
        model=model.name,
        targets=f"{max_days:g} days" if max_days else "",
        ranked_by="the whole run" if options.tokens else "a million tokens",
    )


@dataclass(frozen=True)
class _TrainingSizer:
    model: Model
    options: TrainingOptions
    max_days: float | None
    nodes: int | None

    def usd(self, candidate: TrainingCandidate) -> float:
        run, cost = candidate.estimate.run, candidate.estimate.cost
        return (run.usd if run else cost and cost.usd_per_million_tokens) or math.inf

    def best_on(self, instance: Instance, tally: SearchTally) -> TrainingCandidate | str:
        """Grows the cluster until the job fits and ends in time, and then while a token gets cheaper."""
        fixed = self.nodes or (self.options.gpus and math.ceil(self.options.gpus / instance.accelerators))
        nodes = fixed or self._fewest_nodes(instance)
        most, reason = _most_nodes(instance)
        if refused := self._refusal(instance):
            return refused
        best = None
        for _ in range(1 if fixed else _SIZES_TRIED):
            if not fixed and nodes > most:
                break
            first = self._fastest(cluster_of(instance, nodes), tally)
            lateness = first.run.days / self.max_days if first and first.run and self.max_days else 0
            nodes *= power_of_two_above(max(lateness, 2))
            if first is None:
                reason = "have no layout that fits"
            elif lateness > 1:
                reason = f"take more than {self.max_days:g} days"
            else:
                candidate = candidate_of(first)
                if best is not None and self.usd(candidate) >= self.usd(best):
                    break
                best = candidate
                if best.layout.recompute != "full":  # more memory would save no work
                    break
        return best or reason

    def _refusal(self, instance: Instance) -> str | None:
        options = self.options.model_copy(update={"gpus": None})
        job = make_job(cluster_of(instance, 1), self.model, options, searched=True)
        reason = f"have GPUs that {job.program.release} does not run this model on (see --stack)"
        return reason if hardware_refusal(job) else None

    def _fastest(self, system: System, tally: SearchTally) -> Finalist | None:
        job, longest_s = make_job(system, self.model, self.options, searched=True), math.inf
        if self.max_days and job.tokens:
            longest_s = self.max_days * SECONDS_PER_DAY * job.global_batch * job.seq_len / job.tokens
        found = search_to_fit(job, self.options, partial(search_for_best, longest_step_s=longest_s))
        tally.evaluated += found.evaluated
        if not found.evaluated and (given := given_columns(self.options)):
            raise contradiction(given, found)
        return found.finalists[0] if found.finalists else None

    def _fewest_nodes(self, instance: Instance) -> int:
        options, gpu = self.options, find_gpu(instance.accelerator or "")
        frozen = (options.weights or number_format(self.model.weights)).bytes_per_weight
        state_bytes = self.model.parameters * (frozen if options.lora_rank else _STATE_BYTES_PER_PARAMETER)
        held = math.prod(degree or 1 for degree in (options.tp, options.pp, options.cp, options.dp))
        gpus = max(state_bytes / gpu.memory_bytes, held, options.ep or 1)
        if self.max_days and options.tokens:
            peak = (gpu.flops_fp8 if options.precision in ("fp8", "mxfp8") else None) or gpu.flops_16bit
            # LoRA skips the third of the arithmetic that gives the frozen weights' gradients.
            flops = (
                _FLOPS_PER_PARAMETER
                * self.model.active_parameters
                * options.tokens
                * (2 / 3 if options.lora_rank else 1)
            )
            gpus = max(gpus, flops / (_BEST_MFU * peak * self.max_days * SECONDS_PER_DAY))
        return power_of_two_above(min(gpus / instance.accelerators, 2 * MOST_NODES))


def _most_nodes(instance: Instance) -> tuple[int, str]:
    """The largest cluster that is tried, and what to say of an instance that needs more."""
    if not network_is_known(instance):
        return 1, UNKNOWN_NETWORK
    if instance.network == "tcp" or instance.accelerators < _CLUSTER_NODE_GPUS:
        return (
            MOST_SMALL_NODES,
            f"are not made for clusters, and would need more than {MOST_SMALL_NODES} nodes",
        )
    return MOST_NODES, f"would need more than {MOST_NODES:,} nodes"
