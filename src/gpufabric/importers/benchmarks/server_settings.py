"""An engine's own arguments, as the options of `predict_inference`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from gpufabric.importers.benchmarks.figures import Amount, Count, Figures, named
from gpufabric.importers.benchmarks.runs import ServerLog, Stated, model_name
from gpufabric.options import checked, present
from gpufabric.units import GIB

_KV_DTYPES = {"fp8": "fp8", "bfloat16": "bf16", "bf16": "bf16", "float16": "fp16"}
_WEIGHTS = {"fp8": "fp8", "awq": "int4", "awq_marlin": "int4", "modelopt_fp4": "fp4", "mxfp4": "mxfp4"}
_METHODS = {"mtp": "mtp", "nextn": "mtp", "eagle": "eagle", "ngram": "ngram"}


class _Arguments(Figures):
    """By vLLM's names, and then SGLang's."""

    model: object = named("model", "model_tag", "model_path")
    tp: Count = named("tensor_parallel_size", "tp_size", "tp")
    pp: Count = named("pipeline_parallel_size", "pp_size", "pp")
    dp: Count = named("data_parallel_size", "dp_size")
    ep_size: Count = None
    enable_expert_parallel: bool = False
    enable_dp_attention: bool = False
    attn_dp_size: Count = None
    batch_tokens: int | None = named("max_num_batched_tokens", "chunked_prefill_size")
    sequences: Count = named("max_num_seqs", "max_running_requests")
    memory_share: Amount = named("gpu_memory_utilization", "mem_fraction_static")
    kv_cache_dtype: str = ""
    quantization: str = ""
    method: str | None = named("speculative_method", "speculative_algorithm")
    draft_tokens: Count = named("num_speculative_tokens", "speculative_num_steps")
    eager: bool | None = named("enforce_eager", "disable_cuda_graph")
    cpu_offload_gb: Annotated[float, Field(ge=0, le=1e6)] | None = None


def server_of(name: str, engine: str | None, arguments: Mapping[str, object]) -> ServerLog:
    given = checked(_Arguments, arguments, place=name)
    method = _among(given.method or "", _METHODS)
    options = {
        "engine": engine,
        **_layout(given),
        "max_batch_tokens": given.batch_tokens if (given.batch_tokens or 0) > 0 else None,
        "max_sequences": given.sequences,
        "memory_share": given.memory_share,
        "kv_dtype": _among(given.kv_cache_dtype, _KV_DTYPES),
        "draft_tokens": given.draft_tokens if method else None,
    }
    # SGLang calls a model's own MTP layers EAGLE too.
    guesses = {"weights": _WEIGHTS.get(given.quantization), "speculation": method}
    stated = Stated(model_name(given.model), options=present(options), guesses=present(guesses))
    offload_bytes = given.cpu_offload_gb and given.cpu_offload_gb * GIB
    return ServerLog(name, stated, given.eager, offload_bytes)


def _among(text: str, known: Mapping[str, str]) -> str | None:
    return next((ours for theirs, ours in known.items() if theirs in text.lower()), None)


def _layout(given: _Arguments) -> dict[str, object]:
    if not given.tp:
        return {}
    tp, pp, dp = given.tp, given.pp or 1, given.dp or 1
    if (given.attn_dp_size or 1) > 1:
        return {"gpus": tp * pp * dp, "tp": tp, "pp": pp, "ep": given.ep_size, "attention_dp": True}
    if given.enable_dp_attention:  # before 1.0, SGLang's ranks of attention are among its tp
        return {"gpus": tp * pp, "tp": tp, "pp": pp, "ep": given.ep_size, "attention_dp": True}
    if given.enable_expert_parallel and dp > 1:
        return {"gpus": tp * pp * dp, "tp": tp * dp, "pp": pp, "attention_dp": True}
    ep = tp if given.enable_expert_parallel else given.ep_size
    return {"gpus": tp * pp * dp, "tp": tp, "pp": pp, "ep": ep}
