"""TRL parses the command, DeepSpeed or accelerate takes its settings, and PEFT adapts the model on meta."""

import os
import warnings
from unittest import mock

import peft
import torch
import transformers
from accelerate import FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState
from deepspeed.runtime.config import DeepSpeedConfig
from training_support import agree, agree_on_size, as_rank, require_release
from trl import SFTConfig, get_peft_config
from trl.scripts.sft import make_parser

PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def parse(plan, argv):
    """The script itself ignores unknown flags. Here they fail, and so do deprecated ones."""
    with (
        mock.patch.object(SFTConfig, "_setup_devices", torch.device("cpu")),
        mock.patch.object(SFTConfig, "world_size", plan["layout"]["gpus"]),
        mock.patch("transformers.training_args.is_torch_bf16_gpu_available", lambda: True),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error", FutureWarning)
        return make_parser().parse_args_and_config(argv, fail_with_unknown_args=True)


def check(plan, argv):
    require_release("trl", plan["release"])
    assert argv[0] == "trl.scripts.sft", argv[0]
    x, (script, training, loading, _) = plan["layout"], parse(plan, argv[1:])
    four_bits = {"nf4": "int4", "fp4": "fp4"}[loading.bnb_4bit_quant_type]
    sharding = deepspeed_stage(plan, training) if training.deepspeed else fsdp_stage(training)
    agree(
        x,
        dp=x["gpus"],
        zero=sharding if x["gpus"] > 1 else x["zero"],
        micro_batch=training.per_device_train_batch_size,
        global_batch=training.per_device_train_batch_size * training.gradient_accumulation_steps * x["gpus"],
        seq_len=training.packing and training.max_length,
        precision=training.mixed_precision,
        recompute="full" if training.activation_checkpointing else "none",
        flash_attention=loading.attn_implementation != "eager",
        lora_rank=loading.lora_r if loading.use_peft else None,
        weights=four_bits if loading.load_in_4bit else "int8" if loading.load_in_8bit else "bf16",
    )
    agree(x, precision=PRECISIONS[getattr(torch, loading.dtype)])
    agree(plan["variables"], DATASET=script.dataset_name, CHECKPOINTS=training.output_dir)
    if plan["steps_a_checkpoint"]:
        agree(plan, steps=training.max_steps, steps_a_checkpoint=training.save_steps)
    if loading.load_in_4bit and sharding == 3:
        assert loading.bnb_4bit_quant_storage == loading.dtype, "only floats are sharded"
    # DeepSpeed would otherwise partition the model as it is built.
    transformers.integrations.deepspeed.unset_hf_deepspeed_config()
    AcceleratorState._reset_state(reset_partial_state=True)
    check_model(plan, loading)


def deepspeed_stage(plan, training):
    x, settings = plan["layout"], training.hf_deepspeed_config
    with mock.patch.object(SFTConfig, "world_size", x["gpus"]):
        settings.trainer_config_finalize(training, model=None, num_training_steps=plan["steps"])
    with as_rank(0, x["gpus"]), mock.patch("deepspeed.runtime.config.dist", torch.distributed):
        config = DeepSpeedConfig(settings.config)
    wide = config.communication_data_type == torch.float32
    agree(x, global_batch=config.train_batch_size, reduce_dtype="fp32" if wide else "bf16")
    agree(x, precision="bf16" if config.bfloat16_config.enabled else config.float16_config.enabled and "fp16")
    return config.zero_optimization_stage


def fsdp_stage(training):
    if not training.fsdp:
        return 0
    with mock.patch.dict(os.environ):
        plugin = FullyShardedDataParallelPlugin(**training.fsdp_plugin_args)
    assert plugin.fsdp_version == 2 and plugin.cpu_ram_efficient_loading
    return 3 if plugin.reshard_after_forward else 2


def check_model(plan, loading):
    config = transformers.AutoConfig.for_model(**plan["model"]["config"])
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=loading.attn_implementation
        )
        agree_on_size(plan, model.num_parameters())
        if loading.use_peft:
            adapted = peft.get_peft_model(model, get_peft_config(loading))
            trained = [name for name, each in adapted.named_parameters() if each.requires_grad]
            assert trained and not any(".experts." in name for name in trained), "routed experts are adapted"
