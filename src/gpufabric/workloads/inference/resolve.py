"""The door: checked options become a job, with the engine's defaults for those not given."""

from collections.abc import Iterable
from dataclasses import replace

from gpufabric.catalog.gpus import Gpu
from gpufabric.errors import InputError
from gpufabric.options import Dispatcher
from gpufabric.topology.system import System
from gpufabric.units import plural
from gpufabric.workloads.inference.dispatch import LOW_LATENCY_TOKENS
from gpufabric.workloads.inference.engines import Engine, find_engine
from gpufabric.workloads.inference.formats import formats_of
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.offload import with_offload
from gpufabric.workloads.inference.options import (
    DEFAULT_DRAFT_TOKENS,
    DEFAULT_ENGINE,
    DEFAULT_INPUT_LEN,
    DEFAULT_OUTPUT_LEN,
    InferenceOptions,
)
from gpufabric.workloads.inference.placement import job_gpus
from gpufabric.workloads.inference.validity import check_layout, check_placement, check_speculation
from gpufabric.workloads.model import Model
from gpufabric.workloads.number_formats import number_format


def resolve(system: System, model: Model, options: InferenceOptions) -> InferenceJob:
    return split_job(base_job(system, model, options), options)


def offered_gpus(system: System, options: InferenceOptions) -> int:
    """The most GPUs that the job may take."""
    listed = len(options.devices) if options.devices and system.node_count == 1 else None
    return options.gpus or listed or system.gpu_count


def base_job(system: System, model: Model, options: InferenceOptions) -> InferenceJob:
    """The job on one GPU: all that does not depend on how it is split."""
    offered = offered_gpus(system, options)
    check_placement(system, offered, options.devices)
    gpus = job_gpus(system, offered, options.devices)
    weights = options.weights
    if weights is None or (weights.name, model.weights) == ("fp4", "mxfp4"):
        weights = number_format(model.weights)
    in_gguf = weights.gguf or (model.is_gguf and weights.name == model.weights)
    without_cuda = gpus[0].unified and gpus[0].vendor != "nvidia"
    local = in_gguf or options.cpu_layers or options.cpu_experts or without_cuda
    engine = options.engine or find_engine("llama.cpp" if local else DEFAULT_ENGINE)
    quantised_kv = engine.quantised_kv and weights.name in ("fp8", "fp4")
    quantised_kv |= "compressed" in model.mixer_kinds and not engine.layer_split
    wide_kv = "fp16" if engine.layer_split or weights.name == "fp16" or not gpus[0].has_bf16 else "bf16"
    kv = number_format(options.kv_dtype or ("fp8" if quantised_kv else wide_kv))
    layout = InferenceLayout(
        engine=engine.name,
        weights=weights.name,
        kv_dtype=kv.name,
        input_len=options.input_len or DEFAULT_INPUT_LEN,
        output_len=options.output_len or DEFAULT_OUTPUT_LEN,
        concurrency=options.concurrency or "max",
        max_batch_tokens=step_tokens(engine, gpus, options, options.dispatcher),
        gpus=1,
        devices=options.devices,
        cpu_layers=options.cpu_layers or 0,
        cpu_experts=options.cpu_experts or 0,
        memory_share=options.memory_share,
        max_sequences=options.max_sequences,
        cached_share=options.cached_share or 0.0,
        speculation=options.speculation,
        draft_tokens=options.draft_tokens or (DEFAULT_DRAFT_TOKENS if options.speculation else None),
        accepted_tokens=options.accepted_tokens,
        dispatcher=options.dispatcher,
        expert_overlap=options.expert_overlap,
    )
    check_speculation(model, layout)
    return InferenceJob(
        system, model, layout, options.fidelity, engine, formats_of(model, weights, kv, engine.layer_split)
    )


def step_tokens(
    engine: Engine, gpus: Iterable[Gpu], options: InferenceOptions, dispatcher: Dispatcher | None = None
) -> int:
    """The engine's default for a step, unless the user holds another."""
    if options.max_batch_tokens:
        return options.max_batch_tokens
    if dispatcher == "deepep_low_latency" and not engine.switches_dispatcher:
        return LOW_LATENCY_TOKENS
    tokens = min(engine.default_limits(gpu).tokens for gpu in gpus)
    return max(tokens, options.input_len or DEFAULT_INPUT_LEN) if options.fidelity == "textbook" else tokens


def with_dispatcher(
    job: InferenceJob, options: InferenceOptions, dispatcher: Dispatcher | None
) -> InferenceJob:
    tokens = step_tokens(job.engine, job.gpu_models, options, dispatcher)
    return job.varied(dispatcher=dispatcher, max_batch_tokens=tokens)


def split_job(base: InferenceJob, options: InferenceOptions) -> InferenceJob:
    """`base` over the GPUs, in the degrees that the options give."""
    job = base.laid_out(_with_degrees(base, options))
    check_layout(job)
    if options.concurrency is None:
        job = job.varied(concurrency=job.layout.replicas)
    return with_offload(job, options.cpu_layers, options.cpu_experts)


def _with_degrees(job: InferenceJob, options: InferenceOptions) -> InferenceLayout:
    base, offered, attention_dp = job.layout, offered_gpus(job.system, options), bool(options.attention_dp)
    # An expert-parallel group lies inside the tensor-parallel one, so `ep` alone asks for both.
    tp = options.tp or options.ep or 1
    pp = options.pp or (offered if job.engine.layer_split and tp == 1 else 1)
    ep = options.ep or (tp if attention_dp else 1)
    prefill_gpus = options.prefill_gpus or 0
    decode_gpus = offered - prefill_gpus
    if options.gpus is None and decode_gpus > tp * pp:
        decode_gpus -= decode_gpus % (tp * pp)
    layout = replace(base, gpus=decode_gpus, tp=tp, pp=pp, ep=ep, attention_dp=attention_dp)
    if not prefill_gpus:
        if any(value for name, value in options if name.startswith("prefill_")):
            raise InputError(
                "Disaggregated serving needs prefill_gpus: the GPUs that it takes.", field="prefill_gpus"
            )
        return layout
    prefill_tp = options.prefill_tp or options.prefill_ep or tp
    prefill_dp = attention_dp if options.prefill_attention_dp is None else options.prefill_attention_dp
    pool = replace(
        base,
        tp=prefill_tp,
        pp=options.prefill_pp or pp,
        ep=options.prefill_ep or (prefill_tp if prefill_dp or ep > 1 else 1),
        attention_dp=prefill_dp,
        max_batch_tokens=options.prefill_max_batch_tokens or step_tokens(job.engine, job.gpu_models, options),
    )
    return layout.with_prefill(pool, prefill_gpus)


def job_defaults(job: InferenceJob, options: InferenceOptions) -> list[str]:
    """The defaults that were filled in for the requests and the engine."""
    layout = job.layout
    defaults = {
        "engine": f"The engine is {job.engine.title} (--engine).",
        "weights": f"Weights are the checkpoint's, in {layout.weights} (--weights).",
        "kv_dtype": f"The KV cache is in {layout.kv_dtype} (--kv-dtype).",
        "input_len": f"A request has {layout.input_len:,} input tokens (--input-len).",
        "output_len": f"A request has {layout.output_len:,} output tokens (--output-len).",
    }
    if layout.draft_tokens:
        defaults["draft_tokens"] = (
            f"Each step verifies {plural(layout.draft_tokens, 'drafted token')} (--draft-tokens)."
        )
    return [words for name, words in defaults.items() if getattr(options, name) is None]


def layout_defaults(layout: InferenceLayout, options: InferenceOptions) -> list[str]:
    """The defaults that were filled in for how the job is split and loaded."""
    defaults = {
        "gpus": f"The job takes {plural(layout.gpus, 'GPU')} (--gpus).",
        "tp": f"Tensor parallelism is {layout.tp} (--tp).",
        "pp": f"A replica has {plural(layout.pp, 'pipeline stage')} (--pp).",
        "concurrency": "Each replica serves one request at a time (--concurrency).",
        "max_batch_tokens": f"A step takes up to {layout.max_batch_tokens:,} tokens (--max-batch-tokens).",
    }
    if layout.prefill_gpus:
        defaults["prefill_tp"] = f"A prefill replica is {layout.prefill_pool().replica_name} (--prefill-tp)."
    return [words for name, words in defaults.items() if getattr(options, name) is None]
