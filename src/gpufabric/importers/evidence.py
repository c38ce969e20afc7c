"""Any mix of logs, traces and descriptions of a machine, told apart by content."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from gpufabric.errors import InputError, excerpt
from gpufabric.files import DEFAULT_LIMIT_BYTES, Document, Source, is_file, read_document
from gpufabric.importers.acceptance_plan import SYSTEM_FILE, AcceptanceRecord, is_plan, read_plan
from gpufabric.importers.benchmarks.read import read_benchmarks
from gpufabric.importers.benchmarks.runs import Benchmarks
from gpufabric.importers.captures.read import is_capture
from gpufabric.importers.nccl_tests.file_names import HostsInNames
from gpufabric.importers.nccl_tests.read import is_nccl_tests, read_runs, silent_run
from gpufabric.importers.nccl_tests.run import Run
from gpufabric.importers.profiler_trace import ProfilerTrace, is_trace, read_trace
from gpufabric.importers.system_files.read import is_system_file
from gpufabric.importers.text.mix_ups import likely_mix_up
from gpufabric.overwrites import not_an_input, note_input
from gpufabric.units import GIB, MIB, format_bytes, plural

MAX_UNPACKED_BYTES = GIB
MAX_LOG_BYTES = 256 * MIB
MAX_FOLDER_ENTRIES = 50_000

_HAS_A_TABLE = re.compile(r"algbw\W+busbw")


@dataclass
class Evidence:
    runs: list[Run] = field(default_factory=list)
    traces: list[ProfilerTrace] = field(default_factory=list)
    benchmarks: Benchmarks = field(default_factory=Benchmarks)
    captures: list[Document] = field(default_factory=list)
    systems: list[Source | Document] = field(default_factory=list)
    """All else, to be read as system files and the names of presets."""
    notes: list[str] = field(default_factory=list)
    plans: list[AcceptanceRecord] = field(default_factory=list)
    planned_system: Document | None = None
    """The system that an acceptance script was written for."""
    empty_files: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Why each nccl-tests log in a folder was refused."""


def read_evidence(sources: Iterable[Source | Document]) -> Evidence:
    evidence = Evidence()
    for source in sources:
        if isinstance(source, Document):
            _add(evidence, source)
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"Give each log as a path, not {excerpt(source)}.")
        elif not is_file(source):
            evidence.systems.append(source)
        elif source != "-" and Path(source).expanduser().is_dir():
            _add_folder(evidence, Path(source).expanduser())
        else:
            _add(evidence, _read(source))
    evidence.runs = _with_their_hosts(evidence)
    return evidence


def _with_their_hosts(evidence: Evidence) -> list[Run]:
    """A plan, or else the files' names, say where the runs were that did not get to say so."""
    planned = {test.log: test for plan in evidence.plans for test in plan.tests}
    hosts_in = HostsInNames(evidence.runs)
    silent = [name for name in evidence.empty_files if hosts_in(name) and not _is_error_stream(name)]

    def placed(run: Run) -> Run:
        if test := planned.get(Path(run.name)):
            return replace(run, named_hosts=test.hosts, contract=test.contract)
        if run.hosts:
            return run
        return replace(run, named_hosts=tuple(dict.fromkeys([*hosts_in(run.name), *run.named_hosts])))

    # A log's siblings, such as its markers and its standard error, may well be empty.
    suffixes = {Path(run.name).suffix for run in evidence.runs if run.samples}
    return [
        placed(run)
        for run in (*evidence.runs, *(silent_run(n) for n in silent if Path(n).suffix in suffixes))
    ]


def _is_error_stream(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(?:std)?err(?![a-z])", Path(name).name))


def read_logs(sources: Iterable[Source | Document]) -> Evidence:
    """As `read_evidence`, where each source must hold an nccl-tests log or a benchmark."""
    evidence = Evidence()
    for source in sources:
        own = read_evidence([source])
        if not (own.runs or own.benchmarks):
            if not isinstance(source, Document) and not is_file(source):
                raise InputError(f"Cannot read {source}: there is no such file. Check the path.")
            raise InputError(
                f"{source.name if isinstance(source, Document) else source} holds no nccl-tests log or "
                "benchmark. Give the saved output of a run, such as `all_reduce_perf -b 8 -e 4G -f 2 -g 8` "
                "or `vllm bench serve`."
            )
        evidence.runs += own.runs
        evidence.benchmarks.extend(own.benchmarks)
        evidence.notes += own.notes
    return evidence


def _read(source: Source) -> Document:
    return read_document(source, limit_bytes=MAX_UNPACKED_BYTES)


def _add(evidence: Evidence, document: Document, *, only_known: bool = False) -> None:
    if is_plan(document.text):
        evidence.plans.append(read_plan(document))
        return
    if is_trace(document.text):
        evidence.traces.append(read_trace(document))
        return
    if len(document.text) > MAX_LOG_BYTES:
        raise InputError(
            f"{document.name} is larger than the limit of {format_bytes(MAX_LOG_BYTES, binary=True)} for a "
            "log. Keep one run, and the NCCL INFO lines of one host."
        )
    small = len(document.text) <= DEFAULT_LIMIT_BYTES
    benchmarks = read_benchmarks(document)
    evidence.benchmarks.extend(benchmarks)
    # A job that got going prints NCCL's lines too, and is no test that hung.
    ran = benchmarks.serving or benchmarks.training or any(each.kv_bytes for each in benchmarks.servers)
    tested = is_nccl_tests(document.text) and (not ran or _HAS_A_TABLE.search(document.text))
    if tested:
        evidence.runs += read_runs(document)
    measured = tested or benchmarks
    # A bug report may hold a topology matrix above its table.
    if small and is_capture(document):
        evidence.captures.append(document)
    elif not measured and small and not only_known and is_system_file(document):
        evidence.systems.append(document)
    elif not measured:
        raise InputError(
            f"{document.name} is not an nccl-tests log, a benchmark, a profiler trace, a capture or a system "
            f"file. {likely_mix_up(document)}Give a tool's whole output, such as that of all_reduce_perf, "
            "`vllm bench serve` or `nvidia-smi topo -m`."
        )


def _add_folder(evidence: Evidence, folder: Path) -> None:
    """Results folders also hold scripts, plots and the empty logs of jobs that never started."""
    entries = list(islice(folder.rglob("*"), MAX_FOLDER_ENTRIES + 1))
    if len(entries) > MAX_FOLDER_ENTRIES:
        raise InputError(f"{folder} holds more than {MAX_FOLDER_ENTRIES:,} files. Give the folder of logs.")
    visible = (path for path in entries if not any(p.startswith(".") for p in path.relative_to(folder).parts))
    files = sorted(path for path in visible if path.is_file())
    problems = []
    for path in files:
        document = None
        try:
            with not_an_input(path):  # it may be the report of an earlier run, which is skipped
                document = _read(path)
            # The plan comes first in the order of names.
            if path.name == SYSTEM_FILE and any(
                t.log.parent == path.parent for p in evidence.plans for t in p.tests[:1]
            ):
                evidence.planned_system = document
            elif not document.text.startswith("#!"):
                _add(evidence, document, only_known=True)
            else:
                problems.append(f"{path} is a script.")
                continue
            note_input(path)
        except InputError as error:
            if document and is_plan(document.text):
                raise
            problems.append(str(error))
            evidence.unread += [str(error)] if document and _HAS_A_TABLE.search(document.text) else []
            evidence.empty_files += [str(path)] if not path.stat().st_size else []
    if len(problems) == len(files):
        raise InputError(f"{folder} holds no log, trace or capture that can be read. {''.join(problems[:1])}")
    if problems:
        evidence.notes.append(
            f"Skipped {plural(len(problems), 'file')} in {folder}. The first: {problems[0]}"
        )
