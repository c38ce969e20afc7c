"""Gives each plan of `training_plans.py` to its program's own parser and checks, without a GPU.

Usage: ENGINES/bin/python checks/launch/training_check.py PLANS.json
"""

import contextlib
import importlib
import io
import json
import logging
import multiprocessing
import os
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CHECKERS = {
    "Megatron-LM core_v0.21.0": ("training_megatron", "by its own code"),
    "Megatron-LM core_v0.10.0": ("training_old_megatron", "only by reading"),
    "Megatron-LM 0bb597b42c": ("training_old_megatron", "only by reading"),
    "torchtitan 0.4.0": ("training_torchtitan", "by its own code"),
    "TRL 1.20.0": ("training_trl", "by its own code"),
    "nanotron 67c5ebb6a9": ("training_nanotron", "only by reading"),
}
QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "WANDB_MODE": "disabled",
    "DS_ACCELERATOR": "cpu",
}


def failures(module, plans):
    """Runs in a process of its own, since one program's stand-ins would mislead another."""
    from training_support import program_arguments

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    check, found = importlib.import_module(module).check, []
    for plan in plans:
        printed, before = io.StringIO(), dict(os.environ)
        try:
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
                contextlib.redirect_stdout(printed),
                contextlib.redirect_stderr(printed),
            ):
                os.environ.update(plan["variables"] | plan["processes"][0]["environment"])
                check(plan, program_arguments(plan))
        except SystemExit:
            found.append(f"{plan['name']}\n{printed.getvalue().splitlines()[-1]}")
        except Exception:
            found.append(f"{plan['name']}\n{traceback.format_exc(limit=-4, chain=False)}")
        os.environ.clear()
        os.environ.update(before)
    return found


def main(path):
    os.environ.update(QUIET)
    plans, failed = json.loads(Path(path).read_text()), 0
    for release in dict.fromkeys(plan["release"] for plan in plans):
        module, how = CHECKERS[release]
        own = [plan for plan in plans if plan["release"] == release]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            found = worker.submit(failures, module, own).result()
        for failure in found:
            print("FAILED", failure)
        print(f"{release}: {len(own) - len(found)} of {len(own)} plans pass, {how}", flush=True)
        failed += len(found)
    return 1 if failed or not plans else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
