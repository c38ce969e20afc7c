"""The exhaustive search of one job's layouts."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpufabric.advice.training.recipes import takes_recipe
from gpufabric.advice.training.space import Space, space_of
from gpufabric.collectives.fabric import Fabric
from gpufabric.collectives.fidelity import fabric_for
from gpufabric.collectives.routed_so_far import RoutedSoFar
from gpufabric.records import Progress
from gpufabric.units import format_bytes
from gpufabric.workloads.training.communication import step_calls
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import Array, Layouts
from gpufabric.workloads.training.memory import memory_bill, total
from gpufabric.workloads.training.run import TrainingRun, run_of
from gpufabric.workloads.training.split import Split
from gpufabric.workloads.training.step import demand_of, time_step

_SAFE_SHARE = 0.95
"""Memory is predicted to about a tenth, so a plan keeps clear of the limit where it can."""
_GAIN_FOR_A_SETTING = 0.005
"""What each departure from the plainest settings must gain, to be worth its trouble."""
_FIRST_TRIED, _GROWTH = 4, 3
"""The layouts that branch and bound routes in its first round, and their growth from round to round."""
_SIMPLIFIED = 24
"""The finalists that try every plainer recipe."""


@dataclass(frozen=True)
class Finalist:
    """The best settings for one choice of tp, pp and ep."""

    job: TrainingJob
    layout: Layouts
    step_s: float
    tight: bool
    handicapped_s: float
    """The step with a charge for each unusual setting, which picks the plainest of near equals."""

    @property
    def tokens_per_s(self) -> float:
        return self.job.global_batch * self.job.seq_len / self.step_s

    @cached_property
    def run(self) -> TrainingRun | None:
        return run_of(Split(self.job, self.layout), self.step_s) if self.job.tokens else None


@dataclass
class Search:
    job: TrainingJob
    finalists: list[Finalist] = field(default_factory=list)
    """Fastest first."""
    contenders: list[Layouts] = field(default_factory=list)
    """A wider choice, among which the best under another recipe or wiring is likely to be."""
    evaluated: int = 0
    timed: int = 0
    """The layouts that fit, and so were timed too."""
    ruled_out: Counter[str] = field(default_factory=Counter)


def search(job: TrainingJob, given: dict[str, int], progress: Progress | None = None) -> Search:
    space, found = space_of(job, given), Search(job)
    for layouts, needed_bytes in _fitting(space, found, progress):
        timed = _Timed(job, layouts, needed_bytes)
        found.finalists += timed.finalists()
        if job.model.expert_count:
            found.contenders.append(timed.contenders())
    found.finalists = _distinct(found.finalists)
    found.finalists = _distinct(found.finalists + _simplified(job, found.finalists[:_SIMPLIFIED], space))
    return found


def search_for_best(job: TrainingJob, given: dict[str, int], longest_step_s: float = math.inf) -> Search:
    """Only the best finalist, by branch and bound, since most of a search's time goes to routing traffic.

    What is not routed yet counts as free, which bounds a step from below. Where every bound exceeds
    `longest_step_s`, the search stops, and its finalist's step is only such a bound.
    """
    space, found = space_of(job, given), Search(job)
    if not (blocks := list(_fitting(space, found, None))):
        return found
    layouts = Layouts.joined([block for block, _ in blocks])
    needed_bytes = np.concatenate([sizes for _, sizes in blocks])
    roomy = needed_bytes <= _SAFE_SHARE * job.memory_limit_bytes
    rows = np.flatnonzero(roomy) if roomy.any() else np.arange(len(layouts))
    fabric, best = RoutedSoFar(fabric_for(job.allocation, job.search_fidelity)), list[Finalist]()
    tried, to_beat_s = _FIRST_TRIED, math.inf
    while len(rows):
        bounds = _Timed(job, layouts.take(rows), needed_bytes[rows], fabric.optimistic)
        if min([bounds.step_s.min(), *(each.step_s for each in best)]) > longest_step_s:
            found.finalists = _distinct(best + bounds.finalists())[:1]
            return found
        hopeful = np.flatnonzero(bounds.score < to_beat_s)
        order = hopeful[np.argsort(bounds.score[hopeful], kind="stable")]
        now, later, tried = rows[order[:tried]], order[tried:], tried * _GROWTH
        if len(now):
            timed = _Timed(job, layouts.take(now), needed_bytes[now], fabric)
            best = [min(best + timed.finalists(), key=lambda each: each.handicapped_s)]
            to_beat_s = best[0].handicapped_s * (1 - _GAIN_FOR_A_SETTING)
        rows = np.sort(rows[later[bounds.score[later] < to_beat_s]])
    found.finalists = _distinct(best + _simplified(job, best, space))
    return found


def _fitting(space: Space, found: Search, progress: Progress | None) -> Iterator[tuple[Layouts, Array]]:
    """Block by block, the layouts that fit and their memory. Counts them, and the rest, in `found`."""
    job = space.job
    for done, layouts in enumerate(space):
        if progress:
            progress(done / space.blocks)
        needed_bytes = total(memory_bill(Split(job, layouts), job.constant))
        fitting = needed_bytes <= job.memory_limit_bytes
        found.evaluated += len(layouts)
        found.timed += int(fitting.sum())
        if fitting.any():
            yield layouts.take(fitting), needed_bytes[fitting]
    too_big = f"they need more than the {format_bytes(job.memory_limit_bytes)} that a GPU has free"
    found.ruled_out = space.impossible + Counter({too_big: found.evaluated - found.timed})


def _simplified(job: TrainingJob, finalists: list[Finalist], space: Space) -> list[Finalist]:
    """Each with the plainest dispatcher and graphs that lose next to nothing."""
    dispatchers, graphs = space.recipes["dispatcher"], space.recipes["cuda_graphs"]
    if not finalists or len(dispatchers) == len(graphs) == 1:
        return []
    x = Layouts.joined([each.layout for each in finalists])
    x = x.with_each("dispatcher", dispatchers).with_each("cuda_graphs", graphs)
    x = x.take(takes_recipe(job, x))
    return best_of(job, x) if len(x) else []


def best_of(job: TrainingJob, layouts: Layouts) -> list[Finalist]:
    """The finalists among layouts that fit, fastest first."""
    needed_bytes = total(memory_bill(Split(job, layouts), job.constant))
    return _distinct(_Timed(job, layouts, needed_bytes).finalists())


def _distinct(finalists: list[Finalist]) -> list[Finalist]:
    """One for each choice of degrees, since a choice may straddle two blocks of the search."""
    roomy = [each for each in finalists if not each.tight] or finalists
    best_last = sorted(roomy, key=lambda each: -each.handicapped_s)
    by_degrees = {_degrees(each.layout).tobytes(): each for each in best_last}
    return sorted(by_degrees.values(), key=lambda each: each.step_s)


def _degrees(layouts: Layouts) -> Array:
    """What sets a plan's rows apart: tp, pp, ep, and whether each micro-batch is resharded."""
    return np.stack([layouts.tp, layouts.pp, layouts.ep, (layouts.resharding >= 2) & (layouts.replicas > 1)])


def least_memory(job: TrainingJob, given: dict[str, int]) -> float:
    """The least that any layout needs on a GPU; infinite where there is no layout."""
    needs = (total(memory_bill(Split(job, layouts), job.constant)).min() for layouts in space_of(job, given))
    return float(min(needs, default=np.inf))


class _Timed:
    def __init__(
        self, job: TrainingJob, layouts: Layouts, needed_bytes: Array, fabric: Fabric | None = None
    ) -> None:
        self._job, self._layouts = job, layouts
        split, fabric = Split(job, layouts), fabric or fabric_for(job.allocation, job.search_fidelity)
        demand = demand_of(split, step_calls(split), fabric, needed_bytes)
        self.step_s = time_step(demand, job.compute, job.arithmetic, job.constant).time_s
        self.score = self.step_s * (1 + _GAIN_FOR_A_SETTING * _departures(job, layouts))
        self._tight = needed_bytes > _SAFE_SHARE * job.memory_limit_bytes

    def finalists(self) -> list[Finalist]:
        return [
            Finalist(
                self._job,
                self._layouts.take(np.array([row])),
                float(self.step_s[row]),
                bool(self._tight[row]),
                float(self.score[row]),
            )
            for row in self._best_rows(_degrees(self._layouts))
        ]

    def contenders(self) -> Layouts:
        x = self._layouts
        return x.take(self._best_rows(np.vstack([_degrees(x), x.cp, x.micro_batch, x.expert_overlap])))

    def _best_rows(self, kinds: Array) -> Array:
        order = np.lexsort((self.score, self._tight, *kinds))
        firsts: Array = order[np.append(True, np.diff(kinds[:, order]).any(axis=0))]
        return firsts


def _departures(job: TrainingJob, x: Layouts) -> Array:
    shards = (x.replicas > 1) & (not job.lora_rank)
    unusual = (
        x.placement,
        x.zero != np.where(shards, job.stack.zero, job.stack.zero_stages[0]),
        (x.zero > 0) & (x.shard_gpus < x.replicas),
        (x.tp > 1) & (x.sequence_parallel == 0),
        np.minimum(x.recompute, 1) + x.has("recompute", "full"),
        np.minimum(x.dispatcher, 2),
        x.expert_overlap,
        x.cuda_graphs,
        np.log2(x.cp),
        np.log2(x.vpp) / 2,
    )
    return np.asarray(sum(unusual))
