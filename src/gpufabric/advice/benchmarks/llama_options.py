"""The options that follow from a test of llama-bench once its model is known."""

import re

from gpufabric.advice.benchmarks.given import Described, Unjudged
from gpufabric.importers.benchmarks.runs import LlamaTest
from gpufabric.workloads.model import Model
from gpufabric.workloads.number_formats import all_number_formats

_SIZES = {" - medium": "_m", " - small": "_s", " - large": "_l", " moe": "_moe"}
_AS_LABELLED = 0.1


def llama_options(test: LlamaTest, described: Described, model: Model) -> dict[str, object]:
    given, layers = described.given.options, len(model.layers)
    if test.lacks_gpu_backend:
        raise Unjudged(
            "It ran on the CPU alone, since this build of llama.cpp has no GPU backend.",
            "Install a build for CUDA, ROCm, Vulkan or Metal, and run it again.",
        )
    if test.moved_tensors and not {"cpu_experts", "cpu_layers"} & given.keys():
        reason = "Its -ot pattern moves tensors in a way that is not read here."
        raise Unjudged(
            reason, "Give the layers whose experts it moved with --cpu-experts.", field="cpu_experts"
        )
    # Unasked, llama-bench puts every layer on the GPUs. It counts the output layer as one more.
    options: dict[str, object] = {
        "cpu_layers": 0 if test.gpu_layers is None else min(max(layers + 1 - test.gpu_layers, 0), layers)
    }
    if test.all_experts_on_cpu:
        options["cpu_experts"] = layers
    if not model.is_gguf:
        options["weights"] = _weights(test, described, model)
    return options


def _weights(test: LlamaTest, described: Described, model: Model) -> str:
    """The label names the type that was asked for, which some tensors do not take. The size decides."""
    label, width = (described.stated.model or "").lower(), test.size_bytes / model.parameters
    for theirs, ours in _SIZES.items():
        label = label.replace(theirs, ours)
    formats = all_number_formats()
    for word in re.split(r"\s+", label):
        named = formats.get("fp16" if word == "f16" else word)
        if named and abs(named.bytes_per_weight / width - 1) < _AS_LABELLED:
            return named.name
    if model.weights == "mxfp4":
        return model.weights
    nearest = min(
        (each for each in formats.values() if each.gguf), key=lambda each: abs(each.bytes_per_weight - width)
    )
    if "weights" not in described.given.options:
        described.notes.append(
            f"{described.stated.model} counts as {nearest.name}, which is of its size (--weights)."
        )
    return nearest.name
