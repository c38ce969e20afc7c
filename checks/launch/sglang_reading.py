"""What SGLang makes of a command: its parser, its configuration checks, and the model on the meta device."""

import importlib
import inspect
import os
import sys

import stand_ins
import torch

sys.modules.pop("pynvml", None)  # PyTorch imports it, where it is installed
stand_ins.empty_modules(
    "sgl_kernel", "sgl_fa3", "sgl_flash_mla", "timm", "torchaudio", "torch_memory_saver", "datasets", "pynvml"
)


def prepare(capability):
    stand_ins.pretend_gpu(capability)
    torch.cuda.is_available = lambda: True
    os.environ["SGLANG_FORCE_CONFIDENTIAL_COMPUTE"] = "0"  # or it asks NVML
    # Imported once here, so that no plan's fork has to.
    for name in ("server_args", "model_loader.loader", "arg_groups.pipeline", "arg_groups.model_overrides"):
        importlib.import_module(f"sglang.srt.{name}")
    from sglang.srt.models.registry import ModelRegistry

    assert len(ModelRegistry.get_supported_archs()) > 100


def read_back(argv, files):
    from sglang.srt.environ import envs
    from sglang.srt.server_args import prepare_server_args

    args = prepare_server_args([word for word in argv[3:] if word != "--trust-remote-code"])
    args.resolve_once()
    args.check_server_args()
    found = args.resolved_dict()
    config, model = _build_model(args, found)
    if found["pp_size"] > 1:
        assert "pp_proxy_tensors" in inspect.signature(model.forward).parameters, "it has no stages"
    if found["enable_eplb"]:
        assert hasattr(model, "get_model_config_for_expert_location"), "it has no load balancer"
    ranks, drafted = found["attn_dp_size"], found["speculative_num_draft_tokens"] or 1
    dispatcher = "deepep" if found["deepep_mode"] == "normal" else "deepep_low_latency"
    dispatcher = dispatcher if found["moe_a2a_backend"] == "deepep" else "all_to_all"
    if dispatcher == "deepep_low_latency":
        room = envs.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK.get()
        assert found["max_running_requests"] // ranks * drafted <= room, "DeepEP's buffer is too small"
    return {
        "role": found["disaggregation_mode"].replace("null", "both"),
        "replicas": 0 if found["node_rank"] else found["dp_size"],
        **{name: found[f"{name}_size"] for name in ("tp", "pp", "ep")},
        "attention_dp": ranks > 1,
        "bits": "fewer" if config.quantization else 8 * config.dtype.itemsize,
        "fp8_kv": found["kv_cache_dtype"].startswith("fp8"),
        "step_tokens": found["chunked_prefill_size"],
        "sequences": found["max_running_requests"],
        "context": config.context_len,
        "draft_tokens": drafted - 1,
        "dispatcher": dispatcher,
        "overlaps": found["enable_two_batch_overlap"],
        "memory_share": found["mem_fraction_static"],
    }


def read_benchmark(argv):
    sys.argv = argv[2:]
    importlib.import_module(argv[2]).parse_cli_args()


def _build_model(args, found):
    from sglang.srt import runtime_context
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.distributed import parallel_state
    from sglang.srt.layers.dp_attention import initialize_dp_attention
    from sglang.srt.layers.moe import initialize_moe_config
    from sglang.srt.model_loader import loader
    from sglang.srt.model_loader.utils import set_default_torch_dtype

    runtime_context.publish(args, role="scheduler", ranks=runtime_context.SpawnRanks(world_rank=0, gpu_id=0))
    stand_ins.pretend_world(parallel_state, found["tp_size"] * found["pp_size"])
    runtime_context.get_parallel().override_permanently(world_group=parallel_state._WORLD)
    config, loading = ModelConfig.from_server_args(args), LoadConfig()
    with torch.device("meta"), stand_ins.OnMeta():
        parallel_state.initialize_model_parallel()
        initialize_dp_attention(server_args=args)
        initialize_moe_config()
        shared = loader.resolve_model_shared_experts(config, loading)
        with (
            set_default_torch_dtype(config.dtype),
            runtime_context.get_model().override(shared_experts=shared),
        ):
            return config, loader._initialize_model(
                config, loading, loader._get_quantization_config(config, loading)
            )
