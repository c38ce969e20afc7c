"""The home page: the best ways to serve or train a model, on a machine or on the cheapest to rent."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gpufabric.advice.prices.what_if import WhatIf
from gpufabric.api.cheapest import cheapest_inference, cheapest_training
from gpufabric.api.inference import plan_inference
from gpufabric.api.serving import cheapest_fleet, plan_fleet
from gpufabric.api.training import plan_training
from gpufabric.api.what_if import what_if
from gpufabric.records import Progress
from gpufabric.topology.system import System
from gpufabric.views.report import Text
from gpufabric.views.what_if import upgrade_blocks, upgrades_title
from gpufabric.web import plan_answers as answers
from gpufabric.web.answer import Answer, AnswerCard
from gpufabric.web.form import Settings
from gpufabric.web.frame import Page
from gpufabric.web.model_controls import chosen_model
from gpufabric.web.plan_controls import add_plan_controls
from gpufabric.web.plan_question import Question


def _calculate(settings: Settings, progress: Progress) -> Answer:
    asked = Question(settings)
    model, options = chosen_model(settings), asked.options()
    options["progress"] = progress
    if asked.is_cheapest:
        if asked.is_fleet:
            return answers.fleet_answer(cheapest_fleet(model, **options))
        if asked.is_serving:
            return answers.cheapest_serving_answer(cheapest_inference(model, **options))
        return answers.cheapest_training_answer(cheapest_training(model, **options))
    if asked.is_fleet:
        return answers.fleet_answer(plan_fleet(asked.machines(), model, **options))

    def weigh(system: System, progress: Progress) -> WhatIf:
        planner = plan_inference if asked.is_serving else plan_training
        return what_if(planner, system, model, **{**options, "progress": progress})

    if asked.is_serving:
        served = plan_inference(asked.machines(), model, **options)
        return _with_upgrades(partial(answers.serving_answer, served), served.systems, weigh)
    trained = plan_training(asked.machines(), model, **options)
    return _with_upgrades(partial(answers.training_answer, trained), trained.systems, weigh)


def _with_upgrades(
    answer: Callable[[Sequence[AnswerCard]], Answer],
    machines: Sequence[System],
    weigh: Callable[[System, Progress], WhatIf],
    done: tuple[AnswerCard, ...] = (),
) -> Answer:
    """Each machine's upgrades take several more searches, so their cards are filled in one by one."""
    waiting = [AnswerCard(upgrades_title(each), (Text("Trying each upgrade…"),)) for each in machines]

    def with_the_next(progress: Progress) -> Answer:
        verdict, *details = upgrade_blocks(weigh(machines[0], progress))
        card = AnswerCard(verdict.title, (replace(verdict, title=""), *details))
        return _with_upgrades(answer, machines[1:], weigh, (*done, card))

    return replace(answer([*done, *waiting]), fuller=with_the_next if machines else None)


PAGE = Page(
    "/",
    "Plan",
    "The best ways to split a model over a machine, what limits them, and what they cost.",
    "an NVLink box against a PCIe server",
    {"system": "dgx-h100", "rival": "pcie-server"},
    add_plan_controls,
    _calculate,
)
