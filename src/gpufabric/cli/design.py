"""`gpufabric design`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from gpufabric.cli import completion
from gpufabric.cli.job_options import JobFlags, ModelArgument, ServingFlags, TrainingFlags
from gpufabric.cli.load_options import Prefill, Targets
from gpufabric.cli.option_groups import OptionGroup, given, option, refuse_strays, switch
from gpufabric.cli.output import Output, output_option
from gpufabric.cli.progress import progress_bar
from gpufabric.cli.quote_options import QuoteOptions
from gpufabric.cli.system_options import Overrides, SystemOption, key_values
from gpufabric.errors import InputError


@dataclass(frozen=True)
class _Goal(OptionGroup):
    heading = "Options"

    max_slowdown: Annotated[
        str | None,
        option("--max-slowdown", "SHARE", "The most that a job may lose to the network, such as 5%."),
    ] = None
    exhaustive: Annotated[bool | None, switch("--exhaustive", "Search all layouts on every design.")] = None


def run(
    model: ModelArgument,
    *,
    train: Annotated[bool, switch("--train", "Design for training, not serving.")] = False,
    also: Annotated[
        str | None,
        option("--also", "MODEL", "A second job to time on each design.", autocompletion=completion.models),
    ] = None,
    also_set: Annotated[
        list[str] | None,
        option("--also-set", "KEY=VALUE", "An option of that job, such as ep=64 or train=false. Repeatable."),
    ] = None,
    top: Annotated[int | None, option("--top", "N", "List the N best, and not only the leaders.")] = None,
    goal: _Goal,
    quotes: QuoteOptions,
    system: SystemOption,
    overrides: Overrides,
    targets: Targets,
    job: JobFlags,
    prefill: Prefill,
    serving: ServingFlags,
    training: TrainingFlags,
    destination: Annotated[Path | None, output_option("Save the best design as a system file.")] = None,
    output: Output,
) -> None:
    """Choose the network that makes a job's tokens cheapest.

    Prices each sensible fabric for the nodes, and plans the job on it. To narrow the search, give --network,
    or --set fabric, oversubscription, nics_per_node or planes, with commas between several values.

    \b
    Examples:
      gpufabric design llama-3.1-70b -s dgx-h100 --nodes 64 --train -o net.toml
      gpufabric design qwen3-32b -s dgx-b200 --nodes 16 --quotes quotes.toml
    """
    from gpufabric.api.design import design_network
    from gpufabric.api.systems import save_system
    from gpufabric.views.design import design_report

    if train:
        refuse_strays(given(targets, prefill, serving), (), "does not apply to --train. Remove it.")
    else:
        refuse_strays(given(training), (), "applies only to training. Add --train.")
    if also_set and also is None:
        raise InputError("--also-set needs a second job. Name its model with --also.")
    if top is not None and top < 1:
        raise InputError(f"--top should be at least 1, not {top}.")
    second = also and key_values("--also-set", also_set, example="ep=64") | {"model": also}
    choices, others = _choices(overrides)
    nodes = others.open_to_save(system, destination=destination)
    options = given(goal, targets, prefill, job, serving, training)
    with progress_bar("Designing") as progress:
        result = design_network(
            nodes,
            model,
            train=train,
            quotes=quotes.sources(),
            also=second,
            progress=progress,
            **choices,
            **options,
        )
    report = design_report(result, top)
    if destination is not None:
        if not result.candidates:
            raise InputError(f"There is no design to save. {' '.join(result.notes)}")
        save_system(result.candidates[0].system, destination)
        report = report.ending_with(f"Saved to {destination}. Give it as --system.")
    output.emit(result, report)


def _choices(overrides: Overrides) -> tuple[dict[str, Any], Overrides]:
    """The keys that designs differ in, and the overrides that remain for the nodes."""
    from gpufabric.advice.design.space import Choices

    settings: dict[str, Any] = key_values("--set", overrides.settings, example="fabric=rail")
    choices = {key: settings.pop(key) for key in Choices.model_fields if key in settings}
    if kinds := overrides.network_kinds():
        choices["network"] = kinds
    return choices, replace(overrides, networks=None, settings=[f"{k}={v}" for k, v in settings.items()])
