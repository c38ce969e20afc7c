"""Systems that were planned for one job, side by side: each at its best, and what makes that fair or not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from gpufabric.advice.inference.ranking import UNVALIDATED, tie_factor
from gpufabric.advice.plan import Candidate
from gpufabric.errors import InputError
from gpufabric.options import flag
from gpufabric.records import Band, Limit
from gpufabric.topology.system import System
from gpufabric.units import format_time, listed
from gpufabric.workloads.cost import job_cost

RankedBy = Literal["throughput", "latency", "cost", "gpus"]

_SETTINGS = {"engine": "engine", "weights": "format of the weights", "global_batch": "global batch"}
"""Those whose defaults follow the system."""


@dataclass(frozen=True)
class Standing:
    """A system's best candidate."""

    system: str
    gpus: int
    """Those that the job uses."""
    system_gpus: int
    tokens_per_s: float
    """Output tokens in serving. In a training run of given length, those that failures leave."""
    tokens_per_s_per_gpu: float
    usd_per_hour: float | None
    usd_per_million_tokens: float | None
    limit: Limit
    tpot_s: float | None = None
    request_s: float | None = None
    days: float | None = None

    @classmethod
    def of(cls, best: Candidate[Any, Any], tokens_per_s: float, **times: float) -> Self:
        gpus = best.layout.gpus
        cost = job_cost(best.system, gpus, tokens_per_s=tokens_per_s)
        return cls(
            best.system.name,
            gpus,
            best.system.gpu_count,
            tokens_per_s,
            tokens_per_s / gpus,
            cost.usd_per_hour if cost else None,
            cost.usd_per_million_tokens if cost else None,
            best.estimate.limit,
            **times,
        )


@dataclass(frozen=True)
class LeftOut:
    system: str
    reason: str
    """In sentences."""
    lacks_price: bool = False


@dataclass(frozen=True)
class SystemComparison:
    ranked_by: RankedBy
    standings: tuple[Standing, ...]
    """Best first."""
    left_out: tuple[LeftOut, ...]
    margin: str
    """The best against the next. Empty where only one system runs the job."""
    cautions: tuple[str, ...]
    """What else differs between them."""


def require_price(system: System, objective: str) -> None:
    if objective == "cost" and system.usd_per_hour is None:
        raise InputError(
            f"{system.name} has no price to rank by. Give one node's with --set usd_per_hour=N.",
            field="objective",
        )


def compare_systems(
    candidates: Sequence[Candidate[Any, Any]],
    standing: Callable[[Any], Standing],
    failures: Mapping[str, InputError | str],
    ranked_by: RankedBy,
    *,
    band: Band | None,
    size_matters: bool,
    more_cautions: Iterable[str] = (),
) -> SystemComparison | None:
    """`candidates` are best first, and `failures` has why each other system has none. None for one system.

    `size_matters` where the job would gain from more GPUs than a system has.
    """
    leaders: dict[str, Candidate[Any, Any]] = {}
    for each in candidates:
        leaders.setdefault(each.system.name, each)
    if len(leaders) + len(failures) < 2:
        return None
    bests = list(leaders.values())
    standings = tuple(map(standing, bests))
    margin = ""
    if len(bests) > 1:
        same_gpu = bests[0].system.gpu_models(1) == bests[1].system.gpu_models(1)
        margin = _margin(standings[0], standings[1], ranked_by, _least_lead(band, same_gpu=same_gpu))
    cautions = (
        *(_sizes(standings) if size_matters else ()),
        *_settings(bests),
        *_prices(bests),
        *more_cautions,
    )
    left_out = tuple(_left_out(name, failure) for name, failure in failures.items())
    return SystemComparison(ranked_by, standings, left_out, margin, cautions)


def _left_out(name: str, failure: InputError | str) -> LeftOut:
    if isinstance(failure, InputError) and failure.field == "objective":
        return LeftOut(name, "It has no price to rank by.", lacks_price=True)
    return LeftOut(name, str(failure))


def _least_lead(band: Band | None, *, same_gpu: bool) -> float:
    """Estimates on one kind of GPU share most of their error. Those on two kinds may share none."""
    band = band or UNVALIDATED
    return tie_factor(band) if same_gpu else float((band.high / band.low) ** 0.5)


def _margin(best: Standing, rival: Standing, ranked_by: RankedBy, least_lead: float) -> str:
    speed = best.tokens_per_s / rival.tokens_per_s
    per_gpu = best.tokens_per_s_per_gpu / rival.tokens_per_s_per_gpu
    equal = best.gpus == rival.gpus
    counts = f"{best.gpus:,} GPU{'s' * (best.gpus > 1)} {'each' if equal else f'against {rival.gpus:,}'}"
    if ranked_by == "latency" and best.request_s and rival.request_s:
        lead = rival.request_s / best.request_s
        words = (
            f"{best.system} serves a request in {format_time(best.request_s)}, {lead:.2f}× as fast as "
            f"{rival.system}, on {counts}"
        )
    else:
        lead = per_gpu if ranked_by == "gpus" else speed
        gives = "the same throughput as" if speed == 1 else f"{speed:.2f}× the throughput of"
        words = f"{best.system} gives {gives} {rival.system}, on {counts}"
        words += "" if equal else f", which is {per_gpu:.2f}× per GPU"
        if speed > 1 > per_gpu * least_lead:
            words += f": at equal sizes, {rival.system} may well lead"
    words += "."
    if best.usd_per_million_tokens and rival.usd_per_million_tokens:
        saving = rival.usd_per_million_tokens / best.usd_per_million_tokens
        words += f" A token on it costs {1 / saving:.2f}× as much."
        lead = saving if ranked_by == "cost" else lead
    if max(lead, 1 / lead) >= least_lead:
        return words
    if lead == 1:
        return f"{words} That is a tie."
    subject = {"cost": "cost", "gpus": "GPUs", "latency": "latency", "throughput": "total throughput"}
    return f"{words} In {subject[ranked_by]}, that is too close to call."


def _sizes(standings: Sequence[Standing]) -> Iterator[str]:
    if len({each.system_gpus for each in standings}) > 1 < len({each.gpus for each in standings}):
        yield "The systems differ in size. To grow each to the largest, set --equal-gpus."


def _settings(bests: Sequence[Candidate[Any, Any]]) -> Iterator[str]:
    for name, title in _SETTINGS.items():
        values = {each.system.name: getattr(each.layout, name, None) for each in bests}
        if len(set(values.values())) > 1:
            each_own = listed([f"{value} on {system}" for system, value in values.items()])
            yield f"The {title} differs: {each_own}. To hold it fixed, set {flag(name)}."


def _prices(bests: Sequence[Candidate[Any, Any]]) -> Iterator[str]:
    systems = [each.system for each in bests]
    nodes = {(each.gpus_per_node, each.gpu_models(1)[0].name) for each in systems}
    prices = {(each.usd_per_hour, each.price_source) for each in systems}
    if len(nodes) > 1 and len(prices) == 1 and systems[0].usd_per_hour and not systems[0].price_source:
        yield "Their nodes differ, but all have the same price per node-hour. Check that this is meant."
