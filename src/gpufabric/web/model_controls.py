"""The controls that choose a model, from the catalog or from a pasted config.json."""

from collections.abc import Mapping

from gpufabric.errors import InputError
from gpufabric.web.choices import model_choices
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.machine_controls import PASTED
from gpufabric.web.sources import blaming, model_of
from gpufabric.workloads.model import Model


def add_model_controls(form: PageForm, default: str, first: Mapping[str, str] | None = None) -> None:
    """`first` are choices of the page's own, which stand above the models."""
    form.menu("model", "Model", {**(first or {}), PASTED: "Paste a config.json…", **model_choices()}, default)
    with form.only_when(lambda values: values["model"] == PASTED):
        form.paste("config", "config.json", example='{"model_type": "llama", …}')


def chosen_model(settings: Settings) -> Model:
    if settings["model"] != PASTED:
        return model_of(settings["model"])
    if "{" not in settings["config"]:
        raise InputError("Paste the whole of the model's config.json.", field="config")
    with blaming("config"):
        return model_of(settings["config"])
