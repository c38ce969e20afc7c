"""What each upgrade is worth to a job, and then the job's own report."""

from dataclasses import replace

from gpufabric.advice.prices.what_if import NEGLIGIBLE_GAIN, WhatIf, Worth
from gpufabric.topology.system import System
from gpufabric.units import format_share, format_usd
from gpufabric.views.plans import key_block
from gpufabric.views.report import LATENCY_KEY, Block, Bullets, Report, Table, Text, describe


@describe.register
def what_if_report(result: WhatIf) -> Report:
    """The job's own report follows where its view has been imported."""
    own = describe(result.baseline)
    if own is None:
        return Report(f"Upgrades to {result.system.name}", upgrade_blocks(result))
    first, *rest = own.blocks
    machines = (result, *result.rivals)
    # The assumptions are the same for all, so they follow the last.
    upgrades = (b for each in machines for b in upgrade_blocks(each, explained=each is machines[-1]))
    return Report(own.title, (*upgrades, replace(first, title=first.title or "Without upgrades"), *rest))


def upgrades_title(system: System) -> str:
    return f"What an upgrade to {system.name} is worth"


def upgrade_blocks(result: WhatIf, *, explained: bool = True) -> tuple[Block, ...]:
    rows = [_cells(worth) for worth in result.upgrades if worth.speedup is not None]
    told = " ".join(result.notes)
    caveats = (
        f"{worth.title}. {words}"
        for worth in result.upgrades
        for words in (worth.note, None if f"{worth.title}:" in told else worth.threshold)
        if words
    )
    return (
        Bullets(upgrades_title(result.system), result.notes),
        *((Table.of(rows), _key(rows)) if rows else ()),
        Bullets("About the upgrades", (*caveats, *(result.assumptions if explained else ()))),
    )


def _key(rows: list[dict[str, str]]) -> Text:
    return key_block(
        {
            "speedup is in throughput, and below 1× is slower": True,
            "* marks a gain that comes from crossing a threshold": any("*" in row["Upgrade"] for row in rows),
            LATENCY_KEY: any(row["TPOT speedup"] for row in rows),
            "break-even is the most that the upgrade may add to the price and still pay": True,
        }
    )


def _cells(worth: Worth) -> dict[str, str]:
    premium, usd = worth.break_even_premium or 0, worth.break_even_usd_per_hour
    pays = premium >= NEGLIGIBLE_GAIN
    return {
        "Upgrade": worth.title + " *" * bool(worth.threshold),
        "Speedup": _factor(worth.speedup),
        "TTFT speedup": _factor(worth.ttft_speedup),
        "TPOT speedup": _factor(worth.tpot_speedup),
        "Break-even": f"+{format_share(premium)}" if pays else "0%",
        "Per node-hour": "" if usd is None else format_usd(usd if pays else 0),
    }


def _factor(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}×"
