"""How a replica's tokens reach their experts: which dispatcher, and whether arithmetic hides it."""

import numpy as np

from gpufabric.collectives.dispatchers import TITLES, allowed_dispatchers, check_dispatcher
from gpufabric.collectives.fabric import Dispatcher
from gpufabric.errors import InputError
from gpufabric.workloads.compute import ACTIVATION_BYTES
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.placement import crosses_network, groups_of
from gpufabric.workloads.inference.releases import release_of, takes_deepep
from gpufabric.workloads.inference.step import Parts, total_s

LOW_LATENCY_TOKENS = 256
"""What DeepEP's low-latency mode is given room for on each rank, unless the user sets a limit."""


def dispatcher_of(job: InferenceJob, *, only_decodes: bool = False) -> Dispatcher:
    """Unasked, DeepEP serves where the experts span the network. NVLink is quicker without its start-up."""
    layout = job.layout
    if not (layout.dispatches and job.model.expert_count):
        return "all_to_all"
    if layout.dispatcher:
        return layout.dispatcher
    wanted = (job.fidelity != "textbook" and _spans_network(job)) or layout.expert_overlap
    usable = _usable(job, layout) if wanted and takes_deepep(job) else ()
    if "deepep_low_latency" in usable and (only_decodes or job.engine.switches_dispatcher):
        return "deepep_low_latency"
    return "deepep" if "deepep" in usable else "all_to_all"


def low_latency_tokens(job: InferenceJob) -> int:
    """What each rank's buffer for DeepEP's low-latency mode must hold. 0 without that mode."""
    layout = job.layout
    if dispatcher_of(job) != "deepep_low_latency":
        return 0
    return decoding_tokens(job) if job.engine.switches_dispatcher else layout.max_batch_tokens


def decoding_tokens(job: InferenceJob) -> int:
    """The same, for steps that only decode."""
    layout = job.layout
    if not layout.max_sequences:
        return LOW_LATENCY_TOKENS
    return job.engine.rank_limits(job.gpu_models[0], layout).sequences * layout.queries_per_sequence


def low_latency_buffer_bytes(job: InferenceJob) -> float:
    """Room for every expert to get all of a rank's tokens in 16 bits: sent and received, and each twice."""
    model = job.model
    return 4 * model.expert_count * low_latency_tokens(job) * model.routed_size * ACTIVATION_BYTES


def overlaps(job: InferenceJob, dispatcher: Dispatcher) -> bool:
    if dispatcher == "all_to_all" or not job.engine.overlaps_experts:
        return False
    if job.layout.expert_overlap is None:
        return _spans_network(job) and release_of(job.engine.name).overlaps(job.model)
    return job.layout.expert_overlap


def with_overlap(whole: Parts, half: Parts, exposed_share: float) -> Parts:
    """Two half batches take turns, one computing while the other's tokens travel.

    Each half reads the weights again, so an engine splits only the steps that gain by it.
    """
    split = {part: 2 * times_s for part, times_s in half.items()}
    exchange_s = split["expert_exchange"]
    hidden_s = (1 - exposed_share) * np.minimum(exchange_s, total_s(split) - exchange_s)
    split["expert_exchange"] = exchange_s - hidden_s
    gains = total_s(split) < total_s(whole)
    return {part: np.where(gains, split[part], whole[part]) for part in whole}


def check_dispatch(job: InferenceJob) -> None:
    layout, engine = job.layout, job.engine
    given = None if layout.dispatcher == "all_to_all" else layout.dispatcher
    if not (given or layout.expert_overlap):
        return
    field = "dispatcher" if given else "expert_overlap"
    pools = [pool for pool in (layout.decode_pool(), layout.prefill_pool()) if pool.dispatches]
    if not pools:
        fix = "Add --attention-dp, with ep equal to tp" if job.model.expert_count else "Omit it"
        raise InputError(
            f"{field} needs experts spread over GPUs that run their own attention. {fix}.", field=field
        )
    if given and given not in engine.dispatchers:
        choices = " or ".join(_usable(job, pools[0]))
        raise InputError(
            f"{engine.title} does not run {TITLES[given]}. Use --dispatcher {choices}.", field=field
        )
    if layout.expert_overlap and (layout.dispatcher == "all_to_all" or not engine.overlaps_experts):
        raise InputError(
            "expert_overlap needs DeepEP, under vLLM or SGLang. Choose those, or omit it.",
            field="expert_overlap",
        )
    for pool in pools:
        check_dispatcher(job.system, groups_of(pool, pool.tp), given or "deepep")


def _usable(job: InferenceJob, pool: InferenceLayout) -> tuple[Dispatcher, ...]:
    allowed = allowed_dispatchers(job.system, groups_of(pool, pool.tp))
    return tuple(name for name in allowed if name in job.engine.dispatchers)


def _spans_network(job: InferenceJob) -> bool:
    return crosses_network(job.system, job.layout.tp)
