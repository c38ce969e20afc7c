"""What a faster network costs, and the cliff that makes it matter."""

from dataclasses import replace

from gpufabric.advice.prices.comparison import InstanceComparison
from gpufabric.api.prices import compare_instances, find_network_pairs
from gpufabric.catalog.instances import all_instances
from gpufabric.records import Progress
from gpufabric.topology.overview import overview
from gpufabric.units import format_number, format_rate
from gpufabric.views.meters import Bar, BarGroup, Meters
from gpufabric.views.prices import comparison_report, pairs_report
from gpufabric.views.report import Bullets, Facts, Table, Text
from gpufabric.views.topology import overview_report
from gpufabric.web.answer import Answer, AnswerCard, Figure, blocks_of
from gpufabric.web.choices import as_choices, system_choices
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.frame import Page, add_presets
from gpufabric.web.lessons.generations import hopper_to_blackwell
from gpufabric.web.sources import system_of
from gpufabric.web.work import Lane

_PAIRS = {
    "trn1, trn1n": {"a": "trn1.32xlarge", "b": "trn1n.32xlarge"},
    "m5, m5n": {"a": "m5.24xlarge", "b": "m5n.24xlarge"},
    "c6i, c6in": {"a": "c6i.32xlarge", "b": "c6in.32xlarge"},
}


def _add_controls(form: PageForm) -> None:
    add_presets(form, _PAIRS)
    form.menu("a", "Instance", as_choices(*all_instances()), "trn1.32xlarge")
    form.menu("b", "Against", as_choices(*all_instances()), "trn1n.32xlarge")
    form.menu("system", "Bandwidth ladder of", system_choices(), "p5.48xlarge")


def _headline(pair: InstanceComparison) -> str:
    if pair.premium is None:
        return f"{pair.b.name} against {pair.a.name}"
    direction = "less" if pair.premium < 0 else "more"
    return f"{pair.b.name} costs {abs(pair.premium):.0%} {direction} than {pair.a.name}"


def _figures(pair: InstanceComparison) -> tuple[Figure, ...]:
    premium, share, marginal = pair.premium, pair.share_of_bill, pair.marginal_usd_per_gbps_hour
    return (
        Figure("Premium", "–" if premium is None else f"{premium:+.2%}"),
        Figure("Share of the bill", "–" if share is None else f"{share:.2%}"),
        Figure("Per extra Gb/s-hour", "–" if marginal is None else f"${marginal:.5f}"),
        Figure("Like for like", "Yes" if pair.comparable else "No" if pair.differences else "Not known"),
    )


def _ladder(name: str) -> AnswerCard:
    machine = overview(system_of(name))
    rungs = tuple(
        BarGroup(
            rung.name[0].upper() + rung.name[1:],
            (
                Bar(
                    format_rate(rung.bytes_per_s),
                    rung.bytes_per_s,
                    label=f"{format_number(rung.cliff)}× less" if rung.cliff else "the top",
                ),
            ),
        )
        for rung in machine.ladder
    )
    remarks = blocks_of(overview_report(machine), Text)
    return AnswerCard(f"The bandwidth ladder of {name}: one GPU, one way", (Meters(rungs), *remarks))


def _generations() -> AnswerCard:
    grown = hopper_to_blackwell()
    figures = (
        ("Per GPU, one way", grown.link_bytes_per_s, format_rate),
        ("GPUs in the domain", grown.domain_gpus, format_number),
        ("Aggregate, one way", grown.aggregate_bytes_per_s, format_rate),
        ("Aggregate, both ways, as quoted", grown.quoted_aggregate_bytes_per_s, format_rate),
    )
    rows = tuple(
        (label, words(growth.before), words(growth.after), f"{format_number(growth.factor)}×")
        for label, growth, words in figures
    )
    return AnswerCard("Hopper beside Blackwell", (Table(("", "HGX H100", "GB200 NVL72", "Growth"), rows),))


def _calculate(settings: Settings, _: Progress) -> Answer:
    pair = compare_instances(settings["a"], settings["b"])
    report = comparison_report(pair)
    verdict = blocks_of(report, Text)[0].text
    return Answer(
        _headline(pair),
        verdict,
        _figures(pair),
        (
            AnswerCard("Side by side", (blocks_of(report, Table)[0],), half=True),
            AnswerCard(
                "What the premium buys",
                (
                    *(replace(facts, title="") for facts in blocks_of(report, Facts)),
                    Bullets("", pair.unlocks),
                ),
                half=True,
            ),
            _ladder(settings["system"]),
            _generations(),
            AnswerCard("Every pair in the catalog", pairs_report(find_network_pairs()).blocks, folded=True),
            AnswerCard(
                "Notes and sources",
                tuple(b for b in blocks_of(report, Bullets) if b.items != pair.unlocks),
                folded=True,
            ),
        ),
    )


PAGE = Page(
    "/price",
    "Price",
    "What a faster network adds to an instance's price, and how far bandwidth falls outside a domain.",
    "a pair that differs in more than its network",
    _PAIRS["c6i, c6in"],
    _add_controls,
    _calculate,
    lane=Lane.QUICK,
)
