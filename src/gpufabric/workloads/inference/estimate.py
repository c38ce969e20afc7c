"""The estimate of one inference job."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpufabric.records import Band, Limit, Record
from gpufabric.topology.system import System
from gpufabric.workloads.cost import Cost, job_cost
from gpufabric.workloads.inference.bands import band_of
from gpufabric.workloads.inference.confidence import caveats, ram_warnings, warnings_of
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.limit import limit_of
from gpufabric.workloads.inference.memory import MemoryBill
from gpufabric.workloads.inference.refusals import refusal_warnings
from gpufabric.workloads.inference.remedies import memory_needed, remedies
from gpufabric.workloads.inference.service import Service, deploy


@dataclass(frozen=True)
class InferenceEstimate(Record):
    """Times are means over requests; rates and counts are for all GPUs."""

    system: System
    model: str
    layout: InferenceLayout
    gpus: int
    ttft_s: float
    """Mean time to first token (TTFT) when all clients start together. Queueing is included."""
    steady_ttft_s: float
    """The same, once requests arrive spread out."""
    tpot_s: float
    """Time per output token (TPOT), after the first."""
    request_s: float
    output_tokens_per_s: float
    requests_per_s: float
    running_requests: int
    communication_share: float
    """Of `tpot_s`."""
    prompts_share: float
    """Of `tpot_s`, what goes to other requests' prompts."""
    kv_move_s: float | None
    """From prefill to decode, in a disaggregated job."""
    breakdown: dict[str, float]
    """The parts of `tpot_s`."""
    memory_bytes: float
    """What the fullest GPU needs."""
    memory: MemoryBill
    fits: bool
    remedies: tuple[str, ...]
    """For a job that does not fit: what it needs, then the changes that would fit it, smallest first."""
    limit: Limit
    cost: Cost | None
    band: Band | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    accepted_tokens: float = 1.0
    """The mean tokens that a request gains in a step."""


def estimate_inference(job: InferenceJob, defaults: Iterable[str] = ()) -> InferenceEstimate:
    """`defaults` are the sentences that say which options were filled in."""
    system, model, layout, service = job.system, job.model, job.layout, deploy(job)
    operation = service.operate(
        np.array([math.inf if layout.concurrency == "max" else layout.concurrency], float)
    )
    tpot_s, ttft_s = float(operation.tpot_s[0]), float(operation.ttft_s[0])
    requests_per_s = float(operation.requests_per_s[0])
    tokens_per_s = requests_per_s * layout.output_len
    talking = float(operation.communication_s[0]) / tpot_s
    breakdown: dict[str, float] = {part: float(times_s[0]) for part, times_s in operation.parts.items()}
    for rare in ("preempted", "uploads"):
        if breakdown.get(rare) == 0:
            del breakdown[rare]
    memory = _memory(service, float(operation.running[0]))
    useful_share = 1 - talking - breakdown.get("pipeline_wait", 0) / tpot_s
    found = (
        *defaults,
        *caveats(system, service, job.fidelity),
        *model.assumptions,
        *system.assumptions,
    )
    return InferenceEstimate(
        system=system,
        model=model.name,
        layout=layout,
        gpus=layout.gpus,
        ttft_s=ttft_s,
        steady_ttft_s=float(operation.steady_ttft_s[0]),
        tpot_s=tpot_s,
        request_s=ttft_s + tpot_s * (layout.output_len - 1),
        output_tokens_per_s=tokens_per_s,
        requests_per_s=requests_per_s,
        running_requests=round(float(operation.running[0])),
        communication_share=talking,
        prompts_share=float(operation.prompts_s[0]) / tpot_s,
        kv_move_s=float(service.handover.times_s(layout.input_len)[0]) if service.handover else None,
        breakdown=breakdown,
        memory_bytes=memory.total_bytes,
        memory=memory,
        fits=service.fits,
        remedies=_remedies(service),
        limit=limit_of(service, operation),
        cost=job_cost(system, layout.gpus, tokens_per_s=tokens_per_s, useful_share=useful_share),
        band=band_of(service),
        assumptions=found,
        warnings=(
            *refusal_warnings(service),
            *warnings_of(model, layout.request_tokens),
            *ram_warnings(service, memory.host_bytes),
        ),
        accepted_tokens=service.decode.accepted_tokens,
    )


def _memory(service: Service, running: float) -> MemoryBill:
    layout, replica = service.layout, service.decode
    if not service.prefill.fits:
        return service.prefill.budget.bill(1, layout.request_tokens)
    requests = max(running / layout.replicas, 1)
    # One request alone grows to its full length; many are at all stages of theirs.
    grown = max(replica.engine.reserved_output, 1 / requests)
    tokens = layout.input_len + grown * layout.output_len
    return replica.budget.bill(min(requests, max(replica.budget.requests(tokens)[0], 1)), tokens)


def _remedies(service: Service) -> tuple[str, ...]:
    if service.fits:
        return ()
    pool = (service.prefill if service.decode.fits else service.decode).job
    subject = ("The prefill replicas do not fit.",) if service.decode.fits else ()
    return (*subject, memory_needed(pool), *remedies(pool))
