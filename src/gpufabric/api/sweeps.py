"""Sweeps: a grid of predictions, on this machine or on a Ray cluster."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpufabric.api.sweep_jobs import Inputs, KindKeys
from gpufabric.errors import InputError
from gpufabric.files import Document, Source, as_path, is_file, read_document
from gpufabric.options import Options, checked
from gpufabric.records import Progress
from gpufabric.sweep.grid import read_grid
from gpufabric.sweep.local_pool import local_pool
from gpufabric.sweep.ray_pool import ray_pool
from gpufabric.sweep.results import open_results
from gpufabric.sweep.run import Sweep, complete

# Each worker holds its own copy of the package, so a large machine does not fill all its cores unasked.
_USUAL_MOST_WORKERS = 16


class _Workers(Options):
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    ray: str | None = None


def run_sweep(
    grid: Source | Document,
    *,
    results: Source | None = None,
    workers: int | None = None,
    ray: str | None = None,
    fresh: bool = False,
    retry_failed: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """Predict every point of a TOML grid of `systems`, `[[jobs]]` and `fidelities`.

    Each row is added to `results` as it ends, which defaults to `NAME.results.jsonl` beside `NAME.toml`.
    Running again computes only the points without a row, unless `fresh`; `retry_failed` adds those that
    failed. Points run on `workers` local processes, or on the Ray cluster at the address `ray`. `progress`
    is called with the share that is done, and an exception from it stops the sweep.
    """
    chosen = checked(_Workers, {"workers": workers, "ray": ray})
    if chosen.workers and chosen.ray is not None:
        raise InputError(
            "--workers is for local processes. On Ray, the cluster's CPUs set it.", field="workers"
        )
    document = read_document(grid)
    inputs = Inputs(Path() if isinstance(grid, Document) else as_path(grid).parent)
    points = {point.key(inputs.digests(point)): point for point in read_grid(document, KindKeys())}
    count = chosen.workers or min(_usable_cores(), _USUAL_MOST_WORKERS)
    pool = local_pool(count) if chosen.ray is None else ray_pool(chosen.ray)
    with open_results(results_path(grid, results), fresh=fresh) as log:
        return complete(points, inputs.prepare, log, pool, retry_failed=retry_failed, progress=progress)


def results_path(grid: Source | Document, results: Source | None) -> Path:
    if results is not None:
        return as_path(results)
    if not isinstance(grid, Document) and (not is_file(grid) or as_path(grid).is_dir()):
        raise InputError(f"Cannot read {grid}: there is no such file. Check the path.")
    if isinstance(grid, Document) or not as_path(grid).is_file():
        raise InputError(
            "A sweep that is not in a file needs --results FILE, to keep its rows.", field="results"
        )
    return as_path(grid).with_suffix(".results.jsonl")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
