"""The verdict on logs, captures and benchmarks, and the system calibrated to them."""

from dataclasses import replace
from typing import Any

from nicegui import ui

from gpufabric.advice.diagnosis.results import Diagnosis
from gpufabric.api.calibration import calibration_fit
from gpufabric.api.diagnosis import diagnose
from gpufabric.errors import InputError
from gpufabric.files import Document, pasted
from gpufabric.importers.evidence import read_evidence
from gpufabric.records import Progress
from gpufabric.topology.build.keys import SystemKeys
from gpufabric.views.calibration import describe_calibration
from gpufabric.views.diagnosis import describe_diagnosis, finding_blocks, measurement_blocks
from gpufabric.views.report import Bullets, Chart, Facts, Picture, Text
from gpufabric.web.answer import Answer, AnswerCard, blocks_of, blocks_titled
from gpufabric.web.choices import as_choices, engine_choices, gpu_choices, network_choices, system_choices
from gpufabric.web.form import PageForm, Settings, given
from gpufabric.web.frame import Page
from gpufabric.web.model_controls import add_model_controls, chosen_model
from gpufabric.web.sources import blaming, system_of, within_limit
from gpufabric.web.system_card import system_card
from gpufabric.web.uploads import uploaded
from gpufabric.workloads.inference.options import DRAFT_METHODS
from gpufabric.workloads.number_formats import all_number_formats
from gpufabric.workloads.training.stacks import stack_names

_MACHINE = {
    "nodes": "Nodes",
    "gpus_per_node": "GPUs per node",
    "nics_per_node": "NICs per node",
    "nic_gbps": "Gb/s per NIC",
    "oversubscription": "Oversubscription",
    "ranks_per_node": "Ranks per node",
}
_JOB = {
    "gpus": "GPUs",
    "tp": "tp",
    "pp": "pp",
    "ep": "ep",
    "concurrency": "Concurrency",
    "cached_share": "Shared prefix",
    "cpu_layers": "CPU layers",
    "cpu_experts": "CPU expert layers",
}
_JOB_MENUS = ("engine", "weights", "speculation", "stack")
_AS_LOGGED = {"": "As the files say"}
_CALIBRATION = "The calibrated system"
_WHAT_TO_GIVE = Facts.of(
    {
        "Wiring": "nvidia-smi topo -m, lspci -tv or -vvv, rocm-smi --showtopo, ibstat, ibnetdiscover",
        "Bandwidth": "The output of nccl-tests, such as all_reduce_perf -b 8 -e 4G -f 2",
        "Serving": "vllm bench serve, SGLang's benchmark, GenAI-Perf, llama-bench, vLLM's start-up log",
        "Training": "A Megatron or torchtitan log, or a PyTorch profiler trace",
        "The machine": "A system file, where no preset or capture describes it",
    }
)
_BAKED_IN = (
    "The diagnosis above is not clean. This file predicts the machine as it is now, faults included, so "
    "calibrate again once they are mended."
)


def _add_controls(form: PageForm) -> None:
    form.paste("logs", "Log, capture or benchmark", example="Such as the output of all_reduce_perf")
    form.files("files", "Upload or drop files")
    form.menu("system", "Machine", _AS_LOGGED | system_choices(), "")
    with form.folded("More about the machine"):
        form.menu("gpu", "GPU model", _AS_LOGGED | gpu_choices(), "")
        form.menu("network", "Network", _AS_LOGGED | network_choices(), "")
        _add_numbers(form, _MACHINE)
    with form.folded("The benchmark's job"):
        add_model_controls(form, "", _AS_LOGGED)
        form.menu("engine", "Engine", _AS_LOGGED | engine_choices(), "")
        form.menu("weights", "Weights", _AS_LOGGED | as_choices(*all_number_formats()), "")
        form.menu("speculation", "Speculation", _AS_LOGGED | as_choices(*DRAFT_METHODS), "")
        form.menu("stack", "Training stack", _AS_LOGGED | as_choices(*stack_names()), "")
        _add_numbers(form, _JOB)


def _add_numbers(form: PageForm, labels: dict[str, str]) -> None:
    with ui.element().classes("gf-pair"):
        for name, label in labels.items():
            form.text(name, label)


def _documents(settings: Settings) -> list[Document]:
    """Only Documents reach the library, so that it opens no path and fetches no model."""
    with blaming("logs"):
        typed = [pasted("the paste", settings["logs"])] if settings["logs"].strip() else []
    with blaming("files"):
        return [*typed, *uploaded(settings["files"])]


def _calculate(settings: Settings, progress: Progress) -> Answer:
    documents = _documents(settings)
    if not (documents or settings["system"]):
        return Answer(
            "Paste or upload what you measured",
            "Any mix will do: each file is told by its content. None is kept on disk.",
            cards=(AnswerCard("What it reads", (_WHAT_TO_GIVE,)),),
        )
    keys = given(settings, "gpu", "network", *(name for name in _MACHINE if name in SystemKeys.model_fields))
    job = given(settings, *_JOB, *_JOB_MENUS) | (
        {"model": chosen_model(settings)} if settings["model"] else {}
    )
    options: dict[str, Any] = given(settings, "ranks_per_node") | {"job": job if documents else None}
    at_fault = "logs" if settings["logs"].strip() else "files" if documents else "system"
    with blaming("system", unless=tuple(keys)):
        stated = system_of(settings["system"], **keys) if settings["system"] else None
    with blaming(at_fault, unless=(*keys, *job, "ranks_per_node")):
        diagnosis = diagnose(stated, *documents, progress=progress, **options, **({} if stated else keys))
        if diagnosis.system:
            within_limit(diagnosis.system)
    if not (diagnosis.runs or diagnosis.benchmarks):
        return _answer(diagnosis, None)
    return replace(
        _answer(diagnosis, AnswerCard(_CALIBRATION, (Text("Fitting…"),))),
        fuller=lambda _: _answer(diagnosis, _calibration(diagnosis, documents, options)),
    )


def _answer(diagnosis: Diagnosis, calibration: AnswerCard | None) -> Answer:
    report, measured = describe_diagnosis(diagnosis), measurement_blocks(diagnosis)
    return Answer(
        diagnosis.verdict,
        f"The machine is {diagnosis.system.name}." if diagnosis.system else "",
        cards=(
            AnswerCard("Findings", finding_blocks(diagnosis)),
            *([calibration] if calibration else []),
            AnswerCard("Measured against expected", tuple(b for b in measured if not isinstance(b, Chart))),
            *map(AnswerCard.of, blocks_of(report, Chart)),
            *map(AnswerCard.of, blocks_of(report, Picture)),
            *map(AnswerCard.of, blocks_titled(report, "Not checked")),
            AnswerCard("What was assumed", (Bullets("", diagnosis.assumptions),), folded=True),
        ),
    )


def _calibration(diagnosis: Diagnosis, documents: list[Document], options: dict[str, Any]) -> AnswerCard:
    if diagnosis.system is None:
        return AnswerCard(_CALIBRATION, (Text("To calibrate, choose a “Machine”, or add a capture of it."),))
    logs = [each for each in documents if (found := read_evidence([each])).runs or found.benchmarks]
    try:
        fit = calibration_fit(diagnosis.system, *logs, **options)
    except InputError as error:
        return AnswerCard(_CALIBRATION, (Text(f"There is nothing to fit. {error}"),))
    blocks = [block for block in describe_calibration(fit).blocks if block.title != "Assumed"]
    caution = [Text(_BAKED_IN)] * (diagnosis.severity != "info")
    return system_card(_CALIBRATION, fit.system, "calibrated.toml", (*caution, *blocks))


PAGE = Page(
    "/doctor",
    "Doctor",
    "Whether a machine is as fast as it should be, what is wrong if not, and a system fitted to it.",
    "a desktop with three cards",
    {"system": "3x-rtx-3090"},
    _add_controls,
    _calculate,
)
