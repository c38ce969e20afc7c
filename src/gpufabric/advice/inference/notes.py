"""What a plan says under its table: why the best layout wins, and what would gain more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpufabric.advice.inference.curves import Curve, merit
from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.inference.layouts import domain_size
from gpufabric.advice.inference.search import Findings, search
from gpufabric.errors import InputError
from gpufabric.topology.build.overrides import override
from gpufabric.units import format_number, format_share, format_time, plural
from gpufabric.workloads.inference.estimate import InferenceEstimate, estimate_inference
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.remedies import memory_needed, narrower_weights, remedies
from gpufabric.workloads.model import Model

_NOTABLE_SHARE = 0.05
_NEAR_TARGET = 1.2
"""About the error of a predicted TPOT."""
_NOTABLE_SWING = 1.25
_INTERACTIVE_TPOTS_S = (0.03, 0.05, 0.1)


@dataclass(frozen=True)
class Interactive:
    """The best layout under a TPOT target that suits people reading along."""

    tpot_s: float
    estimate: InferenceEstimate


def why_best(findings: Findings, model: Model, goal: InferenceGoal, best: InferenceEstimate) -> Iterator[str]:
    for refusal in findings.passed_over[:1]:
        yield f"The engine is {findings.base.engine.title}, since vLLM would refuse the job: {refusal.cause}."
    together = [curve for curve in findings.curves if not curve.layout.prefill_gpus]
    if best.layout.prefill_gpus:
        yield _why_disaggregated(together, best)
    else:
        yield from _against_wider(together, best)
    if best.layout.devices and not goal.devices:
        order = ", ".join(map(str, best.layout.devices))
        yield f"It takes the GPUs in the order {order}, which puts the fastest and best-joined ones together."
    yield from _with_speculation(model, goal, best)
    yield from _rack_by_rack(model, goal, best)
    yield from _quantised_into_domain(findings, model, goal, best.layout)


def interactive(
    findings: Findings, model: Model, goal: InferenceGoal, best: InferenceEstimate
) -> Interactive | None:
    """The most throughput is usually too slow for people. With no target given, find what would suit them."""
    if goal.objective != "throughput" or goal.targets or goal.concurrency is not None:
        return None
    least_s = min(curve.operation.tpot_s.min() for curve in findings.curves)
    tpot_s = next((target_s for target_s in _INTERACTIVE_TPOTS_S if least_s < target_s < best.tpot_s), None)
    if tpot_s is None:
        return None
    curve = search(findings.system, model, goal.model_copy(update={"tpot_s": tpot_s})).curves[0]
    if curve.best is None:
        return None
    return Interactive(tpot_s, estimate_inference(curve.job_at(curve.best)))


def margin_near_target(pair: Sequence[Findings], model: Model, goal: InferenceGoal) -> Iterator[str]:
    """A system that barely meets a TPOT target does so at a small load, which a slight error multiplies."""
    if len(pair) < 2 or not goal.tpot_s or goal.objective == "latency":
        return
    looser = goal.model_copy(update={"tpot_s": goal.tpot_s * _NEAR_TARGET})
    first, second = (_most_tokens_per_s(each) for each in pair)
    eased = [_most_tokens_per_s(search(each.system, model, looser)) for each in pair]
    margin = eased[0] / eased[1]
    if not 1 / _NOTABLE_SWING < margin / (first / second) < _NOTABLE_SWING:
        tpot = format_time(_NEAR_TARGET * goal.tpot_s)
        yield f"The margin hangs on the target: at a TPOT of {tpot} it is {margin:.2f}×."


def _most_tokens_per_s(findings: Findings) -> float:
    curve = findings.curves[0]
    return float(curve.tokens_per_s[curve.best or 0])


def why_nothing(findings: Findings, model: Model, goal: InferenceGoal) -> Iterator[str]:
    name = findings.system.name
    if findings.curves:
        ttft_s = min(curve.operation.ttft_s.min() for curve in findings.curves)
        quickest = min(findings.curves, key=lambda curve: curve.operation.tpot_s.min())
        yield (
            f"No layout on {name} meets {goal.targets}. At best, TTFT is "
            f"{format_time(ttft_s)}, and TPOT {format_time(quickest.operation.tpot_s.min())}, "
            f"with {quickest.layout.replica_name}. "
            "Loosen the target, or take narrower weights or faster GPUs."
        )
        yield from _quantised_into_domain(findings, model, goal, quickest.layout)
    elif findings.refused:
        yield f"No layout that fits on {name} can be launched: {findings.refused[0]}. Try another --engine."
    elif findings.too_big and not goal.must_disaggregate:
        largest = max(findings.too_big, key=lambda each: (each.replica_gpus, not each.attention_dp, each.tp))
        yield f"Nothing fits on {name}. {memory_needed(findings.base.laid_out(largest))}"
        yield from remedies(findings.base.laid_out(largest))
    elif goal.must_disaggregate:
        within = f", within {goal.targets}" if goal.targets else ""
        yield f"{name} has too few GPUs for one replica to prefill and one to decode{within}."
    else:
        yield f"No valid layout on {name} has the degrees given. Hold fewer of them fixed."


def _why_disaggregated(together: list[Curve], best: InferenceEstimate) -> str:
    words = (
        "It is disaggregated, so no prefill interrupts decoding. "
        f"Moving a request's KV cache takes {format_time(best.kv_move_s or 0)}."
    )
    rival = next(iter(together), None)
    if rival is None or rival.best is None:
        return words
    gain = best.output_tokens_per_s / rival.tokens_per_s[rival.best] - 1
    return f"{words} It serves {format_share(gain)} more than {rival.layout}, the best layout without."


def _against_wider(together: list[Curve], best: InferenceEstimate) -> Iterator[str]:
    """Why the best layout splits its layers no wider, inside a node and across the network."""
    layout, system = best.layout, best.system
    reach = system.domain_gpus or system.gpus_per_node
    wider = [curve for curve in together if curve.layout.tp > layout.tp]
    inside = [curve for curve in wider if curve.layout.tp <= reach]
    across = [curve for curve in wider if curve.layout.tp > reach >= layout.tp]
    choice = "It splits its layers no wider, since that adds traffic"
    if layout.pp > 1:
        inside.sort(key=lambda curve: curve.layout.pp > 1)
        choice = (
            f"It gives up {'wider ' if layout.tp > 1 else ''}tensor parallelism for pipeline stages, "
            "which send once per stage and not twice per layer"
        )
    for rivals, words in ((inside, choice), (across, "It keeps tensor parallelism off the network")):
        for curve in rivals[:1]:
            rival = estimate_inference(curve.job_at(curve.best or 0))
            if rival.communication_share >= best.communication_share + _NOTABLE_SHARE:
                outcome = (
                    "misses the targets" if curve.best is None else f"gives {_outcome(rival, curve.goal)}"
                )
                yield (
                    f"{words}: {rival.layout} {outcome}, with {format_share(rival.communication_share)} of "
                    f"its time spent communicating, most of it on {rival.limit.link}."
                )


def _with_speculation(model: Model, goal: InferenceGoal, best: InferenceEstimate) -> Iterator[str]:
    if goal.speculation or not model.draft_layers:
        return
    # Only the best shape is tried again, which is quick, and is the change that a user would make first.
    layout = best.layout
    held = {name: getattr(layout, name) for name in ("tp", "pp", "ep", "attention_dp")}
    held |= {f"prefill_{name}": getattr(layout, f"prefill_{name}") for name in held}
    drafting = {"speculation": "mtp", "separate_prefill": layout.prefill_gpus > 0}
    try:
        curves = search(best.system, model, goal.model_copy(update=held | drafting)).curves
    except InputError:
        return  # the engine does not speculate in this shape
    lead = "With the model's draft head at the default acceptance (--speculation mtp)"
    if not curves or curves[0].best is None:
        yield f"{lead}, this layout {'misses the targets' if curves else 'does not fit'}."
        return
    other = estimate_inference(curves[0].job_at(curves[0].best))
    gain = curves[0].merit / merit(goal, best.output_tokens_per_s, best.request_s, best.cost)
    yield (
        f"{lead}, {other.layout} gives {_outcome(other, goal)} at a TPOT of {format_time(other.tpot_s)}, "
        f"{gain:.2f}× as good."
    )


def _rack_by_rack(model: Model, goal: InferenceGoal, best: InferenceEstimate) -> Iterator[str]:
    """Ranks fill the GPUs in order, so a layout that does not tile a rack has replicas astride two."""
    system, rack_gpus = best.system, best.system.domain_gpus
    held = goal.gpus or goal.concurrency or goal.prefill_gpus
    if not rack_gpus or system.gpu_count < 2 * rack_gpus or held or goal.objective != "throughput":
        return
    racks, nodes = system.gpu_count // rack_gpus, rack_gpus // system.gpus_per_node
    for curve in search(override(system, {"nodes": nodes}), model, goal).curves[:1]:
        if racks * curve.merit > (1 + _NOTABLE_SHARE) * best.output_tokens_per_s:
            yield (
                f"Run as {racks} separate racks, each with {curve.layout}, the system gives "
                f"{format_number(racks * curve.merit)} tokens/s. Plan one with --nodes {nodes}."
            )


def _quantised_into_domain(
    findings: Findings, model: Model, goal: InferenceGoal, layout: InferenceLayout
) -> Iterator[str]:
    """`layout` is the best so far."""
    system, best_merit = findings.system, findings.curves[0].merit
    domain = domain_size(system)
    if (
        goal.tp
        or goal.pp
        or goal.must_disaggregate
        or (layout.replica_gpus <= domain and not layout.offloads)
    ):
        return
    place = f"one domain of {plural(domain, 'GPU')}" if domain > 1 else "one GPU"
    job = findings.base.laid_out(layout)
    for weights in narrower_weights(job, job.gpu_models[0]):
        narrower = search(
            system, model, goal.model_copy(update={"weights": weights, "separate_prefill": False})
        )
        inside = _best_inside(narrower, domain)
        if inside is not None and inside.best is not None and inside.merit > best_merit:
            estimate = estimate_inference(inside.job_at(inside.best))
            gain = f"{inside.merit / best_merit:.2f}× as good" if best_merit else "within the targets"
            yield (
                f"In {weights.name} the model fits inside {place}, so no replica crosses a slower link: "
                f"{estimate.layout} gives {_outcome(estimate, goal)}, {gain} (--weights {weights.name}). "
                "Check the quantised model's quality."
            )
            return


def _best_inside(findings: Findings, domain: int) -> Curve | None:
    """The best layout in one domain, unless it fits only by squeezing the engine's memory."""
    inside = (curve for curve in findings.curves if curve.layout.replica_gpus <= domain)
    return next((c for c in inside if not c.layout.offloads and not c.service.decode.budget.squeezed), None)


def _outcome(estimate: InferenceEstimate, goal: InferenceGoal) -> str:
    if goal.objective == "latency":
        return f"an end-to-end latency of {format_time(estimate.request_s)}"
    return f"{format_number(estimate.output_tokens_per_s)} tokens/s"
