"""Why a job's program would not run it as it is predicted. Such a job is estimated, but gets no launch."""

from collections.abc import Iterator
from dataclasses import replace

from gpufabric.units import listed
from gpufabric.workloads.refusal import Refusal
from gpufabric.workloads.training.job import TRL_STACK, TrainingJob
from gpufabric.workloads.training.layouts import Layouts
from gpufabric.workloads.training.program_rules import rules_of
from gpufabric.workloads.training.rules import word
from gpufabric.workloads.training.stacks import find_stack, stack_names
from gpufabric.workloads.training.traits import TRAITS

_BARE_SHAPE = "dense"


def refusal_warnings(job: TrainingJob, layout: Layouts) -> tuple[str, ...]:
    found = [*job_refusals(job), *_lacking_options(job, layout)]
    for rule in rules_of(job.program):
        if rule.broken(job, layout).any():
            found.append(Refusal(rule.reason, word(rule.fix, job, layout)))
    return tuple(
        Refusal(each.cause, each.fix or _other_stacks(job)).warning(job.program.release) for each in found
    )


def job_refusals(job: TrainingJob) -> list[Refusal]:
    """Those that hold whatever the layout."""
    on_hardware = hardware_refusal(job)
    # A GPU that is too old also sets a precision, which is then no second cause.
    first = [on_hardware] if on_hardware else _precision_refusals(job)
    return [*first, *_model_refusals(job), *_weight_refusals(job)]


def hardware_refusal(job: TrainingJob) -> Refusal | None:
    program = job.program
    sparse = {"sparse_mla", "compressed"}.intersection(job.traits)
    for gpu in job.system.gpu_models(job.gpus):
        if gpu.vendor not in program.vendors + (program.vendors_alone if job.gpus == 1 else ()):
            return Refusal(f"it does not run on the {gpu.title}")
        if gpu.architecture in program.too_old:
            return Refusal(f"the {gpu.title} is too old for it")
        if sparse and gpu.architecture in program.too_old_for_sparse_attention:
            return Refusal(f"the {gpu.title} is too old for its kernels of sparse attention")
    return None


def _precision_refusals(job: TrainingJob) -> Iterator[Refusal]:
    program = job.program
    if job.precision not in program.precisions:
        yield Refusal(
            f"it does not train in {job.precision}", f"Use --precision {' or '.join(program.precisions)}."
        )
    elif job.model.expert_count and job.precision in program.not_with_experts:
        yield Refusal(f"it does not train experts in {job.precision}", "Use --precision bf16.")
    # An estimate's default stands for the whole stack, in which NeMo and DeepSpeed reduce in 16 bits.
    chosen = job.searched or job.reduce_dtype != job.stack.reduce_dtype
    if chosen and program.widens_bf16_gradients and job.precision != "fp16" and job.reduce_dtype == "bf16":
        yield Refusal("it reduces gradients only in fp32", "Use --reduce-dtype fp32.")
    only_unfused = program.attention_kernels.get(job.model.architecture) == "eager"
    if job.flash_attention and (only_unfused or True not in program.flash_attention):
        yield Refusal("it has no flash attention for this model", "Use --no-flash-attention.")
    elif job.flash_attention not in program.flash_attention:
        yield Refusal("it has only flash attention", "Use --flash-attention.")


def _model_refusals(job: TrainingJob) -> Iterator[Refusal]:
    program, model = job.program, job.model
    if program.flavors:
        flavor = program.flavor_of(model)
        if not flavor:
            yield Refusal("its recipes are written only for Llama 3, Qwen3, DeepSeek-V2 and V3, and gpt-oss")
        elif job.seq_len > flavor.seq_len:
            yield Refusal(f"it takes sequences of at most {flavor.seq_len:,} tokens", "Lower --seq-len.")
    elif program.builds is None:
        if model.architecture == _BARE_SHAPE:
            yield Refusal("it loads a checkpoint, and this model is only a size", "Name a real model.")
    elif unknown := [name for name in job.traits if name not in program.builds]:
        yield Refusal(f"no flags are known that build a model with {TRAITS[unknown[0]]}")
    elif missing := [name for name in program.needs if name not in job.traits]:
        yield Refusal(f"it builds only models with {TRAITS[missing[0]]}")


def _weight_refusals(job: TrainingJob) -> Iterator[Refusal]:
    if not job.requantised:
        return
    if job.weights.name not in job.program.quantises:
        formats = " or ".join(("bf16", *job.program.quantises))
        yield Refusal(f"it does not train over weights in {job.weights.name}", f"Use --weights {formats}.")
    elif job.model.expert_count:
        yield Refusal(
            "bitsandbytes leaves the routed experts in 16 bits",
            "Use --weights bf16, or a checkpoint that is already in int4.",
        )
    elif job.system.gpu_models(job.gpus)[0].vendor in job.program.vendors_alone:
        yield Refusal("quantising is written only for NVIDIA and AMD GPUs", "Use --weights bf16.")


def _lacking_options(job: TrainingJob, layout: Layouts) -> Iterator[Refusal]:
    asked = layout.record(job).options()
    if lacking := (find_stack(TRL_STACK) if job.lora_rank else job.stack).lacks(asked):
        able = [name for name in stack_names() if not (job.lora_rank or find_stack(name).lacks(asked))]
        other = f", or use --stack {' or '.join(able)}" if able else ""
        yield Refusal(f"it has no {listed(lacking)}, and is timed as if it had", f"Leave that out{other}.")


def _other_stacks(job: TrainingJob) -> str:
    """Each is tried with its own defaults."""
    stacks = (stack for stack in map(find_stack, stack_names()) if not job.lora_rank)
    able = [
        stack.name
        for stack in stacks
        if not job_refusals(
            replace(job, stack=stack, flash_attention=stack.flash_attention, reduce_dtype="fp32")
        )
    ]
    return f"Use --stack {' or '.join(able)}." if able else "No other stack has one for this job."
