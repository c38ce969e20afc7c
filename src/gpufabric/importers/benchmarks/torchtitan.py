"""torchtitan's log: some lines on the job, then each rank's line for some steps."""

import re
from collections import defaultdict
from math import prod
from statistics import median

from gpufabric.errors import InputError
from gpufabric.files import Document
from gpufabric.importers.benchmarks.runs import Stated, TrainingLog
from gpufabric.options import present

MARK = re.compile(r"ps: (?<=\b[tw]ps: ).{0,80}mfu: ")

_STEP = re.compile(r"step: *+(\d{1,9})\b(?:(?!step:).){0,200}?\b[tw]ps: *+([^\s\[]++)(?=.{0,60}mfu)")
_RATE = re.compile(r"[1-9]\d{0,2}(?:,?\d{3}){0,2}")
_GPU = re.compile(r"(?:CUDA|GPU) capacity: ([\w -]{1,80}?)(?: \(\d+\))? with")
_MESH = re.compile(r"device mesh with \[([^\]\n]{0,200})\], \[([\d, ]{1,100})\]")
_DEGREES = re.compile(r"device mesh with parallelism: (.{1,200})")
_MODEL = re.compile(r"Model (\w{1,40} [\w.-]{1,40}) \S{0,8}size: ([\d,]{1,20}) total parameters")
_BATCH = re.compile(
    r"local batch size (\d{1,9}), global batch size (\d{1,9}),.{0,60}? sequence length (\d{1,9}),"
)
_TOKENS = re.compile(
    r"with (\d{1,12}) tokens per DP rank, (\d{1,12}) tokens per train step,.{0,60}? length ([1-9]\d{0,8}),"
)
_RECOMPUTE = re.compile(r"Applied (selective|full) activation checkpointing")
_OF_THE_WORLD = ("pp", "dp", "dp_replicate", "dp_shard", "cp", "tp")
_FIX = "Give the log as torchtitan wrote it."


def read_torchtitan(document: Document) -> TrainingLog:
    rates: dict[int, list[int]] = defaultdict(list)
    for line in _STEP.finditer(document.text):
        if not _RATE.fullmatch(line[2]):
            place = f"{document.name}, line {document.line_at(line.start())}"
            raise InputError(f"{place}: the tokens per second cannot be read. {_FIX}")
        rates[int(line[1])].append(int(line[2].replace(",", "")))
    if not rates:
        raise InputError(f"{document.name} ends within its first step's line. {_FIX}")
    # Every rank prints its own rate.
    steady = [median(ranks) for step, ranks in rates.items() if step > 1]
    model, gpu = _only(document, _MODEL), _GPU.search(document.text)
    layout = _layout(document)
    stated = Stated(
        model[0] if model else None,
        parameters=int(model[1].replace(",", "") or 0) if model else None,
        options=layout | _settings(document, in_stages=layout.get("pp", 1) != 1),
        guesses={"stack": "fsdp"},
        gpu=gpu[1] if gpu else None,
    )
    rate = median(steady or next(iter(rates.values())))
    return TrainingLog(
        document.name, stated, len(steady) or 1, tokens_per_gpu_s=rate, only_warm_up=not steady
    )


def _only(document: Document, pattern: re.Pattern[str]) -> tuple[str, ...]:
    found = {each.groups() for each in pattern.finditer(document.text)}
    if len(found) > 1:
        raise InputError(f"{document.name} holds several runs, with different settings. Keep one.")
    return found.pop() if found else ()


def _layout(document: Document) -> dict[str, object]:
    if mesh := _only(document, _MESH):
        pairs = list(zip(re.findall(r"\w+", mesh[0]), re.findall(r"\d{1,9}", mesh[1]), strict=False))
    elif listed := _only(document, _DEGREES):
        pairs = re.findall(r"(\w+)=(\d{1,9})", listed[0])
    else:
        return {}
    degrees = {name: int(size) for name, size in pairs}
    if "dp_shard_in_ep" in degrees:  # the mesh splits the shards in two, and the experts take one part
        degrees["ep"] = degrees["dp_shard_in_ep"] * degrees.get("cp", 1) * degrees.get("tp", 1)
        degrees["dp_shard"] = degrees["dp_shard_in_ep"] * degrees.get("dp_shard_mod_ep", 1)
    shards, copies = degrees.get("dp_shard", degrees.get("dp", 1)), degrees.get("dp_replicate", 1)
    return present(
        {
            "gpus": prod(degrees.get(name, 1) for name in _OF_THE_WORLD),
            **{name: degrees.get(name, 1) for name in ("tp", "pp", "cp", "ep")},
            "zero": 0 if shards == 1 and copies > 1 else 3,
            "shard_gpus": shards if shards > 1 and copies > 1 else None,
        }
    )


def _settings(document: Document, *, in_stages: bool) -> dict[str, object]:
    if tokens := _only(document, _TOKENS):
        # From 0.4 on it counts tokens, and does not say what it recomputes.
        local, whole, seq_len = map(int, tokens)
        sizes = {"micro_batch": 0 if in_stages else local // seq_len, "global_batch": whole // seq_len}
        return {"seq_len": seq_len, **{name: size for name, size in sizes.items() if size}}
    if not (batch := _only(document, _BATCH)):
        return {}
    recompute = _RECOMPUTE.search(document.text)
    # In a pipeline, the local batch is split again by a size that the log does not give.
    return present(
        {
            "micro_batch": None if in_stages else int(batch[0]),
            "global_batch": int(batch[1]),
            "seq_len": int(batch[2]),
            "recompute": recompute[1] if recompute else "none",
            "precision": "fp8" if re.search(r"Float8 \w* ?training active", document.text) else None,
        }
    )
