"""What each upgrade would gain a job, and the highest premium at which it still pays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import PlainSerializer

from gpufabric.advice.prices.desktop_upgrades import is_a_desktop, ram_upgrades, second_card
from gpufabric.advice.prices.pace import Pace, number_upgrades, pace_of, ways_on_two_gpus
from gpufabric.advice.prices.thresholds import threshold_crossed
from gpufabric.advice.prices.upgrades import Part, Upgrade, hardware_upgrades
from gpufabric.errors import InputError
from gpufabric.records import Limit, Record
from gpufabric.topology.system import System
from gpufabric.units import format_share, format_usd
from gpufabric.workloads.cost import break_even_premium

NEGLIGIBLE_GAIN = 0.005

Run = Callable[[System, Mapping[str, object]], Record]
"""The job on a system, with some of its options changed."""


@dataclass(frozen=True)
class Worth:
    """What one upgrade gives. The figures are None where `note` says why it cannot be tried."""

    name: str
    title: str
    part: Part
    speedup: float | None = None
    """On the rate of work: tokens per second, or collectives per second."""
    ttft_speedup: float | None = None
    tpot_speedup: float | None = None
    break_even_premium: float | None = None
    """The rise in a node's hourly price, as a fraction, at which a unit of work costs what it does now."""
    break_even_usd_per_hour: float | None = None
    """The same for one node in dollars, where the system has a price."""
    limit: Limit | None = None
    """What bounds the job afterwards."""
    note: str | None = None
    threshold: str | None = None
    """Where the gain comes from crossing a line, such as a latency target: which, in words."""
    own_speedup: float | None = None
    """Where that line is a target: the speedup at the same layout and load."""


@dataclass(frozen=True)
class WhatIf(Record):
    baseline: Annotated[Any, PlainSerializer(lambda result: result.to_dict())]
    """The job's own result, with no upgrade."""
    system: System
    upgrades: tuple[Worth, ...]
    """The most valuable first."""
    notes: tuple[str, ...]
    assumptions: tuple[str, ...] = (
        "Each upgrade is tried alone. A plan is searched again; any other job keeps its layout, "
        "except to use a second card.",
        "A premium pays where you can use the extra speed, by finishing sooner or with fewer nodes.",
        "An upgrade may not be on sale: the next PCIe generation is assumed in both the host and the cards.",
    )
    rivals: tuple["WhatIf", ...] = ()
    """Where a plan ranks several systems: the same for each after the best, planned alone."""


def weigh_upgrades(baseline: Record, system: System, run: Run) -> WhatIf:
    """`system` is the one to upgrade where `baseline`, being an empty plan, names none."""
    before = pace_of(baseline)
    system = before.system if before else system
    upgrades = _upgrades(baseline, system, before)
    worths = sorted((_weigh(upgrade, system, baseline, run) for upgrade in upgrades), key=_rank)
    notes = (
        _notes(worths, before)
        if before
        else ["No layout runs the job as it is, so there is no gain to measure."]
    )
    return WhatIf(baseline, system, tuple(worths), tuple(notes))


def _upgrades(baseline: Record, system: System, before: Pace | None) -> Iterator[Upgrade]:
    yield from hardware_upgrades(system, before.nodes if before else system.node_count)
    if is_a_desktop(system) or (before and before.serving and before.serving.offloads):
        yield from ram_upgrades(system)
    if is_a_desktop(system):
        yield from second_card(system, ways_on_two_gpus(baseline))
    yield from number_upgrades(baseline)


def _pace_with(upgrade: Upgrade, system: System, run: Run) -> Pace | None:
    """Of the best way to use it. It is an error only if every way is."""
    upgraded, paces, errors = upgrade.change(system), [], []
    for way in upgrade.ways:
        try:
            paces.append(pace_of(run(upgraded, {**upgrade.job_options, **way})))
        except InputError as error:
            errors.append(error)
    if not paces:
        raise errors[0]
    return max(filter(None, paces), key=lambda pace: (pace.fits, pace.rate), default=None)


def _weigh(upgrade: Upgrade, system: System, baseline: Record, run: Run) -> Worth:
    before = pace_of(baseline)
    label = (upgrade.name, upgrade.title, upgrade.part)
    if upgrade.obstacle:
        return Worth(*label, note=f"Not available: {upgrade.obstacle}.")
    try:
        after = _pace_with(upgrade, system, run)
    except InputError as error:
        return Worth(*label, note=f"Not tried. {error}")
    if before is None or after is None:
        return Worth(*label, note="With it, a layout runs the job." if after else None)
    premium = max(break_even_premium(before.rate / before.nodes, after.rate / after.nodes), 0.0)
    threshold = threshold_crossed(baseline, before, after, partial(run, system))
    return Worth(
        *label,
        speedup=after.rate / before.rate,
        ttft_speedup=_ratio(before.ttft_s, after.ttft_s),
        tpot_speedup=_ratio(before.tpot_s, after.tpot_s),
        break_even_premium=premium,
        break_even_usd_per_hour=None if system.usd_per_hour is None else premium * system.usd_per_hour,
        limit=after.limit,
        note="With it, the job fits in memory." if after.fits and not before.fits else None,
        threshold=threshold.words if threshold else None,
        own_speedup=threshold.own_speedup if threshold else None,
    )


def _ratio(before_s: float | None, after_s: float | None) -> float | None:
    return before_s / after_s if before_s and after_s else None


def _rank(worth: Worth) -> float:
    """Gains that print alike keep the order in which they were tried."""
    return 1 if worth.break_even_premium is None else -round(worth.break_even_premium, 3)


def _notes(worths: list[Worth], before: Pace) -> list[str]:
    if not before.fits:
        return ["The job does not fit in memory, and no faster link changes that. Make it fit first."]
    paying = [worth for worth in worths if (worth.break_even_premium or 0) >= NEGLIGIBLE_GAIN]
    best = {worth.part: worth for worth in reversed(paying)}
    notes = [] if best else ["No upgrade makes this job any faster."]
    notes += [_break_even(best[part]) for part in ("node", "network") if part in best]
    if "network" not in best:
        reason = (
            "The job fits one node"
            if before.nodes == 1
            else "The network's speed is not what limits this job"
        )
        notes.append(f"{reason}, so a faster network is worth nothing to it.")
    if best and before.is_only_traffic:
        notes.append(
            "That is for nodes that do nothing but this collective. For a whole job, ask train or infer."
        )
    if "numbers" in best:
        notes.append("Lower precision costs no money, but may cost accuracy, which is not modelled here.")
    return notes


def _break_even(worth: Worth) -> str:
    usd = worth.break_even_usd_per_hour
    dollars = f", or {format_usd(usd)} per node-hour" if usd else ""
    share = format_share(worth.break_even_premium or 0)
    verdict = worth.threshold or "Below that, it pays."
    return f"{worth.title}: the break-even premium is {share}{dollars}. {verdict}"
