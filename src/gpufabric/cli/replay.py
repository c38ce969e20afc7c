"""`gpufabric replay`."""

from typing import Annotated

import typer

from gpufabric.cli.job_options import JobFlags, ModelArgument, ServingFlags
from gpufabric.cli.load_options import Arrivals, BackgroundOptions, Targets
from gpufabric.cli.option_groups import given
from gpufabric.cli.output import Output
from gpufabric.cli.progress import progress_bar, progress_of_part
from gpufabric.cli.system_options import EqualGpusOption, Overrides, SystemsOption

_REQUESTS = "A CSV or JSON Lines trace, or a count with --rate or --concurrency."
_MOST_DIGITS = 20


def run(
    requests: Annotated[str, typer.Argument(metavar="REQUESTS", help=_REQUESTS)],
    model: ModelArgument,
    *,
    equal_gpus: EqualGpusOption = False,
    systems: SystemsOption,
    overrides: Overrides,
    arrivals: Arrivals,
    background: BackgroundOptions,
    targets: Targets,
    job: JobFlags,
    serving: ServingFlags,
    output: Output,
) -> None:
    """Replay requests through a deployment, for its tail latency.

    Shows what users wait at p99, and how much of that is the network.

    \b
    Example:
      gpufabric replay 2000 llama-3.1-70b --system dgx-h100 --tp 4 --rate 10
    """
    from gpufabric.api.serving import simulate_serving
    from gpufabric.api.side_by_side import load_named_apart
    from gpufabric.files import read_document
    from gpufabric.importers.requests.read import MAX_TRACE_BYTES
    from gpufabric.views.serving import replays_report

    machines = overrides.open_each(systems, equal_gpus=equal_gpus)
    if len(systems) > 1:  # one system's networks head their columns by themselves
        machines = load_named_apart(machines)
    is_count = requests.isdecimal() and len(requests) <= _MOST_DIGITS
    source = int(requests) if is_count else read_document(requests, limit_bytes=MAX_TRACE_BYTES)
    options = given(arrivals, background, targets, job, serving)
    with progress_bar("Replaying") as progress:
        results = [
            simulate_serving(
                each, model, source, progress=progress_of_part(progress, i, len(machines)), **options
            )
            for i, each in enumerate(machines)
        ]
    output.emit(results if len(results) > 1 else results[0], replays_report(results))
