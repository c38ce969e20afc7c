"""`--launch-dir`, which saves a plan's best candidate as the files that start it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gpufabric.cli.option_groups import option
from gpufabric.cli.output import Output, claim_output
from gpufabric.errors import InputError

if TYPE_CHECKING:
    from gpufabric.advice.plan import Plan

_FLAG = "--launch-dir"

LaunchFolder = Annotated[
    Path | None,
    option(
        _FLAG,
        "DIR",
        "Also write the launch as a script, a Slurm job and a Kubernetes manifest.",
        rich_help_panel=Output.heading,
    ),
]


def claim_folder(folder: Path) -> None:
    """Refuse now what could not be written later, and make nothing yet."""
    from gpufabric.advice.launch.files import FILE_NAMES
    from gpufabric.files import as_path, check_writable, writing

    path = as_path(folder)
    with writing(folder):
        nearest = next(each for each in (path, *path.parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is a file. Give {_FLAG} a folder.")
    if nearest != path:
        check_writable(nearest / path.relative_to(nearest).parts[0])
        return
    for name in FILE_NAMES:
        claim_output(path / name, _FLAG)


def save_best(plan: "Plan[Any, Any]", folder: Path) -> None:
    from gpufabric.api.launch import save_launch

    if not plan.candidates:
        raise InputError(f"Nothing is written to {folder}, since the plan has no layout.")
    print(f"Wrote {', '.join(map(str, save_launch(plan.candidates[0], folder)))}.", file=sys.stderr)
