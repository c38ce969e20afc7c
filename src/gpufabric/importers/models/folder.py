"""A checkpoint's folder: its config, its quantiser's settings and the headers of its weights."""

import re
from pathlib import Path
from typing import Any

from gpufabric.errors import InputError
from gpufabric.files import Source, read_document
from gpufabric.importers.models.read import model_from_config, parse_config
from gpufabric.importers.models.safetensors import (
    INDEX_NAME,
    SINGLE_NAME,
    Tensors,
    header_tensors,
    read_index,
    without_headers,
)
from gpufabric.importers.models.tensors import with_tensor_bytes
from gpufabric.overwrites import note_input
from gpufabric.units import MIB
from gpufabric.workloads.model import Model

CONFIG_NAME = "config.json"
QUANTISATION_NAME = "hf_quant_config.json"
"""NVIDIA's Model Optimizer writes its settings beside the config."""
MAX_CONFIG_BYTES = 8 * MIB

_SHARD = re.compile(r"(.+)-\d+-of-(\d+)\.safetensors")


def config_at(path: Source, quantisation_path: Path | None = None) -> dict[str, Any]:
    config = parse_config(read_document(path, limit_bytes=MAX_CONFIG_BYTES))
    if quantisation_path is None or config.get("quantization_config"):
        return config
    beside = config_at(quantisation_path)
    settings = beside.get("quantization", beside)
    if not isinstance(settings, dict) or "quant_algo" not in settings:
        raise InputError(f"{quantisation_path} has no quant_algo. Download it again.", field="model")
    # The algorithm is null where only the KV cache is quantised.
    return config if settings["quant_algo"] is None else config | {"quantization_config": settings}


def model_from_folder(folder: Path) -> Model:
    beside = folder / QUANTISATION_NAME if (folder / QUANTISATION_NAME).exists() else None
    config = config_at(folder / CONFIG_NAME, beside)
    place = f"{folder / CONFIG_NAME}{f' with {QUANTISATION_NAME}' if beside else ''}"
    whole = folder.absolute()
    model = model_from_config(config, name=whole.name, place=place, checkpoint=str(whole))
    index = None
    try:
        index = read_index(folder / INDEX_NAME) if (folder / INDEX_NAME).exists() else None
        listed = index.shards if index else ()
        # An index names one copy of the weights, unless it was left behind when they were written anew.
        is_current = any((folder / shard).exists() for shard in listed)
        shards = listed if is_current else _unlisted_shards(folder) or listed
        return with_tensor_bytes(model, tensors_in(folder, shards)) if shards else model
    except InputError as error:
        return without_headers(model, index.total_bytes if index else None, str(error))


def _unlisted_shards(folder: Path) -> tuple[str, ...]:
    """One copy of the weights. Mistral ships a second, consolidated one; an adapter is not the model."""
    names = sorted(path.name for path in folder.glob("*.safetensors"))
    if SINGLE_NAME in names:
        return (SINGLE_NAME,)
    for stem in ("model", "consolidated"):
        parts = [part for part in map(_SHARD.fullmatch, names) if part and part[1] == stem]
        if any(int(part[2]) != len(parts) for part in parts):
            raise InputError(f"The files {stem}-*.safetensors are not one whole set.")
        if parts:
            return tuple(part[0] for part in parts)
    return tuple(name for name in names if name == "consolidated.safetensors")


def tensors_in(folder: Path, shards: tuple[str, ...]) -> Tensors:
    return {name: size for shard in shards for name, size in _file_tensors(folder, shard).items()}


def _file_tensors(folder: Path, shard: str) -> Tensors:
    path = folder / shard
    try:
        if not path.is_file():
            raise InputError(f"{shard} is not downloaded.")
        note_input(path)
        with path.open("rb") as file:
            # The header is asked for in order, so no seek is needed.
            tensors, file_bytes = header_tensors(shard, lambda _, size: file.read(size))
        if path.stat().st_size < file_bytes:
            raise InputError(f"{shard} is only partly downloaded.")
    except OSError as error:
        raise InputError(f"{shard} cannot be read: {error.strerror}.") from None
    return tensors
