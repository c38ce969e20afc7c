"""What an estimate takes for granted."""

from gpufabric.collectives.dispatchers import TITLES, dispatcher_assumptions
from gpufabric.collectives.fabric import Fidelity
from gpufabric.collectives.textbook import ASSUMPTION
from gpufabric.topology.system import System
from gpufabric.units import format_rate, format_share
from gpufabric.workloads.calibrated import calibration_notes
from gpufabric.workloads.compute import native_arithmetic
from gpufabric.workloads.inference.bands import measured_names
from gpufabric.workloads.inference.host import SYSTEM_RESERVE_BYTES, format_ram, ram_bytes
from gpufabric.workloads.inference.memory import SQUEEZED_SHARE
from gpufabric.workloads.inference.placement import groups_of
from gpufabric.workloads.inference.refusals import within_context
from gpufabric.workloads.inference.releases import has_load_balancer
from gpufabric.workloads.inference.service import Service
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.experts import UNBALANCED_EP


def warnings_of(model: Model, request_tokens: int) -> tuple[str, ...]:
    """What may make the whole answer useless, for a job whose longest request has this many tokens."""
    if within_context(model, request_tokens):
        return model.warnings
    return (
        f"A request of {request_tokens:,} tokens is longer than the context of {model.name}, which is "
        f"{model.max_context:,}. Shorten it, or extend the context in the engine's RoPE settings.",
        *model.warnings,
    )


def ram_warnings(service: Service, host_bytes: float) -> tuple[str, ...]:
    if not host_bytes or ram_bytes(service.job.system) is not None:
        return ()
    return (
        f"It needs {format_ram(host_bytes + SYSTEM_RESERVE_BYTES)} of RAM, with {service.layout.offloaded} "
        "on the CPU. The system does not say how much it has (--ram).",
    )


def caveats(system: System, service: Service, fidelity: Fidelity) -> list[str]:
    layout, replica = service.layout, service.decode
    found = _gpu_caveats(system, service, fidelity)
    if fidelity == "textbook":
        found += [ASSUMPTION, "The GPU only reads and multiplies the weights, at its peak rates."]
    else:
        found = calibration_notes(system, layout.engine, service.job.model) + found
    if replica.budget.squeezed and replica.fits:
        found.append(
            f"{replica.engine.title}'s default memory budget leaves no room for a request, "
            f"so it is given {format_share(SQUEEZED_SHARE)} of each GPU."
        )
    elif replica.engine.share_of == "all" and not layout.memory_share:
        share = format_share(replica.engine.memory_share or 1)
        found.append(f"{replica.engine.title} is given {share} of each GPU (--memory-share).")
    if service.spared and (slowed := sum(map(len, service.spared.slowed))):
        found.append(
            f"Faulty links lie on {slowed:,} of the {layout.replicas + layout.prefill_replicas:,} replicas, "
            "which keep the pace of the slowest. Each replica gets an equal share of the requests in flight."
        )
    found += _balancer_caveats(service)
    found += _dispatch_caveats(service)
    if layout.speculation and not layout.accepted_tokens:
        found.append(
            f"A step gains {replica.accepted_tokens:.2f} tokens on average. That depends on the text, so "
            "give the figure that your engine logs (--accepted-tokens)."
        )
    if (draft := service.job.draft) and draft.weights != service.job.weights:
        found.append(f"The weights of {draft.model.name} stay in {draft.weights.name}.")
    if layout.cached_share and not replica.layout.cached_share:
        found.append(f"{replica.engine.title} sends each request's whole cache to decode, prefix included.")
    if replica.host:
        found.append(
            "The CPU has cores enough to read its RAM, whose peak is "
            f"{format_rate(replica.host.memory_bytes_per_s)} (--ram)."
        )
    return found


def _balancer_caveats(service: Service) -> list[str]:
    if service.layout.ep <= UNBALANCED_EP:
        return []
    evenly = f"the experts' GPUs as evenly busy as they are at ep {UNBALANCED_EP}"
    if has_load_balancer(service.job):
        return [f"A load balancer keeps {evenly}."]
    return [f"The traffic keeps {evenly}, although the launch has no load balancer."]


def _dispatch_caveats(service: Service) -> list[str]:
    layout, found = service.layout, []
    for pool in dict.fromkeys((service.decode, service.prefill)):
        if pool.dispatcher == "all_to_all":
            continue
        when = (
            "" if service.handover is None else "In prefill, " if pool is service.prefill else "In decode, "
        )
        if not layout.dispatcher:
            found.append(f"{when}{TITLES[pool.dispatcher]} carries tokens to their experts (--dispatcher).")
        if pool.low_latency_tokens and not layout.max_sequences:
            found.append(
                f"{when}DeepEP's buffers hold {pool.low_latency_tokens:,} tokens on each rank, which limits "
                "the requests that decode at once."
            )
        if pool.overlaps and layout.expert_overlap is None:
            found.append(
                "Two half batches overlap that exchange with arithmetic, where it pays (--expert-overlap)."
            )
        found += dispatcher_assumptions(pool.system, groups_of(pool.layout, pool.layout.tp), pool.dispatcher)
    return list(dict.fromkeys(found))


def _gpu_caveats(system: System, service: Service, fidelity: Fidelity) -> list[str]:
    layout = service.layout
    gpus = service.job.gpu_models
    wanted = service.decode.pipeline.formats.weights.arithmetic
    measured, found = measured_names("architectures"), []
    for gpu in gpus:
        if fidelity != "textbook" and gpu.architecture not in measured:
            found.append(
                f"Nothing measured inference on the {gpu.title}'s architecture; its efficiency is assumed."
            )
        if native_arithmetic(gpu, wanted) != wanted:
            found.append(f"The {gpu.title} has no {wanted} arithmetic, and unpacks the weights to 16 bits.")
    if len(gpus) > 1 and layout.gpus > layout.pp:
        found.append("Where unlike cards run the same stage, all keep the pace and memory of the weakest.")
    return found
