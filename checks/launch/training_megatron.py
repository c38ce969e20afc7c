"""Megatron parses and validates the command, makes its configs, and builds each stage on the meta device."""

import os
import sys
from unittest import mock

from training_megatron_kernels import pretend_architecture

# isort: split
import torch
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.training import argument_utils, arguments
from stand_ins import OnMeta
from training_support import agree, agree_on_size, as_rank, require_release

ZERO_STAGES = {"optim_grads": 2, "optim_grads_params": 3}
GRAPHS = {"none": "none", "transformer_engine": "partial", "full_iteration": "full"}


class OnMetaByNumber(OnMeta):
    """Megatron also names a GPU by its number alone."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return super().__torch_function__(
            function, types, ["meta"] if function is torch.device else args, kwargs
        )


def check(plan, argv):
    require_release("megatron-core", plan["release"])
    pretend_architecture(plan["architecture"])
    os.environ.update(WORLD_SIZE=str(plan["layout"]["gpus"]), RANK="0")
    with mock.patch.object(sys, "argv", argv):
        args = arguments.validate_args(arguments.parse_args())
    # What each script does before it trains.
    hybrid = {"pretrain_gpt.py": False, "pretrain_hybrid.py": True}[argv[0].rpartition("/")[2]]
    assert hybrid == bool(args.hybrid_layer_pattern), "only pretrain_hybrid.py builds a pattern"
    model = (argument_utils.hybrid_config_from_args if hybrid else argument_utils.gpt_config_from_args)(args)
    whole = argument_utils.pretrain_cfg_container_from_args(args, model)
    whole.validate()
    read_back(plan, args, model.transformer, whole.ddp)
    stages = [build_stage(plan, args, model, stage) for stage in range(args.pipeline_model_parallel_size)]
    check_stages(plan, args, stages)


def read_back(plan, args, config, ddp):
    x, fsdp = plan["layout"], args.use_megatron_fsdp
    replicas = args.data_parallel_size * config.context_parallel_size
    zero = ZERO_STAGES[ddp.data_parallel_sharding_strategy] if fsdp else int(ddp.use_distributed_optimizer)
    flexible, redone = config.moe_token_dispatcher_type == "flex", config.recompute_granularity
    agree(
        x,
        tp=config.tensor_model_parallel_size,
        pp=config.pipeline_model_parallel_size,
        cp=config.context_parallel_size,
        ep=config.expert_model_parallel_size,
        dp=args.data_parallel_size,
        vpp=config.virtual_pipeline_model_parallel_size or 1,
        zero=zero if replicas > 1 else x["zero"],
        shard_gpus=replicas // ddp.num_distributed_optimizer_instances if zero else 1,
        placement="tp-cp-pp-dp" if args.use_tp_pp_dp_mapping else "tp-cp-dp-pp",
        sequence_parallel=config.sequence_parallel,
        micro_batch=args.micro_batch_size,
        global_batch=args.global_batch_size,
        seq_len=args.seq_length,
        recompute="moe" if redone and "moe" in config.recompute_modules else redone or "none",
        flash_attention=config.attention_backend.name != "unfused",
        dispatcher=config.moe_flex_dispatcher_backend if flexible else "all_to_all",
        expert_overlap=config.overlap_moe_expert_parallel_comm,
        cuda_graphs=GRAPHS[config.cuda_graph_impl],
        mtp_layers=config.mtp_num_layers or 0,
        reduce_dtype="fp32" if ddp.grad_reduce_in_fp32 else "bf16",
        optimizer_dtype="bf16" if str(args.exp_avg_sq_dtype).endswith(("bf16", "bfloat16")) else "fp32",
    )
    narrow = "mxfp8" if x["precision"] == "mxfp8" == config.fp8_recipe else "fp8"
    agree(x, precision=narrow if config.fp8 else "bf16" if config.bf16 else config.fp16 and "fp16")
    agree(plan, steps=args.train_iters)
    agree(plan["variables"], CHECKPOINTS=args.save, TOKENIZER=args.tokenizer_model)
    if plan["steps_a_checkpoint"]:
        agree(plan, steps_a_checkpoint=args.save_interval)
    assert zero < 3 or args.init_model_with_meta_device, "each GPU would first hold the whole model"


def build_stage(plan, args, model, stage):
    """The chunks of the stage's first rank."""
    gpus, config = plan["layout"]["gpus"], model.transformer
    tp, pp, vpp = args.tensor_model_parallel_size, args.pipeline_model_parallel_size, plan["layout"]["vpp"]
    with as_rank(stage * (tp if args.use_tp_pp_dp_mapping else gpus // pp), gpus):
        try:
            parallel_state.initialize_model_parallel(
                tp,
                pp,
                config.virtual_pipeline_model_parallel_size,
                context_parallel_size=config.context_parallel_size,
                expert_model_parallel_size=config.expert_model_parallel_size,
                expert_tensor_parallel_size=config.expert_tensor_parallel_size,
                num_distributed_optimizer_instances=args.num_distributed_optimizer_instances,
                order="tp-cp-ep-pp-dp" if args.use_tp_pp_dp_mapping else "tp-cp-ep-dp-pp",
                create_gloo_process_groups=False,
            )
            config.perform_initialization = False
            builder, groups = model.get_builder_cls()(model), ProcessGroupCollection.use_mpu_process_groups()
            with torch.device("meta"), OnMetaByNumber():
                return [builder.build_model(groups, vp_stage=n if vpp > 1 else None) for n in range(vpp)]
        finally:
            parallel_state.destroy_model_parallel()


def check_stages(plan, args, stages):
    x, shape = plan["layout"], plan["model"]
    blocks = [sum(len(chunk.decoder.layers) for chunk in chunks) for chunks in stages]
    layers = [count * shape["layers"] / sum(blocks) for count in blocks]
    agree(plan, stage_layers=[*layers[:-1], layers[-1] + x["mtp_layers"]])
    assert bool(x["mtp_layers"]) == hasattr(stages[-1][-1], "mtp"), "MTP is not on the last stage"
    assert not x["expert_overlap"] or hasattr(stages[0][0], "build_schedule_plan"), "it cannot overlap"
    parameters = (1 if stages[0][0].share_embeddings_and_output_weights else 2) * args.padded_vocab_size
    parameters *= args.hidden_size
    for chunk in (chunk for chunks in stages for chunk in chunks):
        for name, weight in chunk.decoder.named_parameters():
            if ".experts." in name:
                parameters += weight.numel() * x["ep"] * args.expert_tensor_parallel_size
            else:
                parameters += weight.numel() * (x["tp"] if getattr(weight, "tensor_model_parallel", 0) else 1)
    agree_on_size(plan, parameters)
