"""`gpufabric sweep`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gpufabric.cli.option_groups import OptionGroup, given, option, switch
from gpufabric.cli.output import Output, claim_output, file_option
from gpufabric.cli.progress import progress_bar
from gpufabric.errors import InputError


@dataclass(frozen=True)
class _Running(OptionGroup):
    heading = "Options"

    workers: Annotated[
        int | None, option("--workers", "N", "Local processes (default one per core, up to 16).")
    ] = None
    ray: Annotated[str | None, option("--ray", "ADDRESS", "Run on this Ray cluster: HOST:PORT, or auto.")] = (
        None
    )
    results: Annotated[
        Path | None, option("--results", "FILE.jsonl", "Keeps rows as they end (default NAME.results.jsonl).")
    ] = None
    fresh: Annotated[bool, switch("--fresh", "Discard the stored rows, and start again.")] = False
    retry_failed: Annotated[bool, switch("--retry-failed", "Run the failed points again.")] = False


def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A TOML grid of systems, jobs and fidelities.")],
    *,
    running: _Running,
    csv: Annotated[Path | None, file_option("--csv", "csv", "Every row (default NAME.results.csv).")] = None,
    output: Output,
) -> None:
    """Predict a grid of systems and jobs, into a CSV.

    Run it again to resume.

    \b
    Example:
      gpufabric sweep grid.toml
    where grid.toml holds:
      systems = ["dgx-h100", { system = "p5.48xlarge", nodes = [1, 2] }]
      [[jobs]]
      kind = "infer"
      model = "llama-3.1-70b"
      tp = [4, 8]
    """
    from gpufabric.api.sweeps import results_path, run_sweep
    from gpufabric.files import write_text
    from gpufabric.views.sweeps import sweep_csv, sweep_report

    stored = results_path(file, running.results)
    table = csv or stored.with_name(f"{stored.name.removesuffix('.jsonl')}.csv")
    claim_output(stored, "--results")
    claim_output(table, "--csv")
    try:
        with progress_bar("Sweeping") as progress:
            sweep = run_sweep(file, progress=progress, **given(running))
    except KeyboardInterrupt:
        print("Stopped. The finished rows are kept, and the same command resumes.", file=sys.stderr)
        raise
    write_text(table, sweep_csv(sweep))
    if sweep.failed == len(sweep.rows):
        raise InputError(f"Every point failed; {table} has each reason. The first: {sweep.rows[0].error}")
    output.emit(sweep, sweep_report(sweep).ending_with(f"Every row and figure is in {table}."))
