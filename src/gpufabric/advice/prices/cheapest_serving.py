"""The cheapest instances that serve a model within its targets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.inference.planner import InferenceCandidate
from gpufabric.advice.inference.ranking import best_first, tie_notes
from gpufabric.advice.prices.cheapest import (
    UNKNOWN_NETWORK,
    Cheapest,
    SearchTally,
    network_is_known,
    power_of_two_above,
    rank_instances,
)
from gpufabric.advice.prices.serving_search import ServingSearch, engine_refusal
from gpufabric.advice.prices.upgrades import serving_upgrades
from gpufabric.catalog.gpus import find_gpu
from gpufabric.catalog.instances import Instance
from gpufabric.records import Progress
from gpufabric.topology.build.keys import MAX_NODES
from gpufabric.units import format_share, format_usd, plural
from gpufabric.workloads.cost import Cost
from gpufabric.workloads.inference.estimate import InferenceEstimate
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.model import Model
from gpufabric.workloads.number_formats import number_format

MOST_NODES = 8
"""For one replica, unless NVLink joins more."""
# Weights past this share of memory crowd the KV cache, so that twice the nodes can cost less per token.
_CROWDED = 0.4
_USABLE_MEMORY = 0.9
_FLEET_TRIES = 4
_FLEET_GROWTH = 1.05


@dataclass(frozen=True)
class CheapestServing(Cheapest[InferenceLayout, InferenceEstimate]):
    """The instances that can serve a model, cheapest first."""


def rank_for_serving(
    instances: Sequence[Instance],
    model: Model,
    goal: InferenceGoal,
    nodes: int | None,
    progress: Progress | None,
) -> CheapestServing:
    """Given the requests in flight, by the bill for a fleet that holds them; otherwise by the token."""
    sizer = _ServingSizer(model, goal, nodes)
    # The fastest networks go first, so that their failures rule out the slower.
    ordered = sorted(instances, key=lambda instance: -(instance.network_gbps or 0))

    def merit(candidate: InferenceCandidate) -> float:
        return 1 / sizer.usd(candidate)

    def first_of(found: list[InferenceCandidate]) -> InferenceCandidate:
        return best_first(found, merit, lambda each: each.estimate.band)[0]

    ranking = rank_instances(ordered, sizer, progress, first_of)
    candidates = ranking.candidates
    notes = ranking.notes + (_smallest_bill(candidates) if candidates and not sizer.load else ())
    if candidates:
        tie = tie_notes(candidates, merit, candidates[0].estimate.band)
        notes = (*tie, *notes, *_variations(ranking.instances[0], candidates[0], sizer, model, goal, nodes))
    ranked_by = f"a fleet for {plural(sizer.load, 'request')}" if sizer.load else "a million output tokens"
    return CheapestServing(
        **vars(replace(ranking, notes=notes)),
        assumptions=candidates[0].estimate.assumptions if candidates else model.assumptions,
        model=model.name,
        targets=goal.targets,
        ranked_by=ranked_by,
    )


class _ServingSizer:
    def __init__(self, model: Model, goal: InferenceGoal, nodes: int | None) -> None:
        self.load = goal.concurrency if isinstance(goal.concurrency, int) else None
        # A fleet for a load is made of equal replicas, so prefill stays in them unless told otherwise.
        together = {"separate_prefill": goal.must_disaggregate} if self.load else {}
        self._goal = goal.model_copy(update={"objective": "cost", "top": 1, **together})
        self._model, self._nodes = model, nodes
        self._unloaded = self._goal.model_copy(update={"concurrency": None}) if self.load else self._goal
        self._is_sized = bool(nodes or goal.gpus)
        self._search = ServingSearch(model)
        self._bytes_per_weight = (goal.weights or number_format(model.weights)).bytes_per_weight

    def usd(self, candidate: InferenceCandidate) -> float:
        cost = _cost(candidate)
        return cost.usd_per_hour if self.load else cost.usd_per_million_tokens or math.inf

    def best_on(self, instance: Instance, tally: SearchTally) -> InferenceCandidate | str:
        if refusal := engine_refusal(instance, self._model, self._goal):
            return f"are left out: {refusal}"
        sizes = list(self._sizes(instance))
        if not sizes:
            return f"lack the memory, or the memory bandwidth, even on {MOST_NODES} nodes"
        if not (self._is_sized or network_is_known(instance)):
            if sizes[0] > 1:
                return UNKNOWN_NETWORK
            sizes = [1]
        missed = (
            f"miss the target of {self._goal.targets}" if self._goal.targets else "have no layout that fits"
        )
        # Most clusters of small nodes fail at both sizes, and a failure of the larger shows it.
        if (
            len(sizes) > 1
            and sizes[0] > 1
            and not self._search.best(instance, sizes[1], self._unloaded, tally)
        ):
            sizes = sizes[2:]
        found = []
        for nodes in sizes:
            if candidate := self._carrying_load(instance, nodes, tally):
                found.append(candidate)
                if not self._gains_from_more(instance, nodes, candidate):
                    break
        return min(found, key=self.usd) if found else missed

    def _sizes(self, instance: Instance) -> Iterator[int]:
        """The fewest nodes that could hold the weights and read them in time, twice that, and a rack."""
        goal, gpu = self._goal, find_gpu(instance.accelerator or "")
        if self._is_sized:
            yield self._nodes or math.ceil((goal.gpus or 1) / instance.accelerators)
            return
        # Only one row of the input embedding is read for a token.
        read = self._model.active_parameters - self._model.embedding_parameters
        read_bytes = read * self._bytes_per_weight
        gpus = max(
            self._weights_bytes / (_USABLE_MEMORY * gpu.memory_bytes),
            read_bytes / gpu.memory_bytes_per_s / goal.tpot_s if goal.tpot_s else 1,
            (goal.tp or goal.ep or 1) * (goal.pp or 1) + (goal.prefill_gpus or 0),
        )
        rack = int((instance.domain_gpus or 0) // instance.accelerators)
        fewest = power_of_two_above(min(gpus / instance.accelerators, MAX_NODES))
        sizes = {fewest, 2 * fewest, max(fewest, power_of_two_above(rack + 1) // 2)}
        yield from sorted(nodes for nodes in sizes if nodes <= max(MOST_NODES, rack))

    @property
    def _weights_bytes(self) -> float:
        return self._model.parameters * self._bytes_per_weight

    def _gains_from_more(self, instance: Instance, nodes: int, candidate: InferenceCandidate) -> bool:
        if self.load and _cost(candidate).nodes <= 2 * nodes:
            return False
        memory_bytes = nodes * instance.accelerators * find_gpu(instance.accelerator or "").memory_bytes
        # Experts spread wider leave each GPU less to read.
        return self._weights_bytes > _CROWDED * memory_bytes or self._model.expert_count > 0

    def _carrying_load(self, instance: Instance, nodes: int, tally: SearchTally) -> InferenceCandidate | None:
        """The best on that many nodes. For a load past what they carry, a fleet of such replicas."""
        if not self.load or self._is_sized:
            return self._search.best(instance, nodes, self._goal, tally)
        unit = self._search.best(instance, nodes, self._unloaded, tally)
        if unit is None:
            return None
        if unit.estimate.running_requests >= self.load and (
            direct := self._search.best(instance, nodes, self._goal, tally)
        ):
            return direct
        layout = unit.layout
        held = {"tp": layout.tp, "pp": layout.pp, "ep": layout.ep, "attention_dp": layout.attention_dp}
        replicas = layout.replicas * self.load / unit.estimate.running_requests
        for _ in range(_FLEET_TRIES):
            fleet = math.ceil(math.ceil(replicas) * layout.replica_gpus / instance.accelerators)
            if fleet > MAX_NODES:
                return None
            gpus = int(fleet * instance.accelerators) // layout.replica_gpus * layout.replica_gpus
            goal = self._goal.model_copy(update=held | {"gpus": gpus})
            if found := self._search.best(instance, fleet, goal, tally):
                return found
            replicas = gpus / layout.replica_gpus * _FLEET_GROWTH
        return None


def _cost(candidate: InferenceCandidate) -> Cost:
    assert candidate.estimate.cost, "only priced instances are searched"
    return candidate.estimate.cost


def _variations(
    instance: Instance,
    best: InferenceCandidate,
    sizer: _ServingSizer,
    model: Model,
    goal: InferenceGoal,
    nodes: int | None,
) -> Iterator[str]:
    """What the winner would cost in a plainer layout, and with smaller weights."""
    changes: dict[str, Mapping[str, object]] = {}
    if best.layout.prefill_gpus and not goal.must_disaggregate:
        changes["Without disaggregated prefill, which needs a proxy (--no-separate-prefill)"] = {
            "separate_prefill": False
        }
    if goal.weights is None and (smaller := next(serving_upgrades(best.layout.weights), None)):
        flag = f"--weights {smaller.job_options['weights']}"
        changes[f"With quantised weights, at some risk to accuracy ({flag})"] = smaller.job_options
    if model.draft_layers and not goal.speculation:
        changes["With the model's draft head at the default acceptance (--speculation mtp)"] = {
            "speculation": "mtp"
        }
    for words, change in changes.items():
        varied = _ServingSizer(model, goal.varied(**change), nodes).best_on(instance, SearchTally())
        if not isinstance(varied, str):
            ratio = sizer.usd(varied) / sizer.usd(best)
            amount = f"{format_share(abs(ratio - 1))} {'more' if ratio > 1 else 'less'}"
            yield f"{words}, {instance.name} costs {amount}."


def _smallest_bill(candidates: Sequence[InferenceCandidate]) -> tuple[str, ...]:
    smallest = min(candidates, key=lambda candidate: _cost(candidate).usd_per_hour)
    cost = _cost(smallest)
    return (
        "That price holds only at full load. Of these, the smallest bill is "
        f"{format_usd(cost.usd_per_month)} per month, for {cost.nodes} × {smallest.system.name}. "
        "Give --rate or --concurrency to rank by the bill for your own load.",
    )
