"""The inference planner, run over a catalog in which many instances are the same hardware."""

from dataclasses import dataclass, replace
from functools import lru_cache

from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.inference.planner import InferenceCandidate, best_candidates
from gpufabric.advice.prices.cheapest import SearchTally, cluster_of
from gpufabric.catalog.instances import Instance
from gpufabric.topology.build.generate import build
from gpufabric.workloads.inference.engines import find_engine
from gpufabric.workloads.inference.estimate import estimate_inference
from gpufabric.workloads.inference.refusals import job_refusals
from gpufabric.workloads.inference.resolve import base_job, job_defaults
from gpufabric.workloads.model import Model


@dataclass(frozen=True)
class Hardware:
    """What decides the best layout. In one node, the network does not."""

    node: str
    nodes: int
    network: str | None = None
    nics: int = 0
    network_gbps: float = 0

    @classmethod
    def of(cls, instance: Instance, nodes: int) -> "Hardware":
        node = f"{instance.contents} {instance.wiring} {instance.domain_gpus}"
        if nodes == 1:
            return cls(node, nodes)
        return cls(node, nodes, instance.network or "tcp", instance.nics, instance.network_gbps or 0)

    def is_no_better_than(self, other: "Hardware") -> bool:
        same_or_plain = self.network in (None, "tcp", other.network)
        slower = self.nodes == 1 or 0 < self.network_gbps <= other.network_gbps
        return self.node == other.node and self.nodes <= other.nodes and same_or_plain and slower


class ServingSearch:
    """Searches each hardware once, and none that is no better than one that has failed."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._searched: dict[InferenceGoal, dict[Hardware, InferenceCandidate | None]] = {}

    def best(
        self, instance: Instance, nodes: int, goal: InferenceGoal, tally: SearchTally
    ) -> InferenceCandidate | None:
        cluster, searched = Hardware.of(instance, nodes), self._searched.setdefault(goal, {})
        if cluster in searched:
            twin = searched[cluster]
            return twin and self._moved(twin, instance, nodes, goal)
        if any(best is None and cluster.is_no_better_than(other) for other, best in searched.items()):
            return None
        found, evaluated = best_candidates(cluster_of(instance, nodes), self._model, goal)
        tally.evaluated += evaluated
        searched[cluster] = next((each for each in found if not _queues(each, goal)), None)
        return searched[cluster]

    def _moved(
        self, twin: InferenceCandidate, instance: Instance, nodes: int, goal: InferenceGoal
    ) -> InferenceCandidate | None:
        """The same layout, estimated and priced on this instance."""
        if twin.system.name == instance.name:
            return twin
        system = cluster_of(instance, nodes)
        same_engine = goal.model_copy(update={"engine": find_engine(twin.layout.engine)})
        job = base_job(system, self._model, same_engine).laid_out(twin.layout)
        estimate = estimate_inference(job, job_defaults(job, goal))
        met = goal.met_by(estimate.ttft_s, estimate.tpot_s)
        return replace(twin, system=system, estimate=estimate) if met else None


def engine_refusal(instance: Instance, model: Model, goal: InferenceGoal) -> str | None:
    """Why the engine would refuse the job on these instances, however it is split."""
    return _refusal_on(instance.accelerator or "", model, goal)


@lru_cache(maxsize=256)
def _refusal_on(gpu: str, model: Model, goal: InferenceGoal) -> str | None:
    job = base_job(build({"gpu": gpu, "gpus_per_node": 1}), model, goal.varied(gpus=None, devices=None))
    refusal = next(job_refusals(job), None)
    return f"{job.engine.title} would refuse the job, since {refusal.cause}" if refusal else None


def _queues(candidate: InferenceCandidate, goal: InferenceGoal) -> bool:
    """With requests left to wait, any load would meet a TPOT target."""
    return isinstance(goal.concurrency, int) and candidate.estimate.running_requests < goal.concurrency
