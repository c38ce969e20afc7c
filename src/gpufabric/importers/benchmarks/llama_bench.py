"""`llama-bench`, as a Markdown table, JSON, JSON Lines or CSV. Each test is one request."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from gpufabric.errors import InputError
from gpufabric.files import Document
from gpufabric.importers.benchmarks.figures import Count, Figures, named, run_names
from gpufabric.importers.benchmarks.runs import LlamaTest, ServingRun, Stated, model_name
from gpufabric.importers.text import tables
from gpufabric.importers.text.json_text import parse_json_objects
from gpufabric.options import checked, present
from gpufabric.units import GIB, MIB

TABLE_MARK = re.compile(r"\|\s*+test\s*+\|\s*+t/s\s*+\|")
JSON_MARK = re.compile(r'"avg_ts"\s*+:')
CSV_MARK = re.compile(r'_(?i:ts)(?<=(?i:avg)_..)[ "]*+[,;\t\n]')
"""The heading `avg_ts`, in any letter case."""

_TEST = re.compile(r"(?:pp ?(\d{1,8}))?\+?(?:tg ?(\d{1,8}))?(?: ?@ ?d(\d{1,8}))?")
_SIZE = re.compile(r"(\d{1,6}\.\d+) ([GM])iB")
_PARAMETERS = re.compile(r"(\d{1,6}\.\d+) ([BM])")
_RATE = re.compile(r"(\d{1,9}\.\d+) ?(?:Â?±|\+/?-|\?|\ufffd) ?\S+")
_DEVICE = re.compile(r"Device \d+: ([^,\n]{1,80}),|ggml_vulkan: \d+ = ([^(|\n]{1,80}) [(|]")
_ALL_EXPERTS = re.compile(r"[\\.*]*(?:ffn_?[.*]*)?_?exps[\\.*]*=CPU")
_FIX = "Give the output as llama-bench wrote it."
_DEFAULT_UBATCH = 512


class _Test(Figures):
    model_type: str
    model_size: Annotated[float, Field(gt=0)]
    model_n_params: Annotated[float, Field(gt=0)]
    n_prompt: Annotated[int, Field(ge=0, le=10**8)]
    n_gen: Annotated[int, Field(ge=0, le=10**8)]
    n_depth: Annotated[int, Field(ge=0, le=10**8)] = 0
    avg_ts: Annotated[float, Field(ge=1e-6, le=1e9)]
    gpu_info: str = ""
    backend: str | None = named("backends", "backend")
    gpu_layers: int | None = named("n_gpu_layers", "ngl")
    cpu_experts: Count = named("n_cpu_moe", "ncmoe")
    n_ubatch: Count = None
    split_mode: str | None = named("split_mode", "sm")
    overrides: str | None = named("tensor_buft_overrides", "ot")
    type_k: str = "f16"


_NUMBERS = ("model_size", "model_n_params", "avg_ts")
_LAST_COLUMN = "stddev_ts"
"""Where it is empty, the rate before it may have lost digits."""
_COLUMNS = {
    heading: ()
    for name, field in _Test.model_fields.items()
    for heading in getattr(field.validation_alias, "choices", [name])
} | {_LAST_COLUMN: ()}


def read_json(document: Document) -> list[ServingRun]:
    return _runs(document, parse_json_objects(document, _FIX))


def read_csv(document: Document) -> list[ServingRun]:
    # The backend's own lines, above the header, may be more than a table's title is allowed.
    above = document.text.rfind("\n", 0, next(CSV_MARK.finditer(document.text)).start()) + 1
    below = Document(f"The table in {document.name}", document.text[above:])
    table = tables.read_table(below, _COLUMNS, _NUMBERS)
    if _LAST_COLUMN in table and "" in table.cells[_LAST_COLUMN]:
        raise InputError(f"{document.name} has a row with fewer cells than its header. {_FIX}")
    columns = {**table.cells, **{column: table.numbers(column).tolist() for column in _NUMBERS}}
    rows = zip(*columns.values(), strict=True)
    return _runs(document, [dict(zip(columns, row, strict=True)) for row in rows])


def read_table(document: Document) -> list[ServingRun]:
    return _runs(document, list(_rows(document)))


def _rows(document: Document) -> Iterator[dict[str, Any]]:
    """Under the names that the other formats use. A table shows only the settings that were changed."""
    headings: list[str] = []
    devices: list[str] = []
    listing = False
    for number, line in enumerate(document.lines(), 1):
        if device := _DEVICE.search(line):
            devices, listing = [*(devices if listing else ()), device[1] or device[2]], True
            continue
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if TABLE_MARK.search(line):
            headings, listing = cells, False
        elif headings and any(map(_SIZE.fullmatch, cells)):
            # A pattern of -ot may hold the table's own separator.
            if "ot" in headings and (extra := len(cells) - len(headings)) > 0:
                at = headings.index("ot")
                cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
            row = dict(zip(headings, cells, strict=False)) if len(cells) == len(headings) else {}
            yield _row(f"{document.name}, line {number}", row) | {"gpu_info": ", ".join(devices)}
        elif headings and len(cells) == len(headings) and "".join(cells).strip("-: "):
            raise InputError(f"{document.name}, line {number}: the model's size cannot be read. {_FIX}")


def _row(place: str, row: Mapping[str, str]) -> dict[str, Any]:
    def cell(heading: str, pattern: re.Pattern[str]) -> re.Match[str]:
        if not row.get(heading) or not (found := pattern.fullmatch(row[heading])):
            raise InputError(f"{place}: the row is cut short, or its `{heading}` cannot be read. {_FIX}")
        return found

    rate, test, size, count = (
        cell("t/s", _RATE),
        cell("test", _TEST),
        cell("size", _SIZE),
        cell("params", _PARAMETERS),
    )
    return {
        **row,
        "model_type": row.get("model"),
        "model_size": float(size[1]) * (GIB if size[2] == "G" else MIB),
        "model_n_params": float(count[1]) * (1e9 if count[2] == "B" else 1e6),
        "avg_ts": rate[1],
        **dict(zip(("n_prompt", "n_gen", "n_depth"), test.groups("0"), strict=True)),
    }


def _runs(document: Document, rows: list[dict[str, Any]]) -> list[ServingRun]:
    if not rows:
        raise InputError(f"{document.name} has llama-bench's header, but no test finished.")
    names = run_names(document, rows)
    return [
        _run(document, name, checked(_Test, row, place=name)) for name, row in zip(names, rows, strict=True)
    ]


def _run(document: Document, name: str, test: _Test) -> ServingRun:
    prompt, answer = test.n_prompt, test.n_gen
    if not prompt + answer:
        raise InputError(f"{name} has neither a prompt nor an answer. {_FIX}")
    time_s, input_len = (prompt + answer) / test.avg_ts, max(prompt + test.n_depth, 1)
    devices = [each.strip() for each in test.gpu_info.split(",") if each.strip()]
    gpus = 1 if test.split_mode == "none" else len(devices) or None
    options = {
        "engine": "llama.cpp",
        "max_batch_tokens": test.n_ubatch or _DEFAULT_UBATCH,
        "cached_share": test.n_depth / input_len if prompt and test.n_depth else None,
        "cpu_experts": test.cpu_experts or None,
        "kv_dtype": "fp8" if test.type_k == "q8_0" else None,
        "tp": gpus if test.split_mode in ("row", "tensor", "graph") else None,
    }
    overrides = "" if test.overrides in (None, "none") else str(test.overrides)
    all_experts = bool(_ALL_EXPERTS.fullmatch(overrides))
    return ServingRun(
        name=name,
        file=document.name,
        stated=Stated(
            model_name(test.model_type),
            parameters=test.model_n_params,
            options=present(options),
            guesses=present({"gpus": gpus}),
            gpu=model_name(devices[0]) if len(set(devices)) == 1 else None,
        ),
        completed=1,
        failed=0,
        input_len=input_len,
        output_len=answer or 1,
        max_concurrency=1,
        ttft_s=None if answer else time_s,
        tpot_s=None if prompt else time_s / answer,
        request_s=time_s if prompt and answer else None,
        output_tokens_per_s=answer / time_s or None,
        llama=LlamaTest(
            test.model_size,
            None if test.gpu_layers is None or test.gpu_layers < 0 else test.gpu_layers,
            all_experts,
            moved_tensors=bool(overrides) and not all_experts,
            lacks_gpu_backend=test.backend in ("CPU", "BLAS"),
        ),
    )
