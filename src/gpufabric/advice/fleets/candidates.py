"""A fleet that holds its targets, as a plan shows it: its replay, its prices and its launch command."""

from dataclasses import replace

from gpufabric.advice.fleets.demand import FleetDemand
from gpufabric.advice.fleets.fleet import Fleet
from gpufabric.advice.fleets.results import FleetCandidate
from gpufabric.advice.fleets.sizing import Sized
from gpufabric.advice.fleets.token_prices import token_prices
from gpufabric.advice.inference.launch.benchmark import benchmark_command
from gpufabric.advice.inference.launch.script import launch_command
from gpufabric.units import plural
from gpufabric.workloads.inference.estimate import estimate_inference
from gpufabric.workloads.serving.results import ServingResult


def candidate_of(sized: Sized, demand: FleetDemand) -> FleetCandidate:
    fleet = sized.fleet
    replay = fleet.replay(demand)
    job, result = replay.job, replay.result(search_rate=False)
    running = estimate_inference(job.at("analytic")).running_requests
    launch, benchmark = (
        launch_command(job, running, demand.longest, fleet.cells),
        benchmark_command(job, running),
    )
    prices = token_prices(job, result, demand.rate / fleet.cells)
    if fleet.cells > 1:
        result = _of_all_cells(result, fleet)
    return FleetCandidate(
        result.system, result.layout, result, launch, fleet.cells, sized.bound_by, prices, benchmark=benchmark
    )


def _of_all_cells(one: ServingResult, fleet: Fleet) -> ServingResult:
    cells, layout, cost, target = fleet.cells, one.layout, one.cost, one.target
    note = (
        f"The fleet is {cells:,} cells of {plural(fleet.cell_nodes, 'node')}, each {layout}. "
        "Each takes an equal share of the requests, and no traffic passes between them."
    )
    return replace(
        one,
        system=fleet.system,
        layout=replace(layout, gpus=cells * layout.gpus, prefill_gpus=cells * layout.prefill_gpus),
        offered_rate=one.offered_rate and cells * one.offered_rate,
        requests_per_s=cells * one.requests_per_s,
        output_tokens_per_s=cells * one.output_tokens_per_s,
        target=target and replace(target, goodput_per_s=cells * target.goodput_per_s),
        cost=cost
        and replace(
            cost,
            nodes=cells * cost.nodes,
            idle_gpus=cells * cost.idle_gpus,
            usd_per_hour=cells * cost.usd_per_hour,
            usd_per_month=cells * cost.usd_per_month,
        ),
        assumptions=(note, *one.assumptions),
    )
