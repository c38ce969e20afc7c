"""Every layout worth trying, in blocks of bounded size."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields

import numpy as np

from gpufabric.advice.training import customs, recipes
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import PLACEMENTS, PLAINEST, RECOMPUTE, Array, Layouts
from gpufabric.workloads.training.program_rules import keeps, rules_of
from gpufabric.workloads.training.rules import RULES, Rule, word

_Custom = Callable[[TrainingJob, Layouts], Array]

_SPLITS_A_BLOCK = 48
_MOST_MICRO_BATCH_TOKENS = 2**18
_MOST_MICRO_BATCH = 512
_LEAST_CONTEXT_TOKENS = 2048
"""With fewer tokens of a sequence on each GPU, attention is too short to hide its ring."""
_MOST_STAGES = 256
_MOST_CHUNKS = 16
_DEGREES = ("tp", "pp", "cp", "ep")


def divisors(number: int, most: float = math.inf) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted(n for n in {*small, *(number // n for n in small)} if n <= most)


def space_of(job: TrainingJob, given: dict[str, int]) -> "Space":
    """The layouts that the job's program takes. Where what is given leaves none, it breaks fewest rules."""
    rules = rules_of(job.program)
    if given and next(iter(Space(job, given, rules)), None) is None:
        least: set[tuple[bool, ...]] = set()
        for x in Space(job, given, ()):
            broken = np.array([rule.broken(job, x) for rule in rules])
            least.add(tuple(broken[:, broken.sum(axis=0).argmin()]))
        waived = min(sorted(least), key=sum, default=(True,) * len(rules))
        rules = tuple(rule for rule, is_waived in zip(rules, waived, strict=True) if not is_waived)
    return Space(job, given, rules)


class Space:
    """The layouts of a job that keep the `given` columns, and these `rules` of its program.

    `impossible` counts the splits that break a rule.
    """

    def __init__(self, job: TrainingJob, given: dict[str, int], rules: tuple[Rule, ...]) -> None:
        self.job, self.given, self.rules = job, given, rules
        self.impossible: Counter[str] = Counter()
        # The tools that train adapters split only the batch.
        self.varied = {"zero", "micro_batch", "recompute", *(() if job.lora_rank else job.stack.splits)}
        self.recipes = recipes.choices(job, given)
        self.splits = self._splits()

    def __iter__(self) -> Iterator[Layouts]:
        for start in range(0, len(self.splits), _SPLITS_A_BLOCK):
            block = self._settings(self.splits.take(np.arange(start, len(self.splits))[:_SPLITS_A_BLOCK]))
            if len(block):
                yield block

    @property
    def blocks(self) -> int:
        return math.ceil(len(self.splits) / _SPLITS_A_BLOCK)

    def _splits(self) -> Layouts:
        """The degrees of parallelism, with the other columns at their least."""
        job, gpus = self.job, self.job.gpus
        least = dict.fromkeys((field.name for field in fields(Layouts)), 1)
        least |= PLAINEST | {"sequence_parallel": 0} | self.given
        x = Layouts(**{name: np.array([value], dtype=np.int64) for name, value in least.items()})
        x = self._vary(x, "tp", divisors(gpus, job.model.heads))
        x = self._vary(x, "pp", divisors(gpus, min(len(job.model.layers), _MOST_STAGES)))
        x = self._vary(x, "cp", divisors(gpus, max(job.seq_len // _LEAST_CONTEXT_TOKENS, 1)))
        x = self._vary(x, "ep", divisors(math.gcd(gpus, job.model.expert_count or 1)))
        if "dp" not in self.given:
            x = x.changed(dp=np.maximum(gpus // (x.tp * x.pp * x.cp), 1))
        if "sequence_parallel" not in self.given:
            x = x.changed(sequence_parallel=(x.tp > 1) * np.int64(job.stack.sequence_parallel))
        for rule in (*RULES, *(rule for rule in self.rules if rule.field in _DEGREES)):
            broken = rule.broken(job, x)
            # Most combinations of degrees miss the GPU count, which tells a reader nothing unless all do.
            if broken.any() and (broken.all() or rule.field != "gpus"):
                scope = "" if rule in RULES else f"in {job.program.release}, "
                self.impossible[scope + word(rule.reason, job, x)] += int(broken.sum())
            x = x.take(~broken)
        # A given ZeRO stage or interleaving steers the degrees, unless they are given against it.
        suited = (x.pp > 1) | (x.vpp == 1)
        if "zero" in self.given:
            suited &= customs.takes_zero(job, x)
        return x.take(suited) if suited.any() else x

    def _settings(self, x: Layouts) -> Layouts:
        job = self.job
        sizes = divisors(
            job.global_batch, np.clip(_MOST_MICRO_BATCH_TOKENS // job.seq_len, 1, _MOST_MICRO_BATCH)
        )
        settings: dict[str, tuple[Sequence[int], _Custom]] = {
            "micro_batch": (sizes, customs.divides_batch),
            "vpp": (range(1, _MOST_CHUNKS + 1), customs.takes_vpp),
            "zero": (job.stack.zero_stages, customs.takes_zero),
            "sequence_parallel": ((0, 1), customs.takes_sequence_parallel),
            "placement": (range(len(PLACEMENTS)), customs.takes_placement),
            "recompute": (range(len(RECOMPUTE)), customs.takes_recompute),
        }
        for name, (values, sensible) in settings.items():
            x = self._kept(self._vary(x, name, values, sensible), name)
            if name == "zero":
                x = self._kept(self._shardings(x), "shard_gpus")
        return self._recipes(x)

    def _kept(self, x: Layouts, *columns: str) -> Layouts:
        kept = keeps(self.rules, self.job, x, *columns)
        return x if kept.all() else x.take(kept)

    def _recipes(self, x: Layouts) -> Layouts:
        """Overlap takes memory, so it is tried on and off. The rest start at their strongest."""
        if all(values == [0] for values in self.recipes.values()):
            return x
        x = x.with_each("expert_overlap", self.recipes["expert_overlap"])
        x = self._kept(x.take((x.expert_overlap == 0) | (x.ep > 1)), "expert_overlap")
        x = recipes.with_strongest(self.job, x, self.recipes)
        if not any(self.given.get(name) for name in self.recipes):
            return x
        possible = recipes.is_possible(self.job, x)
        if len(x) and not possible.any():
            self.impossible["the dispatcher needs hardware that runs it"] += len(x)
        return self._kept(x.take(possible), *recipes.COLUMNS)

    def _shardings(self, x: Layouts) -> Layouts:
        """ZeRO over all replicas, or in its hybrid form over 1, 4, 16... domains."""
        if "shard_gpus" in self.given:
            return x
        spans = [self.job.island_gpus * 4**power for power in range(5)] if "shard_gpus" in self.varied else []
        whole = np.where(x.zero > 0, x.replicas, 1)
        shards = np.stack([whole, *(span // x.tp for span in spans)], axis=1)
        hybrid = (shards > 1) & (shards < whole[:, None]) & (x.zero[:, None] >= 2)
        hybrid &= (whole[:, None] % np.maximum(shards, 1) == 0) & (shards % x.cp[:, None] == 0)
        hybrid &= shards * x.tp[:, None] % x.ep[:, None] == 0
        hybrid[:, 0] = True
        return x.take(np.nonzero(hybrid)[0]).changed(shard_gpus=shards[hybrid])

    def _vary(self, x: Layouts, name: str, values: Sequence[int], sensible: _Custom | None = None) -> Layouts:
        """Each layout with each of the values, where that is sensible. A given column stays as it is."""
        if name in self.given or name not in self.varied:
            return x
        crossed = x.with_each(name, values)
        return crossed.take(sensible(self.job, crossed)) if sensible else crossed
