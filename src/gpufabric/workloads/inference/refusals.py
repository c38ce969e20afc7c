"""Why an engine would not run a job as it is predicted. Such a job is estimated, but gets no launch."""

from collections.abc import Iterator, Mapping

from gpufabric.workloads.inference.disaggregated import pool_ranks
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.releases import release_of
from gpufabric.workloads.inference.service import Service
from gpufabric.workloads.inference.split_rules import HANDOVER_RULES, REPLICA_RULES, Rule
from gpufabric.workloads.model import Model
from gpufabric.workloads.refusal import Refusal


def refusal_warnings(service: Service) -> tuple[str, ...]:
    job = service.job
    found = dict.fromkeys((*job_refusals(job), *split_refusals(service)))
    return tuple(each.warning(release_of(job.engine.name).release) for each in found)


def can_serve(service: Service, request_tokens: int) -> bool:
    """Whether the engine would start, and take a request so long."""
    return within_context(service.job.model, request_tokens) and not refusal_warnings(service)


def within_context(model: Model, request_tokens: int) -> bool:
    return not model.max_context or request_tokens <= model.max_context


def job_refusals(job: InferenceJob) -> Iterator[Refusal]:
    """Those that hold whatever the split. For each GPU, the first says enough."""
    release, model, layout = release_of(job.engine.name), job.model, job.layout
    for gpu in job.gpu_models:
        if gpu.vendor not in release.vendors:
            is_amd = gpu.vendor == "amd"
            fix = "Use --engine vllm." if is_amd else "Its maker's port of vLLM has flags of its own."
            yield Refusal(f"it does not run on the {gpu.title}", fix)
        elif found := next((each for each in release.refuses if each.holds(gpu, model, layout)), None):
            cause = found.cause.format(gpu=gpu.title, model=model.name, weights=layout.weights)
            yield Refusal(cause, found.fix)


def split_refusals(service: Service) -> Iterator[Refusal]:
    for replica in dict.fromkeys((service.decode, service.prefill)):
        yield from replica_refusals(replica.job)
    if service.layout.prefill_gpus:
        yield from handover_refusals(service.job)
    if _straddles_nodes(service.layout, service.job.system.gpus_per_node):
        yield Refusal(
            "it does not take a replica with unequal shares of several nodes",
            "Make tp × pp a divisor or a multiple of a node's GPUs.",
        )


def replica_refusals(pool: InferenceJob) -> Iterator[Refusal]:
    return _broken(REPLICA_RULES, pool)


def handover_refusals(job: InferenceJob) -> Iterator[Refusal]:
    return _broken(HANDOVER_RULES, job)


def _broken(rules: Mapping[str, Rule], job: InferenceJob) -> Iterator[Refusal]:
    for name in release_of(job.engine.name).rules:
        if name in rules and (found := rules[name](job)):
            yield Refusal(f"it does not take {found[0]}", found[1])


def _straddles_nodes(layout: InferenceLayout, node: int) -> bool:
    for pool, ranks in zip((layout.prefill_pool(), layout), pool_ranks(layout), strict=True):
        size = pool.replica_gpus
        # Where replicas lie in their nodes repeats after so many.
        for first in ranks[: size * node : size]:
            if first % node + size > node and (first % node or size % node):
                return True
    return False
