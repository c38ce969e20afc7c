"""Every layout on every offer, sized in closed form. These guesses say what is worth a replay."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gpufabric.advice.fleets.demand import FleetDemand
from gpufabric.advice.fleets.guess import Guess, Pool
from gpufabric.advice.fleets.offers import Offer
from gpufabric.advice.fleets.results import Cause, Loser, Target
from gpufabric.advice.inference.curves import Curve
from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.inference.pools import Decoder, Prefiller, for_pools, prefillers_of
from gpufabric.advice.inference.search import Findings, search
from gpufabric.advice.prices.cheapest import power_of_two_above
from gpufabric.advice.prices.serving_search import engine_refusal
from gpufabric.units import format_time, plural
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.refusals import handover_refusals
from gpufabric.workloads.inference.resolve import base_job, with_dispatcher
from gpufabric.workloads.inference.service import deploy
from gpufabric.workloads.number_formats import number_format

_MOST_NODES = 16
_MOST_RENTED_NODES = 8
"""For one replica, unless NVLink joins more."""
_ROOMY = 0.4
"""A replica is tried on more nodes until its weights take no more than this share of their memory."""
_ROOMY_WITH_EXPERTS = 0.08
"""Experts that are spread wider leave each GPU less to read."""
_PAIRS_KEPT = 4
_MEAN_TO_P99 = 0.7
"""A prompt waits for half of the step under way on average, and for all of it at p99."""


@dataclass(frozen=True)
class _Miss:
    layout: str | None
    cause: Cause
    missed: tuple[Target, ...]
    reason: str
    excess: float = math.inf
    """The factor by which it passes a target."""


@dataclass(frozen=True)
class _Screened:
    """What one hardware can do, whoever offers it."""

    base: InferenceJob
    together: list[Pool]
    decoders: list[Pool]
    prefillers: list[Pool]
    misses: list[_Miss]


class Screen:
    def __init__(self, demand: FleetDemand) -> None:
        self.demand, self._goal = demand, demand.goal
        self._screened: dict[Hashable, _Screened] = {}
        self._searched: dict[Hashable, Findings] = {}

    def for_demand(self, demand: FleetDemand) -> "Screen":
        """For the same requests under other targets or options, with the layouts that are already known."""
        other = Screen(demand)
        other._searched = self._searched
        return other

    @property
    def evaluated(self) -> int:
        return sum(len(findings.curves) for findings in self._searched.values())

    def guesses(self, offer: Offer) -> tuple[list[Guess], list[Loser]]:
        if refusal := offer.instance and engine_refusal(offer.instance, self.demand.model, self._goal):
            return [], [_loser(offer, _Miss(None, "options", (), f"is left out: {refusal}"))]
        nodes = self._room(offer)
        if isinstance(nodes, _Miss):
            return [], [_loser(offer, nodes)]
        key = offer.hardware(nodes)
        if key not in self._screened:
            self._screened[key] = self._screen(offer, nodes)
        screened = self._screened[key]
        pairs = (Guess(offer, pair) for pair in product(screened.decoders, screened.prefillers))
        fitting = [guess for guess in pairs if guess.fleet.fits_its_cells]
        takes = [
            guess
            for guess in fitting
            if not any(handover_refusals(screened.base.laid_out(guess.fleet.layout)))
        ]
        fitting = takes or fitting * self._goal.forces_split
        fitting.sort(key=lambda guess: (guess.fleet.gpus, guess.gpus))
        found = [Guess(offer, (pool,)) for pool in screened.together] + fitting[:_PAIRS_KEPT]
        misses = screened.misses
        if not found and not misses:
            misses = [_Miss(None, "network", (), "has no room for both pools in one NVLink domain")]
        return found, [_loser(offer, miss) for miss in misses]

    def with_handover(self, guess: Guess) -> Guess | Loser:
        """The guess once the KV cache's move is timed, which takes a system of the fleet's own size."""
        fleet, (decode, prefill), demand = guess.fleet, guess.pools, self.demand
        job = fleet.replay(demand).job.at("analytic")
        handover = deploy(job).handover
        assert handover, "only a disaggregated fleet has one"
        move_s, long_move_s = handover.times_s(np.array([job.layout.input_len, demand.long_prompt], float))
        slack_s = self._ttft_s - prefill.idle_ttft_s - long_move_s
        if slack_s <= 0:
            moving = f"moving the KV cache takes {format_time(long_move_s)}"
            reason = f"misses TTFT even when idle, since {moving}"
            return Loser(guess.offer.name, fleet.shape_name, "too_slow", ("TTFT",), reason)
        needed = demand.capacity_for(slack_s)
        reading = prefill.replicas * needed / demand.capacity_for(self._ttft_s - prefill.idle_ttft_s)
        sending = needed * move_s / max(handover.at_once / fleet.counts[1], 1)
        return Guess(guess.offer, (decode, replace(prefill, replicas=max(reading, float(sending)))))

    @property
    def _ttft_s(self) -> float:
        return self.demand.load.ttft_s or math.inf

    def _room(self, offer: Offer) -> int | _Miss:
        """The nodes that the largest replica worth trying takes."""
        model, goal, gpu = self.demand.model, self._goal, offer.gpu
        width = (goal.weights or number_format(model.weights)).bytes_per_weight
        filled = model.parameters * width / gpu.memory_bytes
        read_s = (model.active_parameters - model.embedding_parameters) * width / gpu.memory_bytes_per_s
        reading = read_s / (self.demand.tpot_s or math.inf)
        held = max(
            (goal.tp or goal.ep or 1) * (goal.pp or 1),
            (goal.prefill_tp or goal.prefill_ep or 1) * (goal.prefill_pp or 1),
        )
        roomy = max(filled / (_ROOMY_WITH_EXPERTS if model.expert_count else _ROOMY), 2 * reading)
        most = _MOST_RENTED_NODES if offer.instance else _MOST_NODES
        if offer.domain_gpus and (offer.instance or filled < offer.domain_gpus * _ROOMY):
            most = offer.domain_gpus // offer.node_gpus
        if offer.instance and max(filled, held) > most * offer.node_gpus:
            if most == 1:
                return _Miss(None, "network", (), "needs several nodes, and no source says what joins them")
            return _Miss(None, "memory", (), f"lacks the memory, even on {plural(most, 'node')}")
        return max(min(power_of_two_above(roomy / offer.node_gpus), most), math.ceil(held / offer.node_gpus))

    def _screen(self, offer: Offer, nodes: int) -> _Screened:
        goal = self._goal
        findings = self._search(offer, nodes, goal)
        curves = self._usable(offer, findings)
        if not curves:
            longest = f"a request of {self.demand.longest:,} tokens"
            reason = f"has no layout on {plural(nodes, 'node')} with the memory for the model and {longest}"
            return _Screened(findings.base, [], [], [], [_Miss(None, "memory", (), reason)])
        together = [] if goal.must_disaggregate else [self._together(curve) for curve in curves]
        decoders: list[Pool | _Miss] = []
        prefillers: list[Pool | _Miss] = []
        if goal.must_disaggregate or (self.demand.tpot_s and goal.might_disaggregate(findings.base)):
            decoders = [self._decoder(pool) for pool in self._for_pools(curves)]
            if goal.for_prefill != goal:
                curves = self._usable(offer, self._search(offer, nodes, goal.for_prefill))
            if _pools(decoders):
                prompt = goal.model_copy(update={"ttft_s": _MEAN_TO_P99 * self._ttft_s})
                prefillers = [
                    self._prefiller(each) for each in prefillers_of(self._for_pools(curves), prompt)
                ]
        missed = together or [*decoders, *prefillers]
        misses = sorted((each for each in missed if isinstance(each, _Miss)), key=lambda miss: miss.excess)
        return _Screened(findings.base, _pools(together), _pools(decoders), _pools(prefillers), misses)

    def _search(self, offer: Offer, nodes: int, goal: InferenceGoal) -> Findings:
        demand = self.demand
        plain = goal.together.model_copy(update={**demand.mean_lengths, "tpot_s": demand.tpot_s})
        key = offer.hardware(nodes), plain
        if key not in self._searched:
            # A replay takes the engine that the options give, so the search may not choose another.
            system = offer.system(nodes)
            held = plain.model_copy(update={"engine": base_job(system, demand.model, plain).engine})
            self._searched[key] = search(system, demand.model, held)
        return self._searched[key]

    def _usable(self, offer: Offer, findings: Findings) -> list[Curve]:
        """Those that hold the longest request, and leave no GPU of a node over unless nothing else does."""
        curves = [
            curve for curve in findings.curves if curve.service.decode.budget.holds(self.demand.longest)
        ]
        sizes = {curve: curve.layout.replica_gpus for curve in curves}
        return [
            c for c, size in sizes.items() if not (offer.node_gpus % size and size % offer.node_gpus)
        ] or curves

    def _for_pools(self, curves: list[Curve]) -> list[InferenceJob]:
        """A dispatcher that was chosen for mixed steps may not suit either pool."""
        jobs = for_pools([curve.service.decode for curve in curves])
        return [with_dispatcher(job, self._goal, self._goal.dispatcher) for job in jobs]

    def _together(self, curve: Curve) -> Pool | _Miss:
        demand, operation, layout = self.demand, curve.operation, curve.layout
        idle_s = self._idle_ttft_s(curve.service.job, float(operation.steady_ttft_s[0]))
        if miss := self._miss(layout, ttft_s=idle_s, tpot_s=float(operation.tpot_s.min())):
            return miss
        rates = operation.requests_per_s / layout.replicas
        needed = demand.peak_rate(curve.request_s) / rates
        prompt = operation.steady_ttft_s <= max(self._ttft_s, operation.steady_ttft_s[0])
        fast = curve.goal.met_by(0, operation.tpot_s)
        for_tpot = float(needed[fast].min())
        queueing = demand.capacity_for(self._ttft_s - idle_s) / float(rates.max())
        for_ttft = max(float(needed[prompt].min()), queueing)
        return Pool(layout, max(for_tpot, for_ttft), "TPOT" if for_tpot > for_ttft else "TTFT", idle_s)

    def _decoder(self, job: InferenceJob) -> Pool | _Miss:
        demand, decoder = self.demand, Decoder.of(job)
        if miss := self._miss(job.layout, tpot_s=float(decoder.tpot_s.min())):
            return miss
        needed = demand.peak_rate(decoder.running / decoder.requests_per_s) / decoder.requests_per_s
        fast = decoder.tpot_s <= (demand.tpot_s or math.inf)
        return Pool(job.layout, float(needed[fast].min()), "TPOT")

    def _prefiller(self, prefiller: Prefiller) -> Pool | _Miss:
        mean_s = prefiller.rates.lone_s + prefiller.replica.request_overhead_s(prefiller.layout.input_len)
        idle_s = self._idle_ttft_s(prefiller.replica.job, float(mean_s))
        if miss := self._miss(prefiller.layout, ttft_s=idle_s):
            return miss
        needed = self.demand.capacity_for(self._ttft_s - idle_s) / prefiller.rates.requests_per_s
        # Where full steps would miss the target, the replicas must run part empty.
        needed *= max(prefiller.rates.loaded_s / (_MEAN_TO_P99 * self._ttft_s), 1)
        return Pool(prefiller.layout, needed, "TTFT", idle_s)

    def _idle_ttft_s(self, job: InferenceJob, mean_s: float) -> float:
        """Of a long prompt. `mean_s` is that of the mean one."""
        if self.demand.long_prompt == job.layout.input_len:
            return mean_s
        alone = deploy(job.varied(input_len=self.demand.long_prompt)).operate(np.ones(1))
        return float(alone.steady_ttft_s[0])

    def _miss(self, shape: InferenceLayout, *, ttft_s: float = 0, tpot_s: float = 0) -> _Miss | None:
        times_s: dict[Target, float] = {"TTFT": ttft_s, "TPOT": tpot_s}
        excess = {"TTFT": ttft_s / self._ttft_s, "TPOT": tpot_s / (self.demand.tpot_s or math.inf)}
        missed = tuple(target for target in times_s if excess[target] >= 1)
        words = " and ".join(f"{target} ({format_time(times_s[target])})" for target in missed)
        reason = f"misses {words} even when idle"
        return _Miss(shape.replica_name, "too_slow", missed, reason, max(excess.values())) if missed else None


def _pools(found: list[Pool | _Miss]) -> list[Pool]:
    return [each for each in found if isinstance(each, Pool)]


def _loser(offer: Offer, miss: _Miss) -> Loser:
    return Loser(offer.name, miss.layout, miss.cause, miss.missed, miss.reason)
