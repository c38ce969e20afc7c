"""Gives the commands of serving_plans.py to the engines, and compares what they read with what was predicted.

    ENGINES/bin/python checks/launch/serving_check.py PLANS.json [WORDS]

With WORDS, only the plans whose titles hold them are checked.
"""

import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from pathlib import Path

READERS = {"vllm": "vllm", "sglang": "sglang", "trtllm": "trtllm", "llama.cpp": "llama"}
METHODS = {"trtllm": "only by reading", "llama.cpp": "by its own parser"}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    # Without these, the engines find their own address by opening a socket to a public one.
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
}
_SERVERS = ("vllm", "llama-server", "trtllm-serve", "mpirun", "sglang.launch_server")
_SHARE_TOLERANCE = 0.002


def apart(work, *arguments):
    """The result of `work` in a fork, since the engines keep what they read in globals. Its output is dropped
    unless it fails."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
            try:
                sender.send((True, work(*arguments)))
            except BaseException as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                sender.send((False, f"{error!r:.600} at {place.filename}:{place.lineno}"))
            os._exit(0)
        sender.close()
        succeeded, result = receiver.recv()
        os.waitpid(child, 0)
        log.seek(0)
        assert succeeded, f"{result}\n{log.read()[-300:] if 'SystemExit' in result else ''}"
        return result


def read_server(reader, process):
    os.environ.update({**process["environment"], **OFFLINE})
    return reader.read_back(process["argv"], process["files"])


def read_router(argv, files):
    """The count of servers that it is given."""
    if argv[0] == "trtllm-serve":
        import yaml

        settings = yaml.safe_load(files[argv[3]])
        return sum(len(settings[pool]["urls"]) for pool in ("context_servers", "generation_servers"))
    module, flags = ("vllm_router", argv[1:]) if argv[0] == "vllm-router" else ("sglang_router", argv[3:])
    args = importlib.import_module(f"{module}.launch_router").parse_router_args(flags)
    args._validate_router_args()
    assert args.policy == "round_robin"
    return len(args.worker_urls) + len(args.prefill_urls) + len(args.decode_urls)


def is_server(process):
    argv = process["argv"]
    return (argv[2] if argv[0] == "python" else argv[0]) in _SERVERS and argv[1] != "disaggregated"


def kind_of(process):
    """Servers that differ only in their addresses and ranks are read once."""
    argv = process["argv"]
    placed = ("--host", "--port", "--master-addr", "--data-parallel-address", "--dist-init-addr", "--config")
    placed += ("--disaggregation-bootstrap-port", "--data-parallel-start-rank")
    words = (word for before, word in zip(["", *argv], argv, strict=False) if before not in placed)
    ranks = zip(["", *(words := list(words))], words, strict=False)
    return tuple(min(word, "1") if before == "--node-rank" else word for before, word in ranks), *process[
        "files"
    ].values()


def check_plan(reader, plan):
    readings, replicas, heads = {}, Counter(), 0
    for process in filter(is_server, plan["processes"]):
        if (kind := kind_of(process)) not in readings:
            readings[kind] = apart(read_server, reader, process)
            compare(readings[kind], plan["pools"][readings[kind]["role"]])
        replicas[readings[kind]["role"]] += readings[kind]["replicas"]
        heads += bool(readings[kind]["replicas"])
    assert replicas == {role: pool["replicas"] for role, pool in plan["pools"].items()}, replicas
    routers = [each for each in plan["processes"] if not is_server(each) and each["argv"][0] != "sleep"]
    routed = sum(apart(read_router, each["argv"], each["files"]) for each in routers)
    # Every server and every router but the first is behind one router.
    assert routed == heads + len(routers) - 1, f"{routed} of {heads} servers are routed"
    if hasattr(reader, "read_benchmark"):
        apart(reader.read_benchmark, plan["benchmarks"][0])


def compare(read, pool):
    wrong = {name: value for name, value in pool["exact"].items() if read.get(name, value) != value}
    wrong |= {name: f"at least {least}" for name, least in pool["least"].items() if read[name] < least}
    wrong |= {name: f"at most {most}" for name, most in pool["most"].items() if read[name] > most}
    near = pool["near"].items()
    wrong |= {name: value for name, value in near if value and abs(read[name] - value) > _SHARE_TOLERANCE}
    assert not wrong, "; ".join(f"{name} is {read[name]}, not {value}" for name, value in wrong.items())


def failures_of(engine, capability, plans):
    reader = importlib.import_module(f"{READERS[engine]}_reading")
    reader.prepare(capability)
    failures = []
    for plan in plans:
        if hasattr(reader, "stand_ins"):
            reader.stand_ins.GPU.update(plan["gpu"])
        try:
            check_plan(reader, plan)
        except AssertionError as error:
            failures.append(f"{plan['title']}\n    {error}")
    return failures


def main(path, words=""):
    os.environ.update(OFFLINE)
    groups = defaultdict(list)
    for plan in json.loads(Path(path).read_text()):
        if words in plan["title"]:
            groups[plan["engine"], plan["capability"]].append(plan)
    counts, failed = Counter(), Counter()
    for (engine, capability), plans in groups.items():
        failures = apart(failures_of, engine, capability, plans)
        counts[engine] += len(plans)
        failed[engine] += len(failures)
        for failure in failures:
            print(failure, flush=True)
    for engine, count in counts.items():
        method = METHODS.get(engine, "by its own code")
        print(f"{engine}: {count - failed[engine]} of {count} plans pass, {method}")
    return 1 if failed.total() or not counts else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
