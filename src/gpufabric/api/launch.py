"""A plan's launch, saved as files."""

from pathlib import Path
from typing import Any

from gpufabric.advice.launch.files import launch_files
from gpufabric.advice.launch.target import SCRIPT
from gpufabric.advice.plan import Candidate
from gpufabric.errors import InputError, excerpt
from gpufabric.files import Source, as_path, check_writable, write_text, writing


def save_launch(candidate: Candidate[Any, Any], folder: Source) -> tuple[Path, ...]:
    """Write a plan's candidate as `launch.sh`, a Slurm job and a Kubernetes manifest, and return their paths.

    The folder is made if it is missing. Raises InputError for a candidate that has no launch command.
    """
    if not isinstance(candidate, Candidate):
        raise InputError(f"{excerpt(candidate)} is not one of a plan's candidates.", field="candidate")
    parent = as_path(folder)
    files = {parent / name: text for name, text in launch_files(candidate).items()}
    with writing(folder):
        parent.mkdir(parents=True, exist_ok=True)
    for path in files:
        check_writable(path)
    for path, text in files.items():
        write_text(path, text)
    with writing(parent / SCRIPT):
        mode = (parent / SCRIPT).stat().st_mode
        (parent / SCRIPT).chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    return tuple(files)
