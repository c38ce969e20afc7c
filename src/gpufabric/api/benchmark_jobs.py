"""The `job` that `diagnose` and `calibrate` take, for benchmarks that do not state theirs."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from gpufabric.advice.benchmarks.given import GivenJob
from gpufabric.api.models import load_model, names_a_draft
from gpufabric.errors import InputError, excerpt, unknown_name
from gpufabric.importers.benchmarks.runs import Benchmarks
from gpufabric.importers.models.sources import hub_model
from gpufabric.options import checked, plain_keys, present
from gpufabric.workloads.inference.options import InferenceOptions
from gpufabric.workloads.model import Model
from gpufabric.workloads.options import JobOptions
from gpufabric.workloads.training.options import TrainingOptions

Job = Mapping[str, Any]


def given_job(job: Job | None, benchmarks: Benchmarks, *, fetch: bool) -> GivenJob:
    """With `fetch`, a model that a file names by its Hugging Face id is looked up there."""
    if not isinstance(job, Mapping | None):
        raise InputError(f"job is a mapping of model and options, not {excerpt(job)}.", field="job")
    options = present(plain_keys(job or {}))
    kinds: dict[type[JobOptions], object] = {
        InferenceOptions: benchmarks.serving or benchmarks.servers,
        TrainingOptions: benchmarks.training,
    }
    known = {"model", *InferenceOptions.model_fields, *TrainingOptions.model_fields}
    for name in options:
        if name not in known:
            raise unknown_name("key of job", name, known, field="job")
        if not any(read and name in ("model", *schema.model_fields) for schema, read in kinds.items()):
            raise InputError(f"{name} describes a kind of benchmark that none of the files is.", field=name)
    if "fidelity" in options:
        raise InputError(
            "fidelity does not apply: a benchmark is set against the analytic model.", field="fidelity"
        )
    model, speculation = options.pop("model", None), options.get("speculation")
    for schema in kinds:
        own = checked(schema, {name: value for name, value in options.items() if name in schema.model_fields})
        # A form or a JSON request may give a number as text.
        options |= {name: value for name, value in own if name in options and isinstance(value, int | float)}
    return GivenJob(
        None if model is None else load_model(model),
        load_model(speculation) if speculation and names_a_draft(speculation) else None,
        options,
        cache(_fetched) if fetch else None,
    )


def _fetched(name: str) -> Model | None:
    """A file may name a model by any alias, so one that is not found is only asked for."""
    try:
        return hub_model(name)
    except InputError:
        return None
