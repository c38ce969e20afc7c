"""What vLLM makes of a command: its parser, its configuration checks, and the model on the meta device."""

from unittest.mock import MagicMock

import stand_ins
import torch

stand_ins.empty_modules(
    "vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch", "vllm._flashmla_C", "vllm._flashkda_C",
    "vllm._flashmla_extension_C", "vllm._deepselect_C", "vllm.vllm_flash_attn._vllm_fa2_C",
    "vllm.vllm_flash_attn._vllm_fa3_C", "vllm.third_party.deep_gemm", "model_hosting_container_standards",
)  # fmt: skip


_DISPATCHERS = {"deepep_high_throughput": "deepep", "deepep_low_latency": "deepep_low_latency"}
_ROLES = {"kv_producer": "prefill", "kv_consumer": "decode"}


def prepare(capability):
    stand_ins.pretend_gpu(capability)
    import vllm.platforms

    vllm.platforms.resolve_current_platform_cls_qualname = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"
    vllm.platforms._current_platform = None
    type(vllm.platforms.current_platform).device_count = staticmethod(torch.cuda.device_count)
    torch.ops._C = kernels = MagicMock()
    torch.ops._moe_C = MagicMock()
    torch.library.register_fake = lambda *args, **keywords: lambda function: function
    kernels.cutlass_scaled_mm_supports_fp8.return_value = capability >= 89
    kernels.cutlass_scaled_mm_supports_block_fp8.return_value = capability >= 90
    kernels.cutlass_scaled_mm_supports_fp4.return_value = capability >= 100
    kernels.cutlass_group_gemm_supported.return_value = 90 <= capability < 120

    import vllm.entrypoints.cli.serve
    import vllm.model_executor.model_loader.utils
    import vllm.model_executor.models.deepseek_v2
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda work: work()


def read_back(argv, files):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    assert argv[:2] == ["vllm", "serve"], argv
    args = make_arg_parser(FlexibleArgumentParser()).parse_args(argv[2:])
    args.model, args.subparser = args.model_tag, "serve"
    validate_parsed_serve_args(args)
    # The checkpoints here are configs alone, with neither a tokenizer nor code.
    args.skip_tokenizer_init, args.trust_remote_code = True, False
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config(
        UsageContext.OPENAI_API_SERVER, headless=args.headless
    )
    _build_model(config)
    parallel, steps, handover = config.parallel_config, config.scheduler_config, config.kv_transfer_config
    if handover and config.model_config.is_hybrid:
        assert is_conv_state_dim_first(), "NIXL moves recurrent states only in the DS layout"
    by_ranks = config.model_config.is_moe and parallel.data_parallel_size > 1
    tp = parallel.tensor_parallel_size * (parallel.data_parallel_size if by_ranks else 1)
    return {
        "role": _ROLES[handover.kv_role] if handover else "both",
        "replicas": 0 if args.headless else 1 if by_ranks else args.data_parallel_size,
        "tp": tp,
        "pp": parallel.pipeline_parallel_size,
        "ep": tp if parallel.enable_expert_parallel else 1,
        "attention_dp": by_ranks,
        "bits": "fewer" if config.quant_config else 8 * config.model_config.dtype.itemsize,
        "fp8_kv": config.cache_config.cache_dtype.startswith("fp8"),
        "step_tokens": steps.max_num_batched_tokens,
        "sequences": steps.max_num_seqs * (tp if by_ranks else 1),
        "context": config.model_config.max_model_len,
        "draft_tokens": config.num_speculative_tokens,
        "dispatcher": _DISPATCHERS.get(parallel.all2all_backend, "all_to_all"),
        "overlaps": parallel.enable_dbo,
        "memory_share": config.cache_config.resolved_gpu_memory_utilization,
    }


def read_benchmark(argv):
    from vllm.benchmarks.serve import add_cli_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    add_cli_args(parser := FlexibleArgumentParser())
    parser.parse_args(argv[3:])


def _build_model(config):
    from vllm.config import set_current_vllm_config
    from vllm.distributed import parallel_state
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.worker.workspace import init_workspace_manager

    parallel = config.parallel_config
    stand_ins.pretend_world(parallel_state, parallel.world_size_across_dp)
    parallel_state._NODE_COUNT = parallel.nnodes
    init_workspace_manager(torch.device("meta"))
    config.device_config.device = torch.device("meta")
    with set_current_vllm_config(config):
        parallel_state.initialize_model_parallel(
            parallel.tensor_parallel_size, parallel.pipeline_parallel_size
        )
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"), stand_ins.OnMeta():
            return initialize_model(config)
