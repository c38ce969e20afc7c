"""Megatron-LM's command: a layout and its recipe as flags."""

import math
import shlex
from itertools import groupby

from gpufabric.advice.launch.shell import Command
from gpufabric.advice.training.launch import parts
from gpufabric.advice.training.launch.megatron_model import add_model
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import TrainingLayout

_SHARDING_STRATEGIES = {2: "optim_grads", 3: "optim_grads_params"}
_STEPS_A_LOG_LINE = 2
"""So that `doctor` has enough lines from a run of 20 steps."""
_REMARK = """\
# The flags give the model's shape. Put the rest of its recipe in EXTRA_ARGS:
# its rotary base, further norms and biases, routing and schedule."""


def megatron_command(job: TrainingJob, estimate: TrainingEstimate) -> Command:
    x, command, chunks = estimate.layout, parts.torchrun(job), parts.chunks_of(estimate)
    command.preamble.insert(0, _REMARK)
    command.environment += _environment(job, x)
    script = "pretrain_hybrid.py" if job.is_hybrid else "pretrain_gpt.py"
    command.add(f"{parts.ask(command, 'MEGATRON')}/{script}")
    _add_run(command, job, estimate)
    parts.add_users_flags(command)
    add_model(command, job, x.tp, chunks)
    _add_degrees(command, job, x)
    if not job.is_hybrid:
        _add_stages(command, job, x, chunks)
    if job.model.expert_count:
        _add_dispatcher(command, x)
    _add_graphs(command, job, x)
    _add_sharding(command, job, x)
    _add_recompute(command, job, x)
    _add_precision(command, job, x)
    command.words = [words for words in command.words if _has(job, words.split()[0])]
    return command


def _has(job: TrainingJob, flag: str) -> bool:
    return flag not in job.program.missing_flags


def _environment(job: TrainingJob, x: TrainingLayout) -> list[str]:
    settings = []
    if not job.program.environment and x.tp * x.cp > 1 and x.zero < 2 and job.gpu.architecture != "blackwell":
        # Expert overlap needs more than the one queue that tp and cp would like.
        settings.append(f"CUDA_DEVICE_MAX_CONNECTIONS={32 if x.expert_overlap else 1}")
    if True in job.program.flash_attention and not x.flash_attention and not _has(job, "--attention-backend"):
        settings += ["NVTE_FLASH_ATTN=0", "NVTE_FUSED_ATTN=0"]
    return settings


def _add_run(command: Command, job: TrainingJob, estimate: TrainingEstimate) -> None:
    interval = parts.steps_a_checkpoint(estimate)
    command.add("--data-path", parts.ask(command, "DATA_PATH"))
    if _has(job, "--tokenizer-model"):
        command.add("--tokenizer-type", "HuggingFaceTokenizer")
        command.add("--tokenizer-model", parts.ask(command, "TOKENIZER"))
    else:
        command.add("--vocab-file", parts.ask(command, "VOCAB_FILE"))
        command.add("--merge-file", parts.ask(command, "MERGE_FILE"))
    command.add("--lr", parts.ask(command, "LEARNING_RATE"))
    command.add("--train-iters", parts.steps(command, job))
    command.add("--save", parts.ask(command, "CHECKPOINTS"))
    command.add("--load", '"$CHECKPOINTS"')
    command.add("--save-interval", interval)
    command.add("--async-save", when=estimate.run)
    command.add("--use-persistent-ckpt-worker", when=estimate.run)
    command.add("--eval-interval", interval)
    command.add("--eval-iters", 0)
    command.add("--split", "100,0,0")
    command.add("--log-interval", _STEPS_A_LOG_LINE)


def _add_degrees(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    routed = job.model.expert_count
    command.add("--tensor-model-parallel-size", x.tp)
    command.add("--pipeline-model-parallel-size", x.pp)
    command.add("--context-parallel-size", x.cp, when=x.cp > 1)
    command.add("--cp-comm-type", "all_gather", when=x.cp > 1 and "sparse_mla" in job.traits)
    command.add("--expert-model-parallel-size", x.ep, when=routed)
    command.add("--expert-tensor-parallel-size", x.tp // math.gcd(x.tp, x.ep), when=routed)
    command.add("--use-tp-pp-dp-mapping", when=x.placement == "tp-cp-pp-dp")
    command.add("--sequence-parallel", when=x.sequence_parallel)
    in_reach = 1 < x.tp <= job.domain_gpus
    command.add("--tp-comm-overlap", when=x.sequence_parallel and in_reach and job.can_overlap_tensor)
    command.add("--micro-batch-size", x.micro_batch)
    command.add("--global-batch-size", x.global_batch)
    command.add("--seq-length", x.seq_len)


def _add_stages(command: Command, job: TrainingJob, x: TrainingLayout, chunks: list[int]) -> None:
    if len(set(chunks)) == 1:
        command.add("--num-layers-per-virtual-pipeline-stage", chunks[0], when=len(chunks) > x.pp)
    elif _has(job, "--pipeline-model-parallel-layout"):
        first, *middle, last = ("t" * size if size < 3 else f"t*{size}" for size in chunks)
        runs = [(chunk, len(list(run))) for chunk, run in groupby(middle)]
        repeated = "".join(f"({chunk}|)*{n}," if n > 1 else f"{chunk}|" for chunk, n in runs)
        layout = f"E{first}|{repeated}{last}{'m' * x.mtp_layers}L"
        command.add("--pipeline-model-parallel-layout", shlex.quote(layout))
    else:
        command.add("--decoder-first-pipeline-num-layers", chunks[0])
        command.add("--decoder-last-pipeline-num-layers", chunks[-1])


def _add_dispatcher(command: Command, x: TrainingLayout) -> None:
    flexible = x.dispatcher != "all_to_all"
    command.add("--moe-token-dispatcher-type", "flex" if flexible else "alltoall")
    command.add("--moe-flex-dispatcher-backend", x.dispatcher, when=flexible)
    command.add("--moe-router-dtype", "fp32", when=flexible)
    command.add("--overlap-moe-expert-parallel-comm", when=x.expert_overlap)
    command.add("--delay-wgrad-compute", when=x.expert_overlap)
    command.add("--moe-grouped-gemm")
    command.add("--moe-permute-fusion")


def _add_graphs(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    routed = job.model.expert_count
    if x.cuda_graphs == "full":
        command.add("--cuda-graph-impl", "full_iteration")
        command.add("--no-check-for-nan-in-loss-and-grad")
        if routed:
            command.add("--use-transformer-engine-op-fuser")
            command.add("--moe-expert-rank-capacity-factor", parts.ask(command, "CAPACITY_FACTOR"))
            command.add("--moe-paged-stash")
    elif x.cuda_graphs == "partial":
        mixers = "attn mamba" if "mamba" in job.traits else "attn"
        command.add("--cuda-graph-impl", "transformer_engine")
        command.add("--cuda-graph-modules", f"{mixers} {'moe_router moe_preprocess' if routed else 'mlp'}")


def _add_sharding(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    copies = x.dp * x.cp // x.shard_gpus
    overlaps = x.zero not in job.stack.reduces_after_backward and x.dp * x.cp > 1
    command.add("--use-distributed-optimizer", when=x.zero or x.optimizer_dtype == "bf16")
    if x.zero >= 2:
        command.add("--use-megatron-fsdp")
        command.add("--data-parallel-sharding-strategy", _SHARDING_STRATEGIES[x.zero])
        command.add("--ckpt-format", "fsdp_dtensor")
        command.add("--megatron-fsdp-main-grads-dtype", "fp32", when=x.reduce_dtype == "fp32")
    # Otherwise each rank first puts the whole model on its GPU.
    command.add("--init-model-with-meta-device", when=x.zero == 3)
    command.add("--num-distributed-optimizer-instances", copies, when=x.zero and copies > 1)
    command.add("--overlap-grad-reduce", when=overlaps)
    command.add("--overlap-param-gather", when=overlaps and x.zero)


def _add_recompute(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    if x.recompute == "none":
        return
    command.add("--recompute-granularity", "full" if x.recompute == "full" else "selective")
    if x.recompute == "full":
        command.add("--recompute-method", "uniform")
        command.add("--recompute-num-layers", 1)
    elif x.recompute == "moe":
        command.add("--recompute-modules", "layernorm moe")
    elif job.selective.elementwise:
        more = {"core_attn": not x.flash_attention, "mla_up_proj": "mla" in job.traits}
        modules = ("layernorm", "moe_act", *(name for name, redone in more.items() if redone))
        command.add("--recompute-modules", " ".join(modules))


def _add_precision(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    in_fp16 = x.precision == "fp16"
    command.add("--fp16" if in_fp16 else "--bf16")
    command.add("--grad-reduce-in-bf16", when=not in_fp16 and x.reduce_dtype == "bf16")
    command.add("--accumulate-allreduce-grads-in-fp32", when=in_fp16 and x.reduce_dtype == "fp32")
    if job.arithmetic == "fp8":
        recipe = _fp8_recipe(job)
        command.add("--fp8-format", "e4m3" if recipe in ("mxfp8", "blockwise") else "hybrid")
        command.add("--fp8-recipe", recipe, when=recipe)
    if x.optimizer_dtype == "bf16":
        command.add("--use-precision-aware-optimizer")
        command.add("--exp-avg-dtype", "bf16")
        command.add("--exp-avg-sq-dtype", "bf16")
    command.add("--attention-backend", "unfused", when=not x.flash_attention)


def _fp8_recipe(job: TrainingJob) -> str | None:
    """The measured MoE runs scale by blocks. Delayed scaling, the default, cannot recompute their norms."""
    if job.precision == "mxfp8":
        return "mxfp8"
    if job.model.expert_count and _has(job, "--fp8-recipe"):
        return {"blackwell": "mxfp8", "hopper": "blockwise"}.get(job.gpu.architecture, "tensorwise")
    return None
