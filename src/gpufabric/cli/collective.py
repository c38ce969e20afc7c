"""`gpufabric collective`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

import typer

from gpufabric.cli.collective_options import OPERATIONS, Ranks
from gpufabric.cli.job_options import FidelityOption
from gpufabric.cli.option_groups import choice, given, option
from gpufabric.cli.output import Output, file_option, write_if_asked
from gpufabric.cli.progress import progress_bar
from gpufabric.cli.system_options import EqualGpusOption, Overrides, SystemsOption
from gpufabric.cli.what_if import WhatIfOption, emit_what_if
from gpufabric.errors import InputError
from gpufabric.options import Dispatcher

_OPERATIONS = (*OPERATIONS, "dispatch", "combine")
_SIZES = "One size (1GiB), a list (1M,1G) or a range (1K:1G), as nccl-tests counts it."


@dataclass(frozen=True)
class _Collective(Ranks):
    groups: Annotated[
        list[str] | None, option("--group", "LIST", "A group's GPUs, such as 0,4 or 0-3. Repeatable.")
    ] = None
    library: Annotated[
        str | None,
        choice("--library", "nccl engine", default="nccl", words="engine is the inference engines' own:"),
    ] = None
    fidelity: FidelityOption = None
    top_k: Annotated[
        int | None, option("--top-k", "N", "For dispatch and combine: experts per token (default 8).")
    ] = None
    top_nodes: Annotated[int | None, option("--top-nodes", "N", "The most nodes that a token may reach.")] = (
        None
    )
    dispatcher: Annotated[
        str | None, choice("--dispatcher", " ".join(get_args(Dispatcher)), default="all_to_all")
    ] = None


def run(
    op: Annotated[
        str,
        typer.Argument(metavar="OP", help=f"{', '.join(_OPERATIONS)}.", autocompletion=lambda: _OPERATIONS),
    ],
    size: Annotated[str, typer.Argument(metavar="[SIZE]", help=_SIZES)] = "1K:8G",
    *,
    factor: Annotated[float, option("--factor", "N", "From one size of a range to the next.")] = 2,
    what_if: WhatIfOption = False,
    equal_gpus: EqualGpusOption = False,
    systems: SystemsOption,
    overrides: Overrides,
    collective: _Collective,
    output: Output,
    csv: Annotated[Path | None, file_option("--csv", "csv", "Also write every row.")] = None,
) -> None:
    """Time a collective, in nccl-tests' columns.

    \b
    Examples:
      gpufabric collective all_reduce 1GiB --system dgx-h100
      gpufabric collective all_gather 1K:1G -s dgx-h100 -s dgx-b200 --nodes 4
      gpufabric collective dispatch 30MB -s dgx-h100 --nodes 4 --dispatcher deepep
    """
    from gpufabric.api.collectives import compare_collectives, predict_collective
    from gpufabric.collectives.request import read_sizes
    from gpufabric.views.collectives import collective_report, comparison_csv, comparison_report

    sizes, options = read_sizes(size, factor), given(collective)
    machines = overrides.open_each(systems, equal_gpus=equal_gpus)
    single = len(sizes) == len(machines) == 1
    if what_if and not single:
        raise InputError("--what-if takes one size and one system, such as: all_reduce 1GiB -s dgx-h100.")
    with progress_bar("Timing") as progress:
        comparison = compare_collectives(machines, op, sizes, progress=progress, **options)
    estimates = [estimate for curve in comparison.curves for estimate in curve.estimates]
    write_if_asked(csv, lambda: comparison_csv(comparison))
    if what_if:
        emit_what_if(output, predict_collective, machines[0], op, sizes[0], **options)
    elif single:
        output.emit(estimates[0], collective_report(estimates[0]))
    else:
        output.emit(estimates, comparison_report(comparison))
