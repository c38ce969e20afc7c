"""The API's functions as JSON routes: POST /api/NAME, with the arguments as an object."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPMethod
from typing import Annotated, Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator

from gpufabric.advice.prices.what_if import WhatIf
from gpufabric.api import calibration, cheapest, congestion, diagnosis, prices, serving, systems
from gpufabric.api.collectives import predict_collective
from gpufabric.api.inference import plan_inference, predict_inference
from gpufabric.api.training import plan_training, predict_training
from gpufabric.api.what_if import what_if
from gpufabric.errors import InputError, unknown_name
from gpufabric.options import Options, checked
from gpufabric.records import Progress, Record
from gpufabric.topology.overview import Overview, overview
from gpufabric.topology.system import System
from gpufabric.web.choices import model_choices, system_choices
from gpufabric.web.guard import refusal
from gpufabric.web.route_arguments import read_arguments, request_schema
from gpufabric.web.work import Lane, ThreadedJob
from gpufabric.workloads.model import Model

MAX_SIMULATED_NICS = 512


class Problem(BaseModel):
    detail: str
    field: str | None
    """The argument at fault, where one is."""


class Names(BaseModel):
    systems: list[str]
    models: list[str]


@dataclass(frozen=True)
class Route:
    function: Callable[..., Record]
    options_of: Callable[..., object] | None = None
    """The function whose keyword options this one passes on."""
    lane: Lane = Lane.SEARCH
    weighs_upgrades: bool = False

    def parameters(self) -> list[inspect.Parameter]:
        own = inspect.signature(self.function).parameters
        passed_on = inspect.signature(self.options_of).parameters.values() if self.options_of else ()
        return [*own.values(), *(p for p in passed_on if p.kind is p.KEYWORD_ONLY and p.name not in own)]


def load_system(system: System) -> Overview:
    """A system in figures: its GPUs, domains, bisection and ladder of bandwidths."""
    return overview(system)


def load_model(model: Model) -> Model:
    """A model's shape and parameter counts."""
    return model


_PREDICTIONS, _PLANS = (
    (predict_collective, predict_inference, predict_training),
    (plan_inference, plan_training),
)
_QUICK = (
    *_PREDICTIONS,
    load_system,
    load_model,
    systems.find_path,
    prices.compare_instances,
    prices.price_transfer,
    prices.price_ownership,
)
ROUTES = {
    **{function.__name__: Route(function, lane=Lane.QUICK) for function in _QUICK},
    **{function.__name__: Route(function) for function in (*_PLANS, diagnosis.diagnose)},
    "calibrate": Route(calibration.calibration_fit),
    "cheapest_inference": Route(cheapest.cheapest_inference, plan_inference),
    "cheapest_training": Route(cheapest.cheapest_training, predict_training),
    "simulate_traffic": Route(congestion.simulate_traffic, lane=Lane.SIMULATION),
    "compare_networks": Route(congestion.compare_networks, congestion.simulate_traffic, lane=Lane.SIMULATION),
    "simulate_serving": Route(serving.simulate_serving, predict_inference, lane=Lane.SIMULATION),
    "cheapest_fleet": Route(serving.cheapest_fleet, predict_inference, lane=Lane.SIMULATION),
    "plan_fleet": Route(serving.plan_fleet, predict_inference, lane=Lane.SIMULATION),
    **{
        f"what_if/{function.__name__}": Route(function, weighs_upgrades=True)
        for function in (*_PREDICTIONS, *_PLANS)
    },
}


def add_routes(app: FastAPI) -> None:
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_input)
    app.add_api_route("/api/names", names)
    for name, route in ROUTES.items():
        result = WhatIf if route.weighs_upgrades else inspect.signature(route.function).return_annotation
        app.add_api_route(
            f"/api/{name}",
            _endpoint(name.replace("/", "_"), route),
            methods=["POST"],
            operation_id=name.replace("/", "_"),
            summary=name,
            description=inspect.getdoc(what_if if route.weighs_upgrades else route.function),
            responses={200: {"model": result}, 422: {"model": Problem}},
        )
    # Otherwise the pages' application would answer, in HTML.
    for path in ("/api", "/api/{name:path}"):
        app.add_route(path, _no_such_route, methods=list(HTTPMethod), include_in_schema=False)


async def _no_such_route(request: Request) -> JSONResponse:
    name = request.path_params.get("name", "")
    methods = dict.fromkeys(ROUTES, "POST") | {"names": "GET"}
    if name not in methods:
        return refusal(404, str(unknown_name("route", name, methods)))
    response = refusal(405, f"/api/{name} takes a {methods[name]}. /openapi.json describes it.")
    response.headers["Allow"] = methods[name]
    return response


def names() -> Names:
    """The systems and models that a request can name."""
    return Names(systems=list(system_choices()), models=list(model_choices()))


def _endpoint(name: str, route: Route) -> Callable[..., Any]:
    parameters = route.parameters()
    schema = request_schema(name, parameters, engines=any(p.name == "traffic" for p in parameters))

    async def endpoint(request: Options, connection: Request) -> JSONResponse:
        answer = asyncio.create_task(ThreadedJob(route.lane).run(partial(_answer, route, request)))
        # The body has been read, so all that can still come is word that the caller has gone.
        gone = asyncio.ensure_future(connection.receive())
        gone.add_done_callback(lambda _: answer.cancel())
        try:
            return await answer
        except asyncio.CancelledError:
            return refusal(503, "The server is stopping.")
        finally:
            gone.cancel()

    # Checked as the library checks options, so that the messages are the same.
    in_our_words = BeforeValidator(lambda body: checked(schema, body) if isinstance(body, dict) else body)
    endpoint.__annotations__["request"] = Annotated[schema, in_our_words]
    return endpoint


def _answer(route: Route, request: Options, progress: Progress) -> JSONResponse:
    given = read_arguments(request)
    _check_size(given)
    positional = []
    for parameter in route.parameters():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += given.pop(parameter.name, ())
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            positional.append(given.pop(parameter.name, None))
        elif parameter.name == "progress":
            given["progress"] = progress
    function = partial(what_if, route.function) if route.weighs_upgrades else route.function
    return JSONResponse(function(*positional, **given).to_dict())


def _check_size(given: Mapping[str, Any]) -> None:
    if "traffic" in given and given["system"].nic_count > MAX_SIMULATED_NICS:
        raise InputError(
            f"The server simulates at most {MAX_SIMULATED_NICS} NICs. Use fewer nodes, or the command line.",
            field="system",
        )


def _bad_input(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        advice = "Send a JSON object of arguments, with Content-Type: application/json."
        error = cause if isinstance(cause, InputError) else InputError(f"{first['msg']}. {advice}")
    return JSONResponse({"detail": str(error), "field": getattr(error, "field", None)}, 422)
