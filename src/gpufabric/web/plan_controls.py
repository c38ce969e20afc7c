"""The Plan page's controls. Each is shown only where it applies, and the rarer ones are folded away."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nicegui import ui

from gpufabric.catalog.instances import all_instances
from gpufabric.views.plans import OBJECTIVE_TITLES
from gpufabric.web.choices import as_choices, engine_choices, model_choices, system_choices
from gpufabric.web.form import PageForm
from gpufabric.web.machine_controls import add_machine_controls
from gpufabric.web.model_controls import add_model_controls
from gpufabric.web.plan_question import Question
from gpufabric.workloads.number_formats import all_number_formats
from gpufabric.workloads.training.stacks import stack_names

_SEPARATE_PREFILL = {"": "Where it helps", "true": "Always", "false": "Never"}
_SPECULATION = {"": "None", "mtp": "MTP", "eagle": "EAGLE", "ngram": "N-gram"}
_RAM_EXAMPLE = "such as 2x48GB DDR5-6000"


def add_plan_controls(form: PageForm) -> None:
    form.toggle("task", "Job", {"serve": "Serve", "train": "Train"}, "serve")
    add_model_controls(form, "llama-3.1-70b")
    form.toggle("cheapest", "Run it on", {"": "A machine", "true": "The cheapest"}, "")
    with _taking(form, "provider"):
        clouds = sorted({each.provider for each in all_instances().values() if each.provider})
        form.menu("provider", "Cloud", {"": "Any", **as_choices(*clouds)}, "")
    with _when(form, lambda asked: not asked.is_cheapest):
        _add_machines(form)
    with _when(form, lambda asked: asked.is_serving):
        _add_load(form)
    with _when(form, lambda asked: not asked.is_serving):
        _add_run(form)
    with form.folded("More options"):
        _add_rarer(form)


@contextmanager
def _when(form: PageForm, holds: Callable[[Question], bool]) -> Iterator[None]:
    with form.only_when(lambda values: holds(Question(values))):
        yield


@contextmanager
def _taking(form: PageForm, setting: str) -> Iterator[None]:
    with _when(form, lambda asked: asked.takes(setting)):
        yield


def _pair() -> ui.element:
    """A control whose neighbour is out of sight takes the whole row."""
    return ui.element().classes("gf-pair").style("grid-template-columns: repeat(auto-fit, minmax(40%, 1fr))")


def _add_machines(form: PageForm) -> None:
    add_machine_controls(form, "p5.48xlarge")
    _add_size_and_price(form, "", "Nodes", "$ per node-hour")
    form.menu("rival", "Compare with", {"": "Nothing", **system_choices()}, "")
    with _when(form, lambda asked: asked.has_rival):
        _add_size_and_price(form, "rival_", "Its nodes", "Its $/node-hour")
    with _taking(form, "equal_gpus"):
        form.toggle("equal_gpus", "Equal GPU counts", {"": "Off", "true": "On"}, "")


def _add_size_and_price(form: PageForm, prefix: str, size_label: str, price_label: str) -> None:
    with _pair():
        with _taking(form, f"{prefix}nodes"):
            form.text(f"{prefix}nodes", size_label, example="as built")
        form.text(f"{prefix}usd_per_hour", price_label, example="list price")


def _add_load(form: PageForm) -> None:
    with _pair():
        form.text("input_len", "Input tokens", "1024")
        form.text("output_len", "Output tokens", "256")
        form.text("tpot_s", "TPOT target", "30ms", example="none")
        form.text("ttft_s", "TTFT target", example="none")
        form.text("rate", "Requests/s", example="sizes a fleet")
        with _taking(form, "concurrency"):
            form.text("concurrency", "Concurrency", example="searched")


def _add_run(form: PageForm) -> None:
    with _pair():
        form.text("seq_len", "Sequence length", example="default")
        form.text("global_batch", "Global batch", example="default")
        form.text("tokens", "Total tokens", example="such as 15T")
        form.text("max_days", "Deadline, in days", example="none")
    form.text("lora_rank", "LoRA rank", example="none: train all weights")


def _add_rarer(form: PageForm) -> None:
    with _taking(form, "objective"):
        form.menu("objective", "Rank by", OBJECTIVE_TITLES, "throughput")
    with _taking(form, "weights"):
        form.menu("weights", "Weights", {"": "As stored", **as_choices(*all_number_formats())}, "")
    with _when(form, lambda asked: asked.is_serving):
        form.menu("engine", "Engine", engine_choices(), "vllm")
        form.menu("separate_prefill", "Disaggregated prefill", _SEPARATE_PREFILL, "")
        form.text("cached_share", "Shared prefix, of each prompt", example="such as 60%")
        drafts = {name: f"Draft with {name}" for name in model_choices()}
        form.menu("speculation", "Speculation", _SPECULATION | drafts, "")
    with _taking(form, "draft_tokens"), _pair():
        form.text("draft_tokens", "Draft tokens", example="default")
        form.text("accepted_tokens", "Accepted tokens", example="default")
    with _when(form, lambda asked: not asked.is_serving):
        form.menu("precision", "Precision", {"": "Default", **as_choices("bf16", "fp16", "fp8")}, "")
        form.menu("stack", "Stack", {"": "Default", **as_choices(*stack_names())}, "")
    with _taking(form, "ram"):
        form.text("ram", "RAM per node", example=_RAM_EXAMPLE)
    with _taking(form, "rival_ram"):
        form.text("rival_ram", "RAM of the other machine", example=_RAM_EXAMPLE)
