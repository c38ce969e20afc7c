"""Communication against compute, in one tensor-parallel forward pass."""

from gpufabric.collectives import textbook
from gpufabric.records import Progress
from gpufabric.units import format_time
from gpufabric.views.meters import Bar, BarGroup, Meters
from gpufabric.views.report import Text
from gpufabric.web.answer import Answer, AnswerCard, Figure
from gpufabric.web.choices import LINK_CHOICES, model_choices
from gpufabric.web.form import PageForm, Settings
from gpufabric.web.frame import Page, add_presets
from gpufabric.web.lessons.link_kinds import LINK_KINDS, NVLINK_4, NVLINK_5, SLOW_START
from gpufabric.web.lessons.tensor_parallel import ROUND_SHAPES, ForwardPass, forward_pass, round_model
from gpufabric.web.live import Live
from gpufabric.web.sources import model_of
from gpufabric.web.work import Lane

_ROUND_MODELS = {"round-70b": "A round 70B", "round-8b": "A round 8B"}
_TOKENS = (1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768)
_PRESETS: dict[str, Settings] = {
    "70B decode, one user": {},
    "Long prefill": {"tokens": "8192"},
    "8B at tp 1": {"model": "round-8b", "tp": "1"},
}
_KEY = (
    "Each bar is one forward pass, with its time and communication's share. The compute is that of H100s "
    "with 16-bit weights, and communication is what the link adds. The textbook runs at peak rates; the "
    "calibrated model adds what vLLM loses to kernels and scheduling, and uses its all-reduce. "
    f"{textbook.ASSUMPTION}"
)


def _add_controls(form: PageForm) -> None:
    add_presets(form, _PRESETS)
    form.menu("model", "Model", _ROUND_MODELS | model_choices(), "round-70b")
    form.slider("tp", "GPUs (tp)", (1, 2, 4, 8), 8)
    form.slider("tokens", "Tokens in the pass", _TOKENS, 1)
    form.toggle("link", "Link", LINK_CHOICES, "nvlink4")


def _add_tools(form: PageForm, live: Live) -> None:
    live.on_click("pick", lambda name: form.set(link=name))


def _bar(label: str, run: ForwardPass) -> Bar:
    words = f"{format_time(run.total_s)}, {run.communication_share:.1%}"
    return Bar(words, run.compute_s, run.communication_s, label, muted=label == "textbook")


def _calculate(settings: Settings, _: Progress) -> Answer:
    name, tp, tokens = settings["model"], int(settings["tp"]), int(settings["tokens"])
    model = round_model(name) if name in ROUND_SHAPES else model_of(name)
    by_book = {link: forward_pass(link, model, tp, tokens, "textbook") for link in LINK_KINDS.values()}
    fitted = {link: forward_pass(link, model, tp, tokens, "analytic") for link in LINK_KINDS.values()}
    link = LINK_KINDS[settings["link"]]
    book, real = by_book[link], fitted[link]
    groups = tuple(
        BarGroup(each.title, (_bar("textbook", by_book[each]), _bar("calibrated", fitted[each])), each.name)
        for each in LINK_KINDS.values()
    )
    if tp == 1:
        headline, why = "One GPU sends nothing, so the link makes no difference", ""
    else:
        headline = (
            f"On {link.title}, communication takes {book.communication_share:.1%} of the step "
            f"by the textbook, and {real.communication_share:.1%} calibrated"
        )
        why = f"Every layer is split over the {tp} GPUs, which takes two all-reduces per layer. "
    if real.hidden_s:
        why += (
            "A prefill this short waits for the host to launch its kernels, and in the calibrated model "
            f"{format_time(real.hidden_s)} of all-reduces hide in that wait. "
        )
    slower = fitted[NVLINK_5].communication_s > fitted[NVLINK_4].communication_s
    return Answer(
        headline,
        why + ("" if real.fits else "This model does not fit in so few H100s; the figures are as if it did."),
        (
            Figure("Compute, textbook", format_time(book.compute_s)),
            Figure("Communication, textbook", format_time(book.communication_s)),
            Figure("Compute, calibrated", format_time(real.compute_s)),
            Figure("Communication, calibrated", format_time(real.communication_s)),
        ),
        (
            AnswerCard(
                "The same pass on each link",
                (Meters(groups, "compute", "communication"), Text(_KEY), *[Text(SLOW_START)] * slower),
            ),
        ),
    )


PAGE = Page(
    "/tensor-parallel",
    "Tensor parallel",
    "How much of a step goes to communication when a model's layers are split over several GPUs.",
    "the same decode step over PCIe",
    {"link": "pcie5"},
    _add_controls,
    _calculate,
    _add_tools,
    lane=Lane.QUICK,
)
