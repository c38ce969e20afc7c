"""Serving under load: a replay of requests, and the fleet that carries them."""

import os
from collections.abc import Iterable, Sequence
from typing import Unpack

from gpufabric.advice.fleets.demand import FleetDemand, trial_requests
from gpufabric.advice.fleets.planner import fleet_on_catalog, fleet_on_systems
from gpufabric.advice.fleets.results import FleetPlan
from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.api.models import ModelSource, load_served_model
from gpufabric.api.prices import PriceLists, instances_on_offer
from gpufabric.api.side_by_side import load_named_apart
from gpufabric.api.systems import SystemSource, load_system
from gpufabric.errors import InputError, excerpt
from gpufabric.files import Document, Source, is_file, read_document
from gpufabric.importers.requests.delays import read_delays
from gpufabric.importers.requests.read import MAX_TRACE_BYTES, listed_requests, read_requests
from gpufabric.options import checked, checked_arguments
from gpufabric.records import Progress
from gpufabric.workloads.inference.options import (
    DEFAULT_INPUT_LEN,
    DEFAULT_OUTPUT_LEN,
    InferenceKeywords,
    InferenceOptions,
)
from gpufabric.workloads.serving.delays import GivenDelays, measured_delays, parse_delays
from gpufabric.workloads.serving.options import LoadOptions
from gpufabric.workloads.serving.replay import Replay
from gpufabric.workloads.serving.results import ServingResult
from gpufabric.workloads.serving.trace import MAX_REQUEST_TOKENS, MAX_REQUESTS, RequestTrace, equal_requests

RequestSource = int | Source | Document | Iterable[Sequence[float]]
DelaySource = Source | Document | Sequence[float]


def simulate_serving(
    system: SystemSource,
    model: ModelSource,
    requests: RequestSource,
    *,
    rate: float | None = None,
    ttft_s: float | str | None = None,
    tpot_s: float | str | None = None,
    background: str | None = None,
    background_load: float | None = None,
    delay: DelaySource | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Unpack[InferenceKeywords],
) -> ServingResult:
    """Replay requests through a deployment, and report what users wait.

    Args:
        requests: A CSV or JSON Lines trace, rows of `(arrival_s, input_len, output_len)`, or a count of
            requests of `input_len` and `output_len` tokens.
        rate: Requests per second: Poisson arrivals for a count, and a trace sped up or slowed to it.
        ttft_s: With `tpot_s`, a target at p99. A target adds goodput and the highest rate that holds it.
        background: Other tenants' traffic on the network: `idle`, `tenant`, `incast` or `random`.
        background_load: Its share of a link's rate.
        delay: Your own delay for each crossing of the network: text such as `"2ms..5ms"`, a CSV, or seconds.
        progress: Called with the share of a run that is done. An exception from it cancels the replay.
        options: Those of `predict_inference`. `concurrency` keeps that many requests in flight, whatever
            their times.
    """
    load, job = checked_arguments(LoadOptions, locals()), checked(InferenceOptions, options)
    trace = _trace(requests, job, load)
    served = load_served_model(model, options.get("speculation"))
    replay = Replay(load_system(system), served, trace, job, load, _delays(delay, load), progress)
    return replay.result(progress)


def plan_fleet(
    systems: SystemSource | Sequence[SystemSource],
    model: ModelSource,
    *,
    rate: float | None = None,
    requests: RequestSource | None = None,
    ttft_s: float | str | None = None,
    tpot_s: float | str | None = None,
    background: str | None = None,
    background_load: float | None = None,
    delay: DelaySource | None = None,
    seed: int = 0,
    separate_prefill: bool | None = None,
    top: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[InferenceKeywords],
) -> FleetPlan:
    """The fewest replicas and nodes that carry a demand within p99 targets, cheapest first.

    The demand is a `rate`, a trace of `requests`, or a trace at a rate. Each system stands for one kind of
    node, and is given as many as it needs. `separate_prefill` demands or forbids disaggregation, and `top`
    is the length of the short list. The other options are those of `simulate_serving`; degrees that are
    given are held fixed.
    """
    demand = _fleet_demand(**locals())
    return fleet_on_systems(load_named_apart(systems), demand, progress)


def cheapest_fleet(
    model: ModelSource,
    *,
    rate: float | None = None,
    requests: RequestSource | None = None,
    ttft_s: float | str | None = None,
    tpot_s: float | str | None = None,
    prices: PriceLists = (),
    region: str | None = None,
    provider: str | None = None,
    background: str | None = None,
    background_load: float | None = None,
    delay: DelaySource | None = None,
    seed: int = 0,
    separate_prefill: bool | None = None,
    top: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[InferenceKeywords],
) -> FleetPlan:
    """`plan_fleet` over every priced instance, with the best fleet of each of the cheapest few.

    `prices`, `region` and `provider` are as in `cheapest_inference`.
    """
    demand = _fleet_demand(**locals())
    return fleet_on_catalog(instances_on_offer(prices, region, provider), demand, progress)


def _fleet_demand(
    model: ModelSource,
    requests: RequestSource | None,
    delay: DelaySource | None,
    options: InferenceKeywords,
    **arguments: object,
) -> FleetDemand:
    load = checked_arguments(LoadOptions, arguments)
    checked(InferenceOptions, options)  # which, unlike a goal, has no objective
    goal = checked(InferenceGoal, {**options, **{key: arguments[key] for key in ("separate_prefill", "top")}})
    for name in ("gpus", "concurrency", "prefill_gpus"):
        if getattr(goal, name):
            raise InputError(f"A fleet is sized by its demand. Omit {name}, or use replay.", field=name)
    goal.check_disaggregation()
    if requests is None:
        if load.rate is None:
            raise InputError("Give the demand: --rate, --requests, or both.", field="rate")
        requests = trial_requests(load.rate, goal.output_len or DEFAULT_OUTPUT_LEN, load.tpot_s)
    served = load_served_model(model, options.get("speculation"))
    return FleetDemand(served, _trace(requests, goal, load), goal, load, _delays(delay, load))


def _trace(requests: RequestSource, job: InferenceOptions, load: LoadOptions) -> RequestTrace:
    if load.rate and job.concurrency:
        raise InputError(
            "Give a rate or a concurrency, not both: each decides when requests come.", field="rate"
        )
    paced = bool(load.rate or job.concurrency)
    if isinstance(requests, int):
        return _counted(requests, job, load)
    if job.input_len or job.output_len:
        raise InputError("A trace has its own lengths. Omit input_len and output_len.", field="input_len")
    if isinstance(requests, str | os.PathLike | Document):
        return read_requests(read_document(requests, limit_bytes=MAX_TRACE_BYTES), needs_times=not paced)
    return listed_requests(requests)


def _counted(count: int, job: InferenceOptions, load: LoadOptions) -> RequestTrace:
    if isinstance(count, bool) or not 1 <= count <= MAX_REQUESTS:
        raise InputError(
            f"Replay from 1 to {MAX_REQUESTS:,} requests, not {excerpt(count)}.", field="requests"
        )
    if not (load.rate or job.concurrency):
        raise InputError("Say when the requests come, with --rate or --concurrency.", field="rate")
    lengths = (job.input_len or DEFAULT_INPUT_LEN, job.output_len or DEFAULT_OUTPUT_LEN)
    if max(lengths) > MAX_REQUEST_TOKENS:
        raise InputError(
            f"A request's input or output has at most {MAX_REQUEST_TOKENS:,} tokens.", field="input_len"
        )
    trace = equal_requests(count, *lengths)
    several_users = isinstance(job.concurrency, int) and job.concurrency > 1
    return trace.with_varied_answers(load.seed) if several_users else trace


def _delays(delay: DelaySource | None, load: LoadOptions) -> GivenDelays | None:
    if delay is None:
        return None
    if load.background != "idle":
        raise InputError(
            "Give a delay or a background load, not both: each decides the delays.", field="delay"
        )
    if isinstance(delay, str) and not is_file(delay) and not delay.lower().endswith(".csv"):
        return parse_delays(delay)
    if isinstance(delay, str | os.PathLike | Document):
        return read_delays(read_document(delay))
    return measured_delays(delay)
