"""Writes a seeded set of training plans for `training_check.py`: what was predicted, and what Bash starts.

Usage: python checks/launch/training_plans.py OUT.json
"""

import json
import math
import random
import sys
import zlib
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import gpufabric
from gpufabric.advice.launch.target import Target
from gpufabric.catalog.store import read_table

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from launching import started

SEED = 2026
DRAWN_PER_STACK = 14
MOST_GPUS = 512
AWKWARD = "my 'data' $(id) \"x\" & y"
VARIABLES = {
    "CAPACITY_FACTOR": "1.5",
    "LEARNING_RATE": "3e-4",
    "STEPS": "20",
    "TRUST_REMOTE_CODE": "true",
    "DATA_PATH": "corpus",
}

H100, B200, A100, RACK = "dgx-h100", "dgx-b200", "dgx-a100", "gb200-nvl72"
LLAMA, QWEN_MOE = "llama-3.1-8b", "qwen3-30b-a3b"
# Each sets a flag, or meets a limit, that the drawn plans may miss.
CHOSEN = [
    ("deepseek-v3", H100, 128, {}),
    ("deepseek-v3", RACK, 64, {"precision": "mxfp8", "cuda_graphs": "full"}),
    ("llama-3.1-70b", H100, 16, {"zero": 3}),
    ("llama-3.1-70b", H100, 16, {"zero": 3, "shard_gpus": 64, "reduce_dtype": "fp32"}),
    ("llama-3.1-405b", H100, 32, {"tp": 8, "pp": 8, "vpp": 4, "precision": "fp8"}),
    (LLAMA, H100, 2, {"zero": 2, "tokens": "1T", "optimizer_dtype": "bf16"}),
    (LLAMA, H100, 2, {"gpus": 12, "global_batch": 96}),
    (LLAMA, H100, 2, {"pp": 2, "placement": "tp-cp-pp-dp", "precision": "fp16", "reduce_dtype": "fp32"}),
    (LLAMA, H100, 2, {"tp": 16, "flash_attention": False, "recompute": "selective"}),
    (QWEN_MOE, H100, 2, {"recompute": "moe", "precision": "fp8"}),
    (QWEN_MOE, "g6e.48xlarge", 4, {"recompute": "selective", "precision": "fp8"}),
    ("qwen3.5-35b-a3b", H100, 4, {"tp": 4, "cp": 2}),
    ("nemotron-h-56b", H100, 8, {"pp": 4, "vpp": 2}),
    ("nemotron-3-super-120b-a12b", H100, 8, {"pp": 2, "cp": 2}),
    ("deepseek-v4-flash", B200, 32, {"pp": 4, "recompute": "selective"}),
    ("gpt3-175b", A100, 32, {"stack": "megatron-2021", "pp": 8, "vpp": 2}),
    ("llama-3.1-405b", H100, 32, {"stack": "megatron-2024", "tp": 8, "pp": 16}),
    (LLAMA, H100, 1, {"stack": "megatron-2024", "flash_attention": False}),
    (QWEN_MOE, H100, 2, {"stack": "fsdp", "pp": 2, "cp": 2, "dispatcher": "deepep"}),
    (QWEN_MOE, B200, 2, {"stack": "fsdp", "precision": "mxfp8"}),
    (LLAMA, B200, 4, {"stack": "fsdp", "precision": "mxfp8", "shard_gpus": 8, "reduce_dtype": "bf16"}),
    (LLAMA, H100, 2, {"stack": "fsdp", "zero": 2, "optimizer_dtype": "bf16", "chunked_loss": True}),
    ("llama-3.1-405b", H100, 32, {"stack": "fsdp", "tp": 8, "pp": 8, "vpp": 4}),
    ("deepseek-v3", H100, 64, {"stack": "fsdp", "cp": 2}),
    ("gpt-oss-20b", H100, 2, {"stack": "fsdp", "cp": 2, "pp": 2}),
    *((LLAMA, A100, 2, {"stack": "deepspeed", "zero": zero}) for zero in (1, 2, 3)),
    (LLAMA, "dgx-2", 2, {"stack": "deepspeed", "reduce_dtype": "fp32"}),
    *((LLAMA, "2x-rtx-4090", 1, {"lora_rank": 16, "weights": each}) for each in ("int4", "int8", "fp4")),
    ("llama-3.1-70b", "2x-rtx-4090", 2, {"lora_rank": 8, "weights": "int4", "zero": 3}),
    ("qwen3-0.6b", "rtx-4090", 1, {"lora_rank": 8, "flash_attention": False}),
    ("gpt-oss-20b", H100, 1, {"lora_rank": 16}),
    ("deepseek-v3", B200, 4, {"lora_rank": 16}),
    ("nemotron-3-nano-30b-a3b", H100, 1, {"lora_rank": 16}),
    ("qwen3.5-35b-a3b", H100, 1, {"lora_rank": 16}),
    (LLAMA, H100, 2, {"stack": "nanotron", "zero": 1, "tp": 2, "pp": 2, "sequence_parallel": False}),
]
SYSTEMS = [H100, H100, "dgx-h200", B200, A100, RACK, "mi300x", "dgx-2", "pcie-server"]
DENSE = ["llama-2-70b", LLAMA, "llama-3.1-70b", "qwen2.5-7b"]
MODELS = {
    "megatron-2026": list(read_table("models")),
    "megatron-2024": [*DENSE, "qwen3-32b", "mixtral-8x7b", QWEN_MOE, "gpt3-175b"],
    "megatron-2021": ["gpt3-175b"],
    "fsdp": [LLAMA, "llama-3.1-70b", "qwen3-0.6b", "qwen3-32b", QWEN_MOE, "qwen3-235b-a22b", "gpt-oss-120b"],
    "deepspeed": [*DENSE, "qwen3-0.6b", "mixtral-8x7b", "gpt-oss-20b", "gemma-3-27b"],
    "nanotron": DENSE,
}
OPTIONS = [
    {"seq_len": 2048},
    {"seq_len": 16384},
    {"precision": "fp8"},
    {"precision": "fp16"},
    {"tokens": "100B"},
    {"recompute": "full"},
    {"recompute": "selective"},
    {"tp": 2},
    {"pp": 2},
    {"cp": 2},
    {"global_batch": 256},
    {"lora_rank": 32},
]


def nodes_for(model, system):
    """A power of two with room for twice the weights, gradients and optimizer."""
    node = gpufabric.load_system(system, nodes=1)
    held = sum(gpu.memory_bytes for gpu in node.gpu_models(1)) * node.gpu_count
    nodes = 2 ** max(math.ceil(math.log2(32 * gpufabric.load_model(model).parameters / held)), 0)
    return min(nodes, MOST_GPUS // node.gpu_count)


def candidates(model, system, nodes, options):
    try:
        return gpufabric.plan_training(
            gpufabric.load_system(system, nodes=nodes), model, **options
        ).candidates
    except gpufabric.InputError:
        return ()


def described(job, candidate, folder):
    name, _, _, options = job
    model, x, estimate = gpufabric.load_model(name), candidate.layout, candidate.estimate
    target = Target.of(candidate)
    nodes, asked = target.nodes, target.variables
    variables = {variable: VARIABLES.get(variable, AWKWARD) for variable in asked}
    processes = started(candidate.launch, nodes, only=sorted({0, nodes - 1}), **variables)
    run = estimate.run
    gpufabric.save_launch(candidate, folder / str(zlib.crc32(candidate.launch.encode())))
    return {
        "name": f"{name} on {nodes} × {candidate.system.name}, {x}, {options}",
        "release": candidate.launch.splitlines()[0].removeprefix("# Written for ").removesuffix("."),
        "layout": x.options(),
        "stage_layers": [stage.layers for stage in estimate.stages],
        "steps": math.ceil(estimate.tokens / (x.global_batch * x.seq_len))
        if run
        else int(VARIABLES["STEPS"]),
        "steps_a_checkpoint": run and max(round(run.checkpoint_interval_s / estimate.step_s), 1),
        "nodes": nodes,
        "architecture": candidate.system.gpu_models(1)[0].architecture,
        "model": {
            "config": read_table("models")[name]["shape"],
            "parameters": model.parameters,
            "layers": len(model.layers),
            "hidden_size": model.hidden_size,
            "vocab_size": model.vocab_size,
            "tied": model.tied_embeddings,
            "experts": model.expert_count,
        },
        "variables": variables,
        "processes": [asdict(process) for process in processes],
    }


def plans(folder):
    for job in CHOSEN:
        found = candidates(*job)
        assert found and found[0].launch, (job, found and found[0].estimate.warnings)
        yield described(job, found[0], folder)
    rng = random.Random(SEED)
    for name in MODELS["megatron-2026"]:
        job = name, H100, nodes_for(name, H100), {}
        yield from (described(job, each, folder) for each in candidates(*job)[:1] if each.launch)
    for stack, models in MODELS.items():
        wanted = DRAWN_PER_STACK
        while wanted:
            name, system = rng.choice(models), rng.choice(SYSTEMS)
            options = {"stack": stack} | rng.choice(OPTIONS) | rng.choice([{}, *OPTIONS])
            job = name, system, nodes_for(name, system), options
            if launched := [each for each in candidates(*job) if each.launch]:
                wanted -= 1
                yield described(job, rng.choice(launched), folder)


if __name__ == "__main__":
    (out,) = sys.argv[1:]
    written = list(plans(Path(out).with_name("training")))
    Path(out).write_text(json.dumps(written, indent=1))
    print(f"{len(written)} training plans:", dict(Counter(plan["release"] for plan in written)))
