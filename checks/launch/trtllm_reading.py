"""What TensorRT-LLM would make of a command. It does not import without a GPU, so this parser is our own,
with the flags that tensorrt_llm/commands/serve.py declares."""

import argparse
import os

import yaml

_NUMBERS = ("tp_size", "pp_size", "ep_size", "max_seq_len", "max_batch_size", "max_num_tokens", "port")
_SETTINGS = {"speculative_config", "pp_partition", "cache_transceiver_config", "disable_overlap_scheduler"}
_DISPATCHERS = {"DEEPEP": "deepep", "DEEPEPLOWLATENCY": "deepep_low_latency"}


def prepare(capability):
    pass


def read_back(argv, files):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("model")
    for name in _NUMBERS:
        parser.add_argument(f"--{name}", type=int, default=1)
    for name in ("enable_attention_dp", "enable_chunked_prefill", "trust_remote_code"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--kv_cache_dtype", choices=("auto", "fp8", "nvfp4"))
    parser.add_argument("--free_gpu_memory_fraction", type=float)
    parser.add_argument("--config")
    parser.add_argument("--host")
    start = argv.index("trtllm-serve")
    args = parser.parse_args(argv[start + 1 :])
    environment = {**os.environ, **dict(word.split("=", 1) for word in argv[:start] if "=" in word)}
    settings = yaml.safe_load(files[args.config]) if args.config else {}
    assert set(settings) <= _SETTINGS, settings
    if start:
        assert int(argv[argv.index("-np") + 1]) == args.tp_size * args.pp_size
    role = "prefill" if "disable_overlap_scheduler" in settings else "decode"
    return {
        "role": role if "cache_transceiver_config" in settings else "both",
        "replicas": 1,
        "tp": args.tp_size,
        "pp": args.pp_size,
        "ep": args.ep_size,
        "attention_dp": args.enable_attention_dp,
        "fp8_kv": args.kv_cache_dtype == "fp8",
        "step_tokens": args.max_num_tokens,
        "sequences": args.max_batch_size * args.pp_size * (args.tp_size if args.enable_attention_dp else 1),
        "context": args.max_seq_len,
        "draft_tokens": settings.get("speculative_config", {}).get("max_draft_len", 0),
        "dispatcher": _DISPATCHERS.get(environment.get("TRTLLM_FORCE_COMM_METHOD"), "all_to_all"),
        "memory_share": args.free_gpu_memory_fraction,
    }
