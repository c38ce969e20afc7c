"""Why a plan's best layout wins, in words."""

from collections.abc import Sequence
from dataclasses import replace

from gpufabric.advice.plan import Candidate
from gpufabric.advice.training.search import Finalist
from gpufabric.units import format_share, format_time
from gpufabric.workloads.training.estimate import TrainingEstimate, estimate_step
from gpufabric.workloads.training.layouts import TrainingLayout
from gpufabric.workloads.training.options import Precision
from gpufabric.workloads.training.refusals import refusal_warnings

TrainingCandidate = Candidate[TrainingLayout, TrainingEstimate]

_TIE = 0.03
_TIGHT = 0.9


def plan_notes(candidates: Sequence[TrainingCandidate]) -> list[str]:
    best = candidates[0]
    rivals = [each.estimate for each in candidates[1:] if each.system is best.system]
    notes = [_against(best.estimate, rivals)] if rivals else []
    if (used := best.estimate.memory_bytes / best.estimate.memory_limit_bytes) > _TIGHT:
        notes.append(
            f"The best layout fills {format_share(used)} of a GPU's memory, and memory is predicted only to "
            "about a tenth. Try it for a few steps first."
        )
    return notes


def fp8_note(best: Finalist) -> list[str]:
    """What fp8 would gain, where the GPUs and the launcher have it."""
    job = best.job
    precision: Precision = "fp8" if "fp8" in job.program.precisions else "mxfp8"
    gpus = job.system.gpu_models(job.gpus)
    able = all(gpu.flops_fp8 and (precision == "fp8" or gpu.architecture == "blackwell") for gpu in gpus)
    if precision not in job.program.precisions or job.arithmetic == "fp8" or not able:
        return []
    narrower = replace(job, precision=precision, fidelity=job.search_fidelity)
    gain = best.step_s / estimate_step(narrower, best.layout).step_s
    words = f"With --precision {precision} the same layout would run {gain:.2f}× as fast."
    return [words] if gain > 1 + _TIE and not refusal_warnings(narrower, best.layout) else []


def routing_note(best: Finalist) -> list[str]:
    """What a learned router would cost, where the plan assumes a balanced one."""
    job = best.job
    if not job.model.expert_count or job.real_routing:
        return []
    real = estimate_step(replace(job, real_routing=True, fidelity=job.search_fidelity), best.layout)
    loss = real.step_s / best.step_s - 1
    words = (
        f"The figures are for balanced routing. With a real router the same layout would take about "
        f"{format_share(loss)} longer: budget with --real-routing."
    )
    return [words] if loss > _TIE else []


def _against(best: TrainingEstimate, rivals: Sequence[TrainingEstimate]) -> str:
    """Compares with the first rival that is clearly slower: a near tie has no cause worth naming."""
    tied = [rival for rival in rivals if rival.step_s <= best.step_s * (1 + _TIE)]
    words = []
    if tied:
        words.append(
            f"The first {len(tied) + 1} layouts on {best.system.name} lie within {_TIE:.0%} of each "
            "other, which is too close to call: time a few steps of each."
        )
    for rival in rivals[len(tied) :][:1]:
        losses_s = {name: seconds - best.breakdown.get(name, 0) for name, seconds in rival.breakdown.items()}
        cause = max(losses_s, key=losses_s.__getitem__)
        same_degrees = str(rival.layout) == str(best.layout)
        name = f"{rival.layout} with the settings further down" if same_degrees else rival.layout
        words.append(
            f"{name} is {format_share(rival.step_s / best.step_s - 1)} slower: it spends "
            f"{format_time(losses_s[cause])} a step more on {cause}."
        )
    return " ".join(words)
