"""`gpufabric calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from gpufabric.cli.benchmark_options import BenchmarkModelOption, job_of
from gpufabric.cli.collective_options import RanksPerNodeOption
from gpufabric.cli.job_options import JobFlags, ServingFlags, TrainingFlags
from gpufabric.cli.output import Output, output_option
from gpufabric.cli.system_options import Overrides, SystemArgument

_LOGS = "nccl-tests logs, benchmarks, vLLM's start-up log, training logs, or folders of them."


def run(
    system: SystemArgument,
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help=_LOGS)],
    *,
    ranks_per_node: RanksPerNodeOption = None,
    overrides: Overrides,
    model: BenchmarkModelOption = None,
    job: JobFlags,
    serving: ServingFlags,
    training: TrainingFlags,
    destination: Annotated[Path | None, output_option("Save the fitted system.")] = None,
    output: Output,
) -> None:
    """Fit a system to your own nccl-tests logs and benchmarks.

    \b
    Examples:
      gpufabric calibrate dgx-h100 all_reduce.log -o mine.toml
      gpufabric calibrate dgx-h100 c4.json c64.json server.log -o mine.toml
      gpufabric calibrate dgx-h100 bench.json --model qwen3-32b --tp 4
    """
    from gpufabric.api.calibration import calibration_fit
    from gpufabric.api.systems import save_system
    from gpufabric.views.calibration import describe_calibration

    described = job_of(model, job, serving, training)
    machine = overrides.open_to_save(system, destination=destination)
    fit = calibration_fit(machine, *logs, ranks_per_node=ranks_per_node, job=described)
    closing = "Not saved. Add -o mine.toml to keep it."
    if destination is not None:
        save_system(fit.system, destination)
        closing = f"Saved to {destination}. Give it as --system."
    output.emit(fit, describe_calibration(fit).ending_with(closing))
