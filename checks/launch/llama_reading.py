"""What llama.cpp makes of a command. It checks each flag as it reads it, and stops at `--version`."""

import subprocess


def prepare(capability):
    pass


def read_back(argv, files):
    _parse(argv, "--version")

    def value(flag, default):
        return type(default)(argv[argv.index(flag) + 1]) if flag in argv else default

    slots = value("--parallel", 1)
    return {
        "role": "both",
        "replicas": 1,
        "pp": len(value("--tensor-split", "1").split(",")),
        "cpu_experts": value("--n-cpu-moe", 0),
        "fp8_kv": value("--cache-type-k", "f16") == "q8_0",
        "step_tokens": min(value("--ubatch-size", 512), value("--batch-size", 2048)),
        "sequences": slots,
        "context": value("--ctx-size", 0) // slots,
        "draft_tokens": value("--spec-draft-n-max", 0),
    }


def read_benchmark(argv):
    _parse(argv, "--help")


def _parse(argv, last):
    run = subprocess.run([*argv, last], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-300:]
