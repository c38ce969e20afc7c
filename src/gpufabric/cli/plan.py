"""`gpufabric plan`: the main job, which picks one of the planners by its options."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from gpufabric.cli.job_options import JobFlags, ModelArgument, ServingFlags, TrainingFlags
from gpufabric.cli.launch_folder import LaunchFolder, claim_folder, save_best
from gpufabric.cli.load_options import Arrivals, BackgroundOptions, Prefill, Targets
from gpufabric.cli.option_groups import OptionGroup, choice, given, option, refuse_strays, switch
from gpufabric.cli.output import Output
from gpufabric.cli.price_options import Prices
from gpufabric.cli.progress import progress_bar
from gpufabric.cli.system_options import SYSTEMS_HELP, EqualGpusOption, Overrides, system_option
from gpufabric.cli.what_if import WhatIfOption, emit_what_if
from gpufabric.errors import InputError


@dataclass(frozen=True)
class _SearchOptions(OptionGroup):
    heading = "Options"

    objective: Annotated[
        str | None, choice("--objective", "throughput latency cost", default="throughput")
    ] = None
    top: Annotated[int | None, option("--top", "N", "How many layouts to list.")] = None
    scaling: Annotated[
        bool | None, switch("--scaling", "With --train: the best layout at each GPU count.")
    ] = None


@dataclass(frozen=True)
class _Targets(Targets):
    max_days: Annotated[float | None, option("--max-days", "N", "For training on --tokens.")] = None


@dataclass(frozen=True)
class _Demand(Arrivals):
    requests: Annotated[
        str | None, option("--requests", "FILE", "A trace of requests to size a fleet for.")
    ] = None


def run(
    model: ModelArgument,
    *,
    train: Annotated[bool, switch("--train", "Plan training, not serving.")] = False,
    cheapest: Annotated[
        bool, switch("--cheapest", "Search every priced instance, in place of --system.")
    ] = False,
    what_if: WhatIfOption = False,
    equal_gpus: EqualGpusOption = False,
    search: _SearchOptions,
    systems: Annotated[list[str] | None, system_option(SYSTEMS_HELP)] = None,
    overrides: Overrides,
    targets: _Targets,
    job: JobFlags,
    serving: ServingFlags,
    prefill: Prefill,
    demand: _Demand,
    background: BackgroundOptions,
    training: TrainingFlags,
    prices: Prices,
    output: Output,
    launch_dir: LaunchFolder = None,
) -> None:
    """Find the best way to serve or train a model.

    Ranks layouts, says what limits the best, and gives the command that launches it. What you give is held
    fixed, and the rest is searched. With --rate or --requests, it sizes a fleet for that load.

    \b
    Examples:
      gpufabric plan llama-3.1-70b --system dgx-h100 --tpot 30ms
      gpufabric plan llama-3.1-405b --system dgx-h100 --nodes 128 --train
      gpufabric plan deepseek-v3 -s dgx-h100 -s gb200-nvl72 --equal-gpus
      gpufabric plan llama-3.1-70b --system p5.48xlarge --rate 50 --ttft 1s
      gpufabric plan llama-3.1-70b --cheapest --rate 50 --tpot 30ms
    """
    from gpufabric.cli.planners import choose_planner

    fleet = demand.rate is not None or demand.requests is not None
    planner = choose_planner(train=train, cheapest=cheapest, fleet=fleet)
    options = given(search, targets, job, serving, prefill, demand, background, training)
    steering = {"what_if": what_if, "equal_gpus": equal_gpus, "provider": prices.provider}
    if cheapest:  # it picks the systems itself
        options |= given(overrides, prices)
        steering["systems"] = bool(systems)
    typed = [*(name for name, value in steering.items() if value), *options]
    refuse_strays(typed, planner.options, f"does not apply to {planner.title}. {planner.hint}")
    if launch_dir and what_if:
        raise InputError("--launch-dir does not apply to --what-if. Plan the change that you choose.")
    if launch_dir:
        claim_folder(launch_dir)
    machines = [] if cheapest else [_open(systems, overrides, prices, equal_gpus=equal_gpus)]
    if what_if:
        emit_what_if(output, planner.plan, machines[0], model, **options)
        return
    with progress_bar("Planning") as progress:
        result = planner.plan(*machines, model, progress=progress, **options)
    output.emit(result, planner.report(result))
    if launch_dir:
        save_best(result, launch_dir)


def _open(systems: list[str] | None, overrides: Overrides, prices: Prices, *, equal_gpus: bool) -> list[Any]:
    if not systems:
        raise InputError(
            "Give the machine with --system, such as --system dgx-h100, or search with --cheapest."
        )
    if not prices.prices:
        refuse_strays(given(prices), (), "needs a list of prices. Add --prices FILE.")
        return overrides.open_each(systems, equal_gpus=equal_gpus)
    from gpufabric.api.prices import priced_system

    priced = partial(priced_system, prices=prices.prices, region=prices.region)
    return overrides.open_each(systems, equal_gpus=equal_gpus, priced=priced)
