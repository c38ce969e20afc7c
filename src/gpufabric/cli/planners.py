"""The planners behind `plan`, each with the options that it takes. Only the chosen one is imported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpufabric.advice.plan import Plan
from gpufabric.views.report import Report

_ON_NAMED_SYSTEMS = ("what_if", "equal_gpus")
_CATALOG_OPTIONS = ("prices", "region", "provider")
_PRICE_OPTIONS = (*_CATALOG_OPTIONS, "nodes")
_CATALOG_HINT = "Remove it, or plan on named instances with --system in place of --cheapest."


@dataclass(frozen=True)
class Planner:
    title: str
    plan: Callable[..., Plan[Any, Any]]
    report: Callable[[Any], Report]
    options: tuple[str, ...]
    hint: str = "Remove it."


def choose_planner(*, train: bool, cheapest: bool, fleet: bool) -> Planner:
    if train:
        return _cheapest_training() if cheapest else _training()
    if fleet:
        return _fleet(cheapest=cheapest)
    return _cheapest_serving() if cheapest else _serving()


def _serving() -> Planner:
    from gpufabric.advice.inference.goal import InferenceGoal
    from gpufabric.api.inference import plan_inference
    from gpufabric.views.inference_plan import inference_plan_report

    hint = "Remove it, or add the one that it belongs to: --train, --rate or --cheapest."
    return Planner(
        "a serving plan",
        plan_inference,
        inference_plan_report,
        (*InferenceGoal.model_fields, *_ON_NAMED_SYSTEMS),
        hint,
    )


def _training() -> Planner:
    from gpufabric.advice.training.planner import TrainingGoal
    from gpufabric.api.training import plan_training
    from gpufabric.views.training_plan import training_plan_report
    from gpufabric.workloads.training.options import TrainingOptions

    options = (*TrainingOptions.model_fields, *TrainingGoal.model_fields, *_ON_NAMED_SYSTEMS)
    return Planner("--train", plan_training, training_plan_report, options)


def _fleet(*, cheapest: bool) -> Planner:
    from gpufabric.api.serving import cheapest_fleet, plan_fleet
    from gpufabric.views.fleets import fleet_report
    from gpufabric.workloads.inference.options import InferenceOptions
    from gpufabric.workloads.serving.options import LoadOptions

    own = ("requests", "delay", "separate_prefill", "top")
    options = (*InferenceOptions.model_fields, *LoadOptions.model_fields, *own)
    if not cheapest:
        return Planner("sizing a fleet", plan_fleet, fleet_report, options)
    title = "sizing a fleet with --cheapest"
    return Planner(title, cheapest_fleet, fleet_report, (*options, *_CATALOG_OPTIONS), _CATALOG_HINT)


def _cheapest_serving() -> Planner:
    from gpufabric.advice.inference.goal import InferenceGoal
    from gpufabric.api.cheapest import cheapest_inference
    from gpufabric.views.cheapest import cheapest_serving_report

    options = (*InferenceGoal.model_fields, *_PRICE_OPTIONS)
    return Planner("--cheapest", cheapest_inference, cheapest_serving_report, options, _CATALOG_HINT)


def _cheapest_training() -> Planner:
    from gpufabric.api.cheapest import cheapest_training
    from gpufabric.views.cheapest import cheapest_training_report
    from gpufabric.workloads.training.options import TrainingOptions

    options = (*TrainingOptions.model_fields, *_PRICE_OPTIONS, "max_days")
    return Planner("--cheapest --train", cheapest_training, cheapest_training_report, options)
