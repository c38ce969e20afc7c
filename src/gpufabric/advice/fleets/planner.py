"""The one search for a fleet, on named systems or on the whole catalog."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpufabric.advice.fleets.candidates import candidate_of
from gpufabric.advice.fleets.defaults import with_default_targets
from gpufabric.advice.fleets.demand import FleetDemand
from gpufabric.advice.fleets.notes import (
    remedies,
    slowdown_of,
    stale_prices,
    verdict,
    with_speculation,
    without_disaggregation,
)
from gpufabric.advice.fleets.offers import Offer
from gpufabric.advice.fleets.results import FleetCandidate, FleetPlan, Loser
from gpufabric.advice.fleets.screening import Screen
from gpufabric.advice.fleets.shortlist import ROWS, Shortlist
from gpufabric.advice.fleets.sizing import Sized
from gpufabric.advice.inference.ranking import best_first, tie_notes
from gpufabric.advice.plan import RuledOut
from gpufabric.advice.prices.cheapest import price_doubts, priced_instances, unranked_notes
from gpufabric.advice.standings import Standing, SystemComparison, compare_systems
from gpufabric.catalog.instances import Instance
from gpufabric.records import Band, Progress
from gpufabric.topology.system import System

_SHORTLIST_SHARE = 0.8
_CAUSES = {
    "memory": "lack the memory",
    "network": "need a network that they lack, or that no source describes",
    "options": "cannot take the job",
}


def fleet_on_systems(systems: Sequence[System], demand: FleetDemand, progress: Progress | None) -> FleetPlan:
    return _plan([Offer.of_system(system) for system in systems], demand, progress)


def fleet_on_catalog(
    instances: Sequence[Instance], demand: FleetDemand, progress: Progress | None
) -> FleetPlan:
    offers = {each.name: Offer.of_instance(each) for each in priced_instances(instances)}
    plan = _plan(list(offers.values()), demand, progress)
    rented = [instance for each in plan.candidates if (instance := offers[each.system.name].instance)]
    bills = [cost.usd_per_hour for each in plan.candidates if (cost := each.estimate.cost)]
    notes = (*plan.notes, *price_doubts(rented, bills), *unranked_notes(instances))
    return replace(plan, notes=notes, instances=tuple(rented))


def _plan(offers: list[Offer], demand: FleetDemand, progress: Progress | None) -> FleetPlan:
    screen, defaults = with_default_targets(offers, Screen(demand))
    demand = screen.demand
    searching = progress and (lambda share: progress(share * _SHORTLIST_SHARE))
    shortlist = Shortlist(offers, screen, demand.goal.top or ROWS, searching)

    def merit(sized: Sized) -> float:
        return 1 / shortlist.expense(sized.fleet)

    def band(sized: Sized) -> Band | None:
        return sized.fleet.band(demand)

    ranked = best_first(shortlist.found, merit, band)
    ranked[:1] = map(shortlist.confirmed, ranked[:1])
    listed = ranked[: demand.goal.top]
    losers = shortlist.losers(listed)
    is_named = not any(offer.instance for offer in offers)
    # Named systems are compared at their best, even where the short list ends before that.
    found = [candidate_of(sized, demand) for sized in (ranked if is_named and len(offers) > 1 else listed)]
    candidates = tuple(found[: len(listed)])
    notes, slowdown = remedies(losers), None
    if ranked:
        best = ranked[0]
        notes = [verdict(best), *tie_notes(ranked, merit, band(best))]
        notes += [*without_disaggregation(ranked, shortlist), *with_speculation(best, shortlist)]
        notes += stale_prices(best.fleet, shortlist)
        slowdown = slowdown_of(best.fleet, demand)
    if progress:
        progress(1)
    return FleetPlan(
        candidates=candidates,
        evaluated=shortlist.evaluated,
        ruled_out=tuple(RuledOut(n, reason) for reason, n in Counter(map(_kind_of, losers)).most_common()),
        notes=tuple(notes),
        assumptions=(*defaults, *(candidates[0].estimate.assumptions if candidates else ())),
        model=demand.model.name,
        rate=demand.rate,
        ttft_s=demand.load.ttft_s,
        tpot_s=demand.load.tpot_s,
        losers=tuple(losers),
        slowdown=slowdown,
        comparison=_compared(found, ranked, losers, shortlist) if is_named else None,
    )


def _compared(
    found: Sequence[FleetCandidate], ranked: Sequence[Sized], losers: Sequence[Loser], shortlist: Shortlist
) -> SystemComparison | None:
    demand, sized = shortlist.screen.demand, {each.fleet.offer.name for each in ranked}
    tokens_per_s = demand.rate * float(demand.trace.output_len.mean())
    nearest = {each.system: each for each in reversed(losers) if each.system not in sized}
    return compare_systems(
        found,
        lambda best: Standing.of(best, tokens_per_s),
        {name: f"{each.layout or 'It'} {each.reason}." for name, each in nearest.items()},
        "cost" if shortlist.is_priced else "gpus",
        band=ranked[0].fleet.band(demand) if ranked else None,
        size_matters=False,
    )


def _kind_of(loser: Loser) -> str:
    missed = " and ".join(loser.missed)
    if loser.cause == "dearer":
        return f"cost more to hold {missed}" if missed else "cost more at their smallest"
    return f"miss {missed} at any size" if loser.cause == "too_slow" else _CAUSES[loser.cause]
