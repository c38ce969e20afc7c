"""Replicas that only decode or only prefill, each weighed by itself before any two are paired."""

from dataclasses import dataclass

from gpufabric.advice.inference.curves import KNEE, loads_up_to
from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.arrays import Floats
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.disaggregated import (
    PrefillRates,
    decode_parts,
    most_decoding,
    prefill_rates,
)
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.refusals import replica_refusals
from gpufabric.workloads.inference.resolve import step_tokens
from gpufabric.workloads.inference.service import decoder_of, prefiller_of
from gpufabric.workloads.inference.step import total_s

_PREFILL_STEPS = (1024, 32768)
"""The fewest and the most tokens tried for a prefill step."""
_SHAPES_TUNED = 3


@dataclass(frozen=True, eq=False)
class Decoder:
    """One replica at each load."""

    layout: InferenceLayout
    running: Floats
    tpot_s: Floats

    @classmethod
    def of(cls, job: InferenceJob) -> "Decoder":
        replica = decoder_of(job)
        running = loads_up_to(most_decoding(replica))
        return cls(job.layout, running, total_s(decode_parts(replica, running)[0]))

    @property
    def requests_per_s(self) -> Floats:
        return self.running / (self.tpot_s * max(self.layout.output_len - 1, 1))


@dataclass(frozen=True, eq=False)
class Prefiller:
    replica: Deployment
    rates: PrefillRates

    def tuned(self, goal: InferenceGoal) -> "Prefiller":
        """With its own step size: halved while full steps miss TTFT, or else doubled while that pays."""
        best, job = self, self.replica.job
        is_prompt = bool(goal.met_by(best.rates.loaded_s, 0))
        fewest, most = _PREFILL_STEPS
        while fewest <= (tokens := int(best.layout.max_batch_tokens * (2 if is_prompt else 0.5))) <= most:
            other = Prefiller.of(job, tokens)
            if not (other._is_worth_more(best, goal) if is_prompt else other._waits_less(best)):
                break
            best = other
            if not is_prompt and goal.met_by(best.rates.loaded_s, 0):
                break
        return best

    @classmethod
    def of(cls, job: InferenceJob, tokens: int) -> "Prefiller":
        replica = prefiller_of(job.varied(max_batch_tokens=tokens))
        return cls(replica, prefill_rates(replica))

    @property
    def layout(self) -> InferenceLayout:
        return self.replica.layout

    def _is_worth_more(self, smaller: "Prefiller", goal: InferenceGoal) -> bool:
        has_room = self.replica.fits and not self.replica.budget.squeezed
        gains = KNEE * self.rates.requests_per_s > smaller.rates.requests_per_s
        return has_room and gains and bool(goal.met_by(self.rates.loaded_s, 0))

    def _waits_less(self, larger: "Prefiller") -> bool:
        return self.rates.loaded_s < KNEE * larger.rates.loaded_s


def prefillers_of(jobs: list[InferenceJob], goal: InferenceGoal) -> list[Prefiller]:
    """The shapes that read the most for their GPUs get a step size of their own, unless one is held."""
    found = [
        Prefiller.of(job, goal.prefill_max_batch_tokens or step_tokens(job.engine, job.gpu_models, goal))
        for job in jobs
    ]
    if goal.prefill_max_batch_tokens or goal.max_batch_tokens:
        return found
    prompt = [each for each in found if goal.met_by(each.rates.lone_s, 0)]
    prompt.sort(key=lambda each: each.layout.replica_gpus / each.rates.requests_per_s)
    return [each.tuned(goal) if each in prompt[:_SHAPES_TUNED] else each for each in found]


def for_pools(replicas: list[Deployment]) -> list[InferenceJob]:
    """The engines' KV connectors are made for replicas of one stage, so pipelines are a last resort."""
    replicas = [each for each in replicas if not any(replica_refusals(each.job))] or replicas
    fewest = min((replica.layout.pp for replica in replicas), default=1)
    short = [replica for replica in replicas if replica.layout.pp == fewest]
    return [replica.job for replica in [each for each in short if not each.budget.squeezed] or short]
