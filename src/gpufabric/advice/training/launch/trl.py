"""TRL's command, for DeepSpeed and for adapters."""

import json
import shlex

from gpufabric.advice.launch.shell import Command
from gpufabric.advice.training.launch import parts
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import TrainingLayout

_LATENT_MAPS = "q_proj q_a_proj q_b_proj kv_a_proj_with_mqa kv_b_proj o_proj"
_MIXER_MAPS = {
    "mla": _LATENT_MAPS,
    "sparse_mla": _LATENT_MAPS,
    "compressed": "q_a_proj q_b_proj kv_proj o_b_proj",
    "gated_delta": "in_proj_qkv in_proj_qkvz in_proj_z out_proj",
    # PEFT refuses Mamba's out_proj, which its fused kernel reads directly.
    "mamba": "in_proj",
}
_MLP_MAPS = "{mlp,mixer,feed_forward,shared_expert{,s}}.{gate,up,down}_proj"


def trl_command(job: TrainingJob, estimate: TrainingEstimate) -> Command:
    x = estimate.layout
    # With several GPUs in sight, a lone process would wrap the model in DataParallel, which TRL refuses.
    alone = job.system.gpu_count == 1 and job.stack.launcher != "trl"
    command = Command(["python"]) if alone else parts.torchrun(job)
    command.add("-m", "trl.scripts.sft")
    command.add("--dataset_name", parts.ask(command, "DATASET"))
    command.add("--output_dir", parts.ask(command, "CHECKPOINTS"))
    if estimate.run:
        command.add("--max_steps", parts.steps(command, job))
        command.add("--save_steps", parts.steps_a_checkpoint(estimate))
    parts.add_users_flags(command)
    _add_model(command, job, x)
    if x.lora_rank:
        command.add("--use_peft", "true")
        command.add("--lora_r", x.lora_rank)
        command.words += ["--lora_target_modules", *_adapted_maps(job)]
    command.add("--per_device_train_batch_size", x.micro_batch)
    command.add("--gradient_accumulation_steps", x.micro_batches)
    command.add("--max_length", x.seq_len)
    command.add("--packing", "true")
    command.add("--activation_checkpointing", json.dumps(x.recompute == "full"))
    command.add("--bf16", json.dumps(x.precision == "bf16"))
    command.add("--fp16", "true", when=x.precision == "fp16")
    if job.stack.launcher == "trl" or (x.gpus > 1 and x.zero in (1, 2)):
        config = json.dumps(_deepspeed_config(x), indent=2)
        command.add("--deepspeed", parts.write_config(command, "deepspeed.json", config))
    elif x.gpus > 1 and x.zero:
        command.add("--fsdp")
        command.add("--fsdp_config", shlex.quote('{"version": 2, "cpu_ram_efficient_loading": true}'))
    return command


def _add_model(command: Command, job: TrainingJob, x: TrainingLayout) -> None:
    model, program = job.model, job.program
    dtype = "float16" if x.precision == "fp16" else "bfloat16"
    command.add("--model_name_or_path", _checkpoint(command, job))
    if model.architecture in program.remote_code:
        command.add("--trust_remote_code", parts.ask(command, "TRUST_REMOTE_CODE"))
    command.add("--dtype", dtype)
    kernel = program.attention_kernels.get(model.architecture, "sdpa") if x.flash_attention else "eager"
    command.add("--attn_implementation", kernel)
    if job.requantised and job.weights.bytes_per_weight < 1:
        command.add("--load_in_4bit", "true")
        command.add("--bnb_4bit_quant_type", "fp4", when=job.weights.name == "fp4")
        command.add("--bnb_4bit_quant_storage", dtype, when=x.zero)
    else:
        command.add("--load_in_8bit", "true", when=job.requantised)


def _checkpoint(command: Command, job: TrainingJob) -> str:
    """The model's own, where TRL would load it in the format that was predicted."""
    model, packed = job.model, job.weights.bytes_per_weight < 2
    as_it_is = packed and not job.requantised
    in_16_bits = model.weights in ("bf16", "fp16", *(() if packed else job.program.unpacks))
    if model.checkpoint and not model.is_gguf and (as_it_is or in_16_bits):
        return shlex.quote(model.checkpoint)
    held = f"in {job.weights.name}" if as_it_is else "in 16 bits"
    return parts.ask(command, "MODEL", f"the id or folder of the checkpoint {held}")


def _adapted_maps(job: TrainingJob) -> list[str]:
    """PEFT's `all-linear` would adapt the routed experts too."""
    if not job.model.expert_count and "mamba" not in job.traits:
        return ["all-linear"]
    names = " ".join(("q_proj k_proj v_proj o_proj", *(_MIXER_MAPS.get(name, "") for name in job.traits)))
    has_mlp = any(layer.mlp for layer, _ in job.model.layer_kinds)
    return [*dict.fromkeys(names.split()), *([_MLP_MAPS] if has_mlp else [])]


def _deepspeed_config(x: TrainingLayout) -> dict[str, object]:
    zero: dict[str, object] = {"stage": x.zero}
    if x.zero == 3:
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    wide = x.reduce_dtype == "fp32"
    return {
        "zero_optimization": zero,
        x.precision: {"enabled": True},
        "communication_data_type": "fp32" if wide else x.precision,
        "train_micro_batch_size_per_gpu": x.micro_batch,
        "gradient_accumulation_steps": x.micro_batches,
        "train_batch_size": x.global_batch,
        "gradient_clipping": "auto",
    }
