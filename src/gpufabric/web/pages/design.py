"""The network that makes a job's tokens cheapest, with its bill of materials."""

from typing import get_args

from nicegui import ui

from gpufabric.advice.design.results import NetworkDesign
from gpufabric.api.design import design_network
from gpufabric.api.prices import read_quotes
from gpufabric.files import pasted
from gpufabric.records import Progress
from gpufabric.topology.system import FabricShape
from gpufabric.units import plural
from gpufabric.views.design import design_sections, network_price, ruled_out, time_lost
from gpufabric.views.report import Bullets
from gpufabric.web.answer import Answer, AnswerCard, Figure
from gpufabric.web.choices import as_choices, engine_choices, model_choices, network_choices
from gpufabric.web.form import PageForm, Settings, given
from gpufabric.web.frame import Page
from gpufabric.web.machine_controls import add_machine_controls, chosen_machine
from gpufabric.web.model_controls import add_model_controls, chosen_model
from gpufabric.web.sources import blaming, model_of
from gpufabric.web.system_card import system_card
from gpufabric.workloads.number_formats import all_number_formats

_TRAINING = ("seq_len", "global_batch", "precision")
_SERVING = ("input_len", "output_len", "tpot_s", "ttft_s", "concurrency", "weights", "engine")
_SEARCH = ("network", "fabric", "oversubscription", "nics_per_node", "max_slowdown", "exhaustive")
_QUOTES = {
    "node_usd": "$ per node",
    "gpu_usd": "$ per GPU",
    "switch_usd": "$ per switch",
    "nic_usd": "$ per NIC",
    "transceiver_usd": "$ per transceiver",
    "fibre_usd": "$ per fibre",
    "copper_usd": "$ per copper cable",
    "nodes_per_rack": "Nodes per rack",
    "lifetime_years": "Years of use",
    "usd_per_kwh": "$ per kWh",
}
_USUAL = {"": "The usual ones"}
_TOPS = {"": "The leaders", "10": "The best 10", "50": "The best 50"}


def _add_controls(form: PageForm) -> None:
    form.toggle("task", "Job", {"train": "Train", "serve": "Serve"}, "train")
    add_model_controls(form, "llama-3.1-70b")
    add_machine_controls(form, "dgx-h100")
    form.text("nodes", "Nodes", "64")
    with form.only_when(lambda values: values["task"] == "train"):
        with ui.element().classes("gf-pair"):
            form.text("seq_len", "Sequence length", example="default")
            form.text("global_batch", "Global batch", example="default")
        form.menu("precision", "Precision", {"": "Default", **as_choices("bf16", "fp16", "fp8")}, "")
    with form.only_when(lambda values: values["task"] == "serve"), ui.element().classes("gf-pair"):
        form.text("input_len", "Input tokens", example="default")
        form.text("output_len", "Output tokens", example="default")
        form.text("tpot_s", "TPOT target", example="such as 30ms")
        form.text("ttft_s", "TTFT target", example="none")
        form.text("concurrency", "Concurrency", example="searched")
        form.menu("engine", "Engine", {"": "Default", **engine_choices()}, "")
        form.menu("weights", "Weights", {"": "As stored", **as_choices(*all_number_formats())}, "")
    with form.folded("Your quotes"):
        with ui.element().classes("gf-pair"):
            for name, label in _QUOTES.items():
                form.text(name, label)
        form.paste("quotes", "Quotes file, for prices by network", example="[roce]\nswitch_usd = 20000")
    with form.folded("The search"):
        _add_search_controls(form)


def _add_search_controls(form: PageForm) -> None:
    form.menu("network", "Network", _USUAL | network_choices(), "")
    form.menu("fabric", "Fabric", _USUAL | as_choices(*get_args(FabricShape)), "")
    with ui.element().classes("gf-pair"):
        form.text("oversubscription", "Oversubscription", example="such as 1, 3")
        form.text("nics_per_node", "NICs per node", example="such as 4, 8")
    form.text("max_slowdown", "Most slowdown", example="such as 5%")
    form.menu("also", "Second job", {"": "None", **model_choices()}, "")
    form.toggle("exhaustive", "Exhaustive search", {"false": "Off", "true": "On"}, "false")
    form.menu("top", "Designs listed", _TOPS, "")


def _calculate(settings: Settings, progress: Progress) -> Answer:
    train = settings["task"] == "train"
    with blaming("quotes"):
        quoted = [pasted("the quotes file", settings["quotes"])] if settings["quotes"].strip() else []
        read_quotes(quoted)
    result = design_network(
        chosen_machine(settings, nodes=settings["nodes"]),
        chosen_model(settings),
        train=train,
        quotes=[*quoted, given(settings, *_QUOTES)],
        also=model_of(settings["also"]) if settings["also"] else None,
        progress=progress,
        **given(settings, *_SEARCH, *(_TRAINING if train else _SERVING)),
    )
    return _answer(result, int(settings["top"]) if settings["top"] else None)


def _answer(result: NetworkDesign, top: int | None) -> Answer:
    if not result.candidates:
        return Answer(
            f"No network for {result.model}",
            " ".join(result.notes),
            cards=(AnswerCard.of(ruled_out(result)),),
        )
    best, sections = result.candidates[0], design_sections(result, top)
    headline, _, detail = sections.verdict.partition(". ")
    return Answer(
        headline.removesuffix("."),
        " ".join((detail, *result.warnings)).strip(),
        (
            Figure(
                "Network's price",
                network_price(best.bill) or "No price",
                "~ is from list prices" * best.bill.indicative,
            ),
            Figure("Switches", f"{best.bill.switches:,}", plural(best.bill.cables, "cable")),
            Figure("Slowdown", time_lost(best.slowdown), "against the fastest design"),
            Figure("Layout", str(best.estimate.layout), f"on {plural(best.system.node_count, 'node')}"),
        ),
        (
            AnswerCard("The designs", (*sections.ranking, Bullets("", result.notes))),
            AnswerCard.of(sections.chart),
            system_card("The best design", best.system, "network.toml", (sections.job, *sections.bill)),
            AnswerCard("What could change the choice", sections.risks),
            AnswerCard("Ruled out, and what was assumed", sections.small_print, folded=True),
        ),
    )


PAGE = Page(
    "/design",
    "Network design",
    "Which network to buy for a cluster: each sensible fabric, priced, with the job planned on it.",
    "an MoE model, with the nodes' price quoted",
    {"model": "qwen3-235b-a22b", "nodes": "32", "node_usd": "300000", "gpu_usd": "0"},
    _add_controls,
    _calculate,
)
