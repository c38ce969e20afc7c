"""The parsers of Megatron's older releases are not on PyPI, so commands are held to what was read in them."""

import argparse
import os

from training_support import agree, agree_on_size

# Of each release's flags, those that a launch may use: numbers, words and switches.
OF_2022 = (
    "num-layers hidden-size ffn-hidden-size num-attention-heads kv-channels max-position-embeddings "
    "seq-length micro-batch-size global-batch-size tensor-model-parallel-size pipeline-model-parallel-size "
    "num-layers-per-virtual-pipeline-stage recompute-num-layers train-iters save-interval eval-interval "
    "eval-iters log-interval",
    "data-path vocab-file merge-file split lr save load attention-dropout hidden-dropout "
    "recompute-granularity recompute-method",
    "fp16 bf16 accumulate-allreduce-grads-in-fp32 sequence-parallel use-distributed-optimizer",
)
NEW_IN_2024 = (
    "num-query-groups context-parallel-size expert-model-parallel-size num-experts moe-router-topk "
    "decoder-first-pipeline-num-layers decoder-last-pipeline-num-layers "
    "expert-tensor-parallel-size moe-ffn-hidden-size",
    "tokenizer-type tokenizer-model position-embedding-type normalization moe-token-dispatcher-type "
    "fp8-format",
    "swiglu squared-relu disable-bias-linear untie-embeddings-and-output-weights group-query-attention "
    "moe-grouped-gemm moe-router-pre-softmax tp-comm-overlap overlap-grad-reduce overlap-param-gather "
    "use-tp-pp-dp-mapping async-save",
)


def parse(argv, has_2024s):
    """What the release lacks reads as its default."""
    parser, newer = (argparse.ArgumentParser(allow_abbrev=False) for _ in range(2))
    for owner, flags in ((parser, OF_2022), (parser if has_2024s else newer, NEW_IN_2024)):
        for names, how in zip(flags, ({"type": int}, {}, {"action": "store_true"}), strict=True):
            for name in names.split():
                owner.add_argument(f"--{name}", **how)
    return parser.parse_args(argv, newer.parse_args([]))


def check(plan, argv):
    has_2024s = plan["release"].endswith("0.10.0")
    assert argv[0].endswith("/pretrain_gpt.py") and os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"
    x, args = plan["layout"], parse(argv[1:], has_2024s)
    tp, pp = args.tensor_model_parallel_size, args.pipeline_model_parallel_size
    cp, ep = args.context_parallel_size or 1, args.expert_model_parallel_size or 1
    chunk = args.num_layers_per_virtual_pipeline_stage
    agree(
        x,
        tp=tp,
        pp=pp,
        cp=cp,
        ep=ep,
        vpp=args.num_layers / pp / chunk if chunk else 1,
        zero=int(args.use_distributed_optimizer),
        placement="tp-cp-pp-dp" if args.use_tp_pp_dp_mapping else "tp-cp-dp-pp",
        sequence_parallel=args.sequence_parallel,
        recompute=args.recompute_granularity or "none",
        micro_batch=args.micro_batch_size,
        global_batch=args.global_batch_size,
        seq_len=args.seq_length,
        precision="fp8" if args.fp8_format else "bf16" if args.bf16 else args.fp16 and "fp16",
        reduce_dtype="fp32" if args.bf16 or args.accumulate_allreduce_grads_in_fp32 else "bf16",
        flash_attention=has_2024s and os.environ.get("NVTE_FUSED_ATTN") != "0",
    )
    agree(plan, steps=args.train_iters, stage_layers=stage_layers(args, pp))
    assert not chunk or (pp > (1 if has_2024s else 2) and args.num_layers % (pp * chunk) == 0)
    assert (
        x["gpus"] % (pp * ep * (args.expert_tensor_parallel_size or 1)) == 0
        and (args.num_query_groups or tp) % tp == 0
    )
    assert args.max_position_embeddings >= args.seq_length and (args.bf16 or not args.moe_grouped_gemm)
    agree_on_size(plan, parameters(args, plan["model"]["vocab_size"]))


def stage_layers(args, pp):
    first, last = args.decoder_first_pipeline_num_layers, args.decoder_last_pipeline_num_layers
    if first is None:
        return [args.num_layers / pp] * pp
    return [first, *[(args.num_layers - first - last) / max(pp - 2, 1)] * (pp - 2), last]


def parameters(args, vocab_size):
    heads = args.num_attention_heads + (args.num_query_groups or args.num_attention_heads)
    mlp = (3 if args.swiglu else 2) * args.ffn_hidden_size * (args.num_experts or 1)
    tables = (2 if args.untie_embeddings_and_output_weights else 1) * vocab_size
    return args.hidden_size * (args.num_layers * (2 * heads * args.kv_channels + mlp) + tables)
