"""torchtitan loads and validates the recipe, and builds and splits its model on the meta device."""

import runpy
import sys
from unittest import mock

import torch
from stand_ins import empty_modules
from torch.distributed import pipelining
from training_support import agree, agree_on_size, require_release

# torchtitan is written for PyTorch's nightly builds. Only its Dist-MoE runtime uses these two.
pipelining.analyze_pipeline_activation_liveness = pipelining.PipelineStageInfo = object
empty_modules("renderers", "torchao", "deep_ep")

from torchtitan.components.loss import ChunkedLossWrapper  # noqa: E402
from torchtitan.config import ConfigLoader  # noqa: E402
from torchtitan.config.transform import quantization  # noqa: E402
from torchtitan.distributed import pipeline_parallel  # noqa: E402
from torchtitan.distributed.parallelism_context import DistributedTopology, ParallelismContext  # noqa: E402
from torchtitan.models.common.moe.token_dispatcher import DeepEPTokenDispatcher  # noqa: E402
from torchtitan.quantization.utils import has_quantization  # noqa: E402

RECOMPUTE = {"NoneType": "none", "ActivationRematConfig": "selective", "FullActivationRematConfig": "full"}
WIDTHS = {"bfloat16": "bf16", "float32": "fp32"}


def load(plan, argv):
    """Runs the file as torchrun would, and stops where torchtitan would start to train."""
    loaded = []
    with (
        mock.patch("torchtitan.train.main", lambda: loaded.append(ConfigLoader().load())),
        mock.patch.object(
            quantization, "has_cuda_capability", lambda *_: plan["architecture"] == "blackwell"
        ),
        mock.patch.object(sys, "argv", argv),
    ):
        runpy.run_path(argv[0], run_name="__main__")
    return loaded[0]


def check(plan, argv):
    require_release("torchtitan", plan["release"])
    x, config = plan["layout"], load(plan, argv)
    split, training, (adam,) = config.parallelism, config.training, config.optim.optimizer.optimizers
    mesh = ParallelismContext.from_config(split, DistributedTopology(x["gpus"]), dump_folder=".")
    seq_len, deferred = training.max_context_length, split.fsdp_defer_gradient_reduction
    resharded = split.fsdp_reshard_after_forward != "never"
    agree(
        x,
        tp=mesh.tp,
        pp=mesh.pp,
        cp=mesh.cp,
        ep=mesh.ep,
        dp=mesh.dp_replicate * mesh.dp_shard,
        shard_gpus=mesh.dp_shard * mesh.cp,
        zero=(0 if resharded else 1) if deferred else (3 if resharded else 2),
        sequence_parallel=mesh.enable_sequence_parallel if mesh.tp > 1 else x["sequence_parallel"],
        seq_len=seq_len,
        micro_batch=training.num_tokens_per_microbatch_per_dp_rank / seq_len,
        global_batch=training.num_tokens_per_train_step / seq_len,
        precision="mxfp8" if has_quantization(config.model) else WIDTHS[training.mixed_precision_param],
        reduce_dtype=WIDTHS[training.mixed_precision_reduce],
        optimizer_dtype="bf16" if adam.moment_dtype == "bfloat16" else "fp32",
        chunked_loss=isinstance(config.loss, ChunkedLossWrapper.Config),
        recompute=RECOMPUTE[type(config.activation_remat).__name__],
        cuda_graphs="none" if training.disable_cuda_graphs else "full",
        dispatcher="deepep" if any(config.model.traverse(DeepEPTokenDispatcher.Config)) else "all_to_all",
    )
    agree(plan, steps=training.steps)
    agree(plan["variables"], CHECKPOINTS=config.dump_folder, TOKENIZER=config.hf_assets_path)
    if plan["steps_a_checkpoint"]:
        agree(plan, steps_a_checkpoint=config.checkpointer.interval)
    with torch.device("meta"):
        model = config.model.build()
    agree_on_size(plan, sum(each.numel() for each in model.parameters()))
    if mesh.pp > 1:
        check_pipeline(plan, split, model)


def check_pipeline(plan, split, model):
    x, chunks = plan["layout"], split.pipeline_parallel_module_fqns_per_model_part
    parts = [pipeline_parallel._split_module(model, names) for names in chunks]
    agree_on_size(plan, sum(each.numel() for part in parts for each in part.parameters()))
    layers = [len(part.layers) for part in parts]
    agree(plan, stage_layers=[sum(layers[stage :: x["pp"]]) for stage in range(x["pp"])])
    agree(x, vpp=len(chunks) / x["pp"], global_batch=split.num_pp_microbatches * x["dp"] * x["micro_batch"])
    assert split.pipeline_parallel_schedule == ("Interleaved1F1B" if x["vpp"] > 1 else "1F1B")
