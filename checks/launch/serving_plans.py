"""Writes a seeded set of serving plans: the programs that each starts, and what was predicted of them.

    python checks/launch/serving_plans.py CONFIGS OUT.json

CONFIGS is a folder of published config.json files, each named after its model. Each plan's launch files go to
`serving/`, beside OUT.json.
"""

import json
import random
import shutil
import subprocess
import sys
import zlib
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from launching import started

import gpufabric
from gpufabric.advice.launch.target import Target
from gpufabric.api.models import load_served_model
from gpufabric.options import checked
from gpufabric.workloads.inference.options import InferenceOptions
from gpufabric.workloads.inference.resolve import resolve
from gpufabric.workloads.inference.service import deploy

SEED = 23
PLANS = {"vllm": 90, "sglang": 70, "trtllm": 25, "llama.cpp": 20}
SMALL = """
llama-3.1-8b llama-3.2-3b qwen2.5-7b qwen3-8b qwen3-4b-awq qwen3-32b-fp8 gemma-2-9b gemma-3-27b
gemma-4-26b-a4b gpt-oss-20b qwen3-30b-a3b qwen3.5-35b-a3b qwen3.6-27b deepseek-v2-lite
nemotron-3-nano-30b-a3b mixtral-8x7b
""".split()  # noqa: SIM905
LARGE = """
llama-3.1-70b llama-3.1-405b qwen2.5-72b nemotron-h-56b llama-4-scout llama-4-maverick mixtral-8x22b
gpt-oss-120b qwen3-235b-a22b qwen3-235b-a22b-fp8 qwen3.5-122b-a10b glm-4.6 glm-5.2-fp8 glm-5.2-nvfp4
minimax-m2.5 deepseek-v3 deepseek-v3 deepseek-v3.2 deepseek-v4-flash kimi-k2 kimi-k2.5
""".split()  # noqa: SIM905
DESKTOPS = ["rtx-4090", "2x-rtx-3090", "2x-rtx-5090", "8x-rtx-4090", "g4dn.12xlarge", "g6e.48xlarge"]
SERVERS = ["dgx-a100", "dgx-h100", "dgx-h100", "dgx-h200", "dgx-b200", "mi300x", "gb200-nvl72"]
FEATURES = [
    {"tpot_s": 0.05},
    {"objective": "latency"},
    {"separate_prefill": True},
    {"separate_prefill": True, "attention_dp": True},
    {"attention_dp": True},
    {"attention_dp": True, "dispatcher": "deepep"},
    {"attention_dp": True, "dispatcher": "deepep_low_latency"},
    {"attention_dp": True, "expert_overlap": True},
    {"pp": 2},
    {"tp": 8},
    {"kv_dtype": "fp8"},
    {"weights": "fp8"},
    {"speculation": "mtp"},
    {"speculation": "ngram"},
    {"speculation": "draft"},
    {"cached_share": 0.5},
    {"memory_share": 0.8},
    {"max_sequences": 48},
    {"max_batch_tokens": 3000},
    {"input_len": 16000},
    {"rate": 40},
]
WIDE_SGLANG = {"engine": "sglang", "tp": 16, "ep": 16, "attention_dp": True, "separate_prefill": False}
NAMED = [
    ("deepseek-v3", "dgx-h100", 4, {}),
    ("deepseek-v3", "dgx-h100", 4, {"engine": "sglang"}),
    ("deepseek-v3", "dgx-h100", 8, {"tpot_s": 0.05}),
    ("deepseek-v3", "dgx-h100", 8, {"tpot_s": 0.05, "engine": "sglang"}),
    ("deepseek-v3", "dgx-a100", 4, {"attention_dp": True}),
    ("qwen3-235b-a22b", "mi300x", 1, {"engine": "sglang"}),
    ("qwen3.5-35b-a3b", "dgx-h100", 1, {"tpot_s": 0.03}),
    ("llama-3.1-405b", "dgx-h100", 4, {"separate_prefill": True}),
    ("llama-3.1-70b", "dgx-h100", 2, {"separate_prefill": True, "engine": "sglang"}),
    ("llama-3.1-70b", "gb200-nvl72", None, {"rate": 1500, "separate_prefill": True}),
    ("gemma-4-26b-a4b", "8x-rtx-4090", 1, {}),
    ("gpt-oss-120b", "rtx-4090", 1, {}),
    ("gpt-oss-120b", "dgx-h100", 2, {"tp": 16, "attention_dp": True}),
    ("kimi-k2", "dgx-b200", 1, {}),
    ("gpt-oss-120b", "dgx-b200", 2, WIDE_SGLANG),
    ("glm-5.2-nvfp4", "dgx-b200", 2, WIDE_SGLANG),
    ("glm-5.2-nvfp4", "gb200-nvl72", None, WIDE_SGLANG),
    ("nemotron-3-nano-30b-a3b", "dgx-b200", 2, WIDE_SGLANG),
    ("nemotron-3-nano-30b-a3b", "dgx-h100", 2, WIDE_SGLANG),
    ("llama-3.1-8b", "dgx-1", 1, {}),
]
"""Default answers that are easy to get wrong."""
DRAFTS = {"llama-3.1": "llama-3.2-3b", "qwen3-": "qwen3-0.6b"}
CAPABILITIES = {"turing": 75, "ampere": 80, "ada": 89, "blackwell": 100, "blackwell-rtx": 120}
"""Hopper stands in for AMD's GPUs too."""


def drawn(draw, engine):
    large = engine != "llama.cpp" and draw.random() < 0.6
    model = draw.choice(LARGE if large else SMALL)
    system = draw.choice(SERVERS if large or (engine != "llama.cpp" and draw.random() < 0.5) else DESKTOPS)
    nodes = draw.choice([1, 2, 4]) if large and system != "gb200-nvl72" else None
    options = {"engine": engine}
    for feature in draw.sample(FEATURES, draw.choice([0, 1, 1, 2])):
        options |= feature
    if engine == "llama.cpp":
        options["weights"] = draw.choice(["q4_k_m", "q8_0"])
    return model, system, nodes, options


class Checkpoints:
    """Each is a folder with only its config."""

    def __init__(self, configs, folder):
        self.configs, self.folder = configs, folder

    def __getitem__(self, name):
        folder = self.folder / name
        if (self.configs / name).is_dir():
            shutil.copytree(self.configs / name, folder, dirs_exist_ok=True)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.configs / f"{name}.json", folder / "config.json")
        return str(folder)


def case_of(checkpoints, name, system, nodes, options):
    """None where there is no such plan, or it has no launch."""
    title = f"{name} on {nodes or 'one'} {system} with {options}"
    if options.get("speculation") == "draft":
        draft = next((draft for family, draft in DRAFTS.items() if name.startswith(family)), None)
        options = options | {"speculation": checkpoints[draft] if draft else "ngram"}
    model = gpufabric.load_model(checkpoints[name])
    planner = gpufabric.plan_fleet if "rate" in options else gpufabric.plan_inference
    if "rate" in options and "objective" in options:
        return None
    try:
        plan = planner(gpufabric.load_system(system, **{"nodes": nodes} if nodes else {}), model, **options)
    except gpufabric.InputError:
        return None
    # The runners-up have splits that seldom win.
    best = random.Random(title).choice([*plan.candidates[:1] * 3, *plan.candidates[:4]] or [None])
    if not (best and best.launch) or ("MODEL:?" in best.launch and best.layout.engine in ("vllm", "sglang")):
        return None
    target, gpu = Target.of(best), best.system.gpu_models(1)[0]
    subprocess.run(["shellcheck", "--shell=bash", "-"], input=best.benchmark, text=True, check=True)
    gpufabric.save_launch(best, checkpoints.folder.with_name("serving") / str(zlib.crc32(title.encode())))
    variables = dict.fromkeys(("MODEL", "DRAFT"), "given")
    return {
        "title": title,
        "engine": best.layout.engine,
        "capability": CAPABILITIES.get(gpu.architecture, 90),
        "gpu": {"name": gpu.title, "memory_bytes": gpu.memory_bytes, "count": best.system.gpus_per_node},
        "processes": [asdict(each) for each in started(best.launch, target.nodes, **variables)],
        "benchmarks": [each.argv for each in started(best.benchmark, **variables)],
        "pools": predicted(best, model, options),
    }


def predicted(candidate, model, options):
    """For each kind of server: what must read back exactly, and the limits that it must reach."""
    layout, estimate = candidate.layout, candidate.estimate
    held = checked(InferenceOptions, layout.options())
    service = deploy(resolve(candidate.system, load_served_model(model, options.get("speculation")), held))
    pools = {"decode" if layout.prefill_gpus else "both": (service.decode, layout.replicas)}
    if layout.prefill_gpus:
        pools["prefill"] = service.prefill, layout.prefill_replicas
    running = 1 if layout.prefill_gpus else getattr(estimate, "running_requests", 1) / layout.replicas
    return {
        role: {
            "replicas": replicas,
            "exact": _settings(replica),
            "least": {"context": layout.request_tokens, "sequences": min(running, replica.limits.sequences)},
            "most": {"sequences": replica.limits.sequences},
            "near": {"memory_share": _share(replica)} if replica.engine.share_of else {},
        }
        for role, (replica, replicas) in pools.items()
    }


def _settings(replica):
    layout = replica.layout
    page = 256 if layout.engine == "sglang" else 1
    return {
        **{name: getattr(layout, name) for name in ("tp", "pp", "ep", "attention_dp", "cpu_experts")},
        "bits": 16 if layout.weights in ("bf16", "fp16") else "fewer",
        "fp8_kv": layout.kv_dtype == "fp8",
        "step_tokens": layout.max_batch_tokens + -layout.max_batch_tokens % page,
        "draft_tokens": layout.draft_tokens or 0,
        "dispatcher": replica.dispatcher,
        "overlaps": replica.overlaps,
    }


def _share(replica):
    """What the memory that was billed comes to, in the engine's own meaning."""
    budget, memory = replica.budget, replica.pipeline.memory_bytes
    if replica.engine.share_of == "free":
        return (
            None
            if budget.squeezed
            else budget.kv_bytes[0] / (memory - budget.weights_bytes - budget.runtime_bytes)[0]
        )
    reserve = budget.runtime_bytes if replica.engine.share_of == "all" else 0
    return float(((budget.weights_bytes + budget.kv_bytes + reserve) / memory).min())


def main(configs, out):
    checkpoints, draw = Checkpoints(configs, out.parent.resolve() / "checkpoints"), random.Random(SEED)
    cases = [case_of(checkpoints, *each) for each in NAMED]
    assert all(cases), [each for each, case in zip(NAMED, cases, strict=True) if not case]
    for engine, count in PLANS.items():
        found = {}
        while len(found) < count:
            if case := case_of(checkpoints, *drawn(draw, engine)):
                found[case["title"]] = case
        cases += found.values()
    out.write_text(json.dumps(cases))
    print(f"{len(cases)} serving plans")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
