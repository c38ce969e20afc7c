"""A `config.json` as a Model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpufabric.catalog.models import Architecture, architectures
from gpufabric.errors import InputError, excerpt
from gpufabric.files import Document
from gpufabric.importers.models.config import Config
from gpufabric.importers.models.extras import draft_layers, vision_bytes
from gpufabric.importers.models.layers import build_layers
from gpufabric.importers.models.quantisation import Quantisation, storage_of
from gpufabric.importers.models.unknown import doubts_about, guesses
from gpufabric.importers.text.json_text import parse_json
from gpufabric.options import checked, present
from gpufabric.workloads.model import Model
from gpufabric.workloads.number_formats import number_format

_QUANTISED_NAME = re.compile(r"(?i)(?<![a-z0-9])(fp8|fp4|nvfp4|int4|int8|awq|gptq)(?![a-z0-9])")
_MPT_MLPS = {"mptmlp": False, "mptglu": True}


def parse_config(document: Document) -> dict[str, Any]:
    fix = "Give the model's whole config.json."
    config = parse_json(document, fix, object_pairs_hook=_unique_keys)
    if not isinstance(config, dict):
        raise InputError(f"{document.name} holds a list, not one object. {fix}")
    return config


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if (earlier := values.setdefault(key.strip().lower(), value)) is not value and earlier != value:
            raise InputError(f"{excerpt(key)} is given twice, with different values. Keep one.")
    return values


def model_from_config(values: Mapping[str, Any], *, name: str, place: str, checkpoint: str | None) -> Model:
    try:
        return _model(values, name, checkpoint)
    except InputError as error:
        raise InputError(f"{place}: {error}", field="model") from None


def _model(outer: Mapping[str, Any], name: str, checkpoint: str | None) -> Model:
    inner = _section(outer, "text_config") or _section(outer, "llm_config")
    inherited = {key: outer.get(key) for key in ("model_type", "tie_word_embeddings", "torch_dtype", "dtype")}
    values = present(inherited) | present(inner or outer)
    model_type, architecture = _architecture(values, outer)
    config = checked(Config, {**architecture.defaults, **values, **_mpt_attention(values)})
    layers = build_layers(config, architecture)

    settings = _section(outer, "quantization_config") or _section(values, "quantization_config")
    quantisation = checked(Quantisation, settings, place="quantization_config") if settings else None
    weights = "fp16" if config.dtype == "float16" else "bf16"
    tower_bytes = vision_bytes(_section(outer, "vision_config"))
    assumptions = []
    if "vision_config" in outer and not tower_bytes:
        assumptions.append("The config does not give the vision encoder's size, so it is not counted.")
    if not quantisation and (hint := _QUANTISED_NAME.search(name)):
        assumptions.append(
            f"The model's name says {hint[0]}, but its config.json names no quantisation, "
            f"so the checkpoint counts as {weights} unless --weights says otherwise."
        )
    model = Model(
        name=name,
        architecture=model_type,
        hidden_size=config.hidden_size,
        vocab_size=config.vocab_size,
        layers=layers,
        tied_embeddings=config.tie_word_embeddings,
        max_context=config.max_context,
        learned_positions=(config.max_context or 0) if architecture.learned_positions else 0,
        weights=weights,
        checkpoint=checkpoint,
        assumptions=tuple(assumptions),
        warnings=guesses(model_type, architecture, config),
        vision_bytes=tower_bytes,
        draft_layers=draft_layers(values),
    )
    return _quantised(model, quantisation, values, architecture) if quantisation else model


def _quantised(
    model: Model, settings: Quantisation, values: Mapping[str, Any], architecture: Architecture
) -> Model:
    # DeepSeek-V4 says fp8, and gives its experts a narrower format under a key of their own.
    narrowest = settings.narrowest
    has_fp4_experts = values.get("expert_dtype") == "fp4" and narrowest.name == "fp8"
    experts = number_format("mxfp4") if has_fp4_experts else None
    storage = storage_of(model, settings, experts=experts, mlp_beside_experts=architecture.mlp_beside_experts)
    wide_mixers = all(layer.mixer.bytes_per_weight == 2 for layer in storage.layers)
    return replace(
        model,
        weights=(experts or narrowest).name,
        storage=storage,
        scale_block=settings.scale_block,
        only_experts_quantised=bool(wide_mixers and model.expert_count),
    )


def _section(values: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = values.get(key) or {}
    if not isinstance(section, Mapping):
        raise InputError(f"{key} should be a JSON object, not {excerpt(section)}.")
    return section


def _architecture(values: Mapping[str, Any], outer: Mapping[str, Any]) -> tuple[str, Architecture]:
    if "model_type" not in values:
        raise InputError(
            "model_type is missing, so the architecture is unknown. Give the model's config.json."
        )
    model_type = str(values["model_type"]).strip().lower()
    if architecture := architectures().get(model_type):
        doubts = [f"{key} is not modelled" for key in architecture.unsupported_keys if values.get(key)]
    else:
        doubts = doubts_about(values)
    if not doubts:
        return model_type, _with_mpt_mlp(architecture or Architecture(), values)
    classes = outer.get("architectures")
    class_name = f" ({excerpt(classes[0])})" if isinstance(classes, list) and classes else ""
    raise InputError(
        f"the architecture {excerpt(model_type)}{class_name} is not understood: {'; '.join(doubts)}. "
        "Reading it as a plain transformer would give wrong figures. "
        "Use the nearest model of `gpufabric list models`."
    )


def _mpt_attention(values: Mapping[str, Any]) -> dict[str, Any]:
    """MPT nests the keys for grouped and multi-query attention."""
    attention = _section(values, "attn_config")
    multi_query = attention.get("attn_type") == "multiquery_attention"
    return present({"kv_n_heads": 1 if multi_query else attention.get("kv_n_heads")})


def _with_mpt_mlp(architecture: Architecture, values: Mapping[str, Any]) -> Architecture:
    kind = _section(values, "ffn_config").get("ffn_type")
    if kind is None:
        return architecture
    if str(kind) not in _MPT_MLPS:
        raise InputError(f"ffn_type {excerpt(kind)} is not understood.")
    return replace(architecture, gated_mlp=_MPT_MLPS[kind])
