"""`gpufabric topo`."""

import sys
from pathlib import Path
from typing import Annotated

from gpufabric.cli.option_groups import option, switch
from gpufabric.cli.output import Output, file_option, output_option, write_if_asked
from gpufabric.cli.system_options import Overrides, system_argument
from gpufabric.errors import InputError


def run(
    sources: Annotated[list[str], system_argument("SYSTEM...")],
    *,
    node: Annotated[
        int | None, option("--node", "N", "The node whose tree, matrix or drawing to show.")
    ] = None,
    matrix: Annotated[bool, switch("--matrix", "Print path codes as nvidia-smi topo -m does.")] = False,
    explicit: Annotated[bool, switch("--explicit", "With -o, list every device and link.")] = False,
    overrides: Overrides,
    destination: Annotated[Path | None, output_option("Also save it as a system file.")] = None,
    output: Output,
    svg: Annotated[Path | None, file_option("--svg", "svg", "Also draw the system.")] = None,
) -> None:
    """Show how a system's GPUs are joined, draw it, or save it.

    Cards with no @slot are put in the best ones.

    \b
    Examples:
      gpufabric topo gb200-nvl72 --svg rack.svg
      gpufabric topo topo.txt lspci.txt --gpu rtx-3090 -o mine.toml
      gpufabric topo x670e --cards rtx-4090,rtx-3090,nvme,nic-25
    """
    from gpufabric.api.systems import save_system
    from gpufabric.topology.overview import overview
    from gpufabric.topology.routes.matrix import Matrix, code_matrix
    from gpufabric.views.drawing.figure import system_svg
    from gpufabric.views.matrix import matrix_report, matrix_text
    from gpufabric.views.terminal import printable
    from gpufabric.views.topology import overview_report

    if explicit and destination is None:
        raise InputError("--explicit applies to a saved file. Add -o mine.toml.", field="explicit")
    system = overrides.open_to_save(*sources, destination=destination)
    result = code_matrix(system, node or 0) if matrix else overview(system)
    report = matrix_report(result) if isinstance(result, Matrix) else overview_report(result, node)
    write_if_asked(svg, lambda: system_svg(system, node=node))
    if destination is not None:
        save_system(system, destination, explicit=explicit)
    if isinstance(result, Matrix) and not (output.as_json or output.page):
        # The terminal view would turn its tabs into spaces, and add a title.
        print(printable(matrix_text(result)), flush=True)
        for warning in system.warnings if system.captures else ():
            print(f"Warning: {printable(warning)}", file=sys.stderr)
    else:
        output.emit(result, report)
