"""A whole job: its replicas that decode, and any that only prefill."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpufabric.arrays import Floats
from gpufabric.catalog.constants import Constants
from gpufabric.topology.system import System
from gpufabric.workloads.inference.batching import Load, Operation, operate
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.disaggregated import Handover, handover_of, operate_disaggregated
from gpufabric.workloads.inference.dispatch import decoding_tokens, dispatcher_of
from gpufabric.workloads.inference.faults import slowed_replicas
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.layout import InferenceLayout


@dataclass(frozen=True, eq=False)
class Spared:
    """The replicas that no faulty link slows."""

    service: "Service"
    """The job on the healthy system."""
    slowed: tuple[frozenset[int], frozenset[int]]
    """The others, among those that decode and those that only prefill."""
    slowed_share: float


@dataclass(frozen=True, eq=False)
class Service:
    job: InferenceJob
    decode: Deployment
    prefill: Deployment
    """The same object as `decode`, unless the job is disaggregated."""
    handover: Handover | None
    spared: Spared | None = None
    """Where there are any, the fields above describe the slowest of the others."""

    @property
    def layout(self) -> InferenceLayout:
        return self.job.layout

    @property
    def fits(self) -> bool:
        return self.decode.fits and self.prefill.fits

    def operate(self, concurrency: Floats, batch_tokens: Floats | None = None) -> Operation:
        """The job at each count of requests in flight, over all replicas. Infinity is an offline job."""
        slowest, spared = self._operate(concurrency, batch_tokens), self.spared
        if spared is None:
            return slowest
        return slowest.beside(spared.service.operate(concurrency, batch_tokens), spared.slowed_share)

    def with_constants(self, constants: Constants) -> "Service":
        """The job under other constants than the catalog's, as a fit tries them."""
        return self.with_each(lambda replica: replica.with_constants(constants))

    def with_each(self, change: Callable[[Deployment], Deployment]) -> "Service":
        """The job with each kind of its replicas changed."""
        decode = change(self.decode)
        spared = self.spared and replace(self.spared, service=self.spared.service.with_each(change))
        if self.handover is None:
            return Service(self.job, decode, decode, None, spared)
        return Service(self.job, decode, change(self.prefill), replace(self.handover, decode=decode), spared)

    def _operate(self, concurrency: Floats, batch_tokens: Floats | None) -> Operation:
        layout = self.layout
        if self.handover is not None:
            return operate_disaggregated(layout, self.prefill, self.handover, concurrency)
        busy = np.minimum(concurrency, layout.replicas)
        one = operate(
            self.decode, Load(layout.input_len, layout.output_len, concurrency / busy, batch_tokens)
        )
        return replace(one, running=one.running * busy, requests_per_s=one.requests_per_s * busy)


def deploy(job: InferenceJob) -> Service:
    layout = job.layout
    pool = layout.decode_pool()
    if not layout.prefill_gpus and layout.concurrency != "max" and layout.concurrency < layout.replicas:
        # Idle replicas leave their share of the links to the busy ones.
        pool = replace(pool, gpus=layout.concurrency * layout.replica_gpus)
    pool = replace(pool, concurrency="max")
    if not layout.prefill_gpus:
        replica = _deployment(job.laid_out(pool))
        return Service(job, replica, replica, None, _spared(job, pool))
    decode = decoder_of(job.laid_out(pool))
    prefill = prefiller_of(job.laid_out(replace(layout.prefill_pool(), concurrency="max")))
    return Service(job, decode, prefill, handover_of(layout, prefill, decode), _spared(job, layout))


def _spared(job: InferenceJob, busy: InferenceLayout) -> Spared | None:
    if not job.system.faults:
        return None
    slowed = decoding, prefilling = slowed_replicas(job.system, busy)
    share = max(len(decoding) / busy.replicas, len(prefilling) / max(busy.prefill_replicas, 1))
    if share == 1:
        return None
    return Spared(deploy(replace(job, system=_healthy(job.system))), slowed, share)


@lru_cache(maxsize=16)
def _healthy(system: System) -> System:
    return replace(system, faults=())


def decoder_of(job: InferenceJob) -> Deployment:
    """A replica of this layout that only decodes."""
    if dispatcher_of(job, only_decodes=True) == "deepep_low_latency":
        job = job.varied(dispatcher="deepep_low_latency", max_batch_tokens=decoding_tokens(job))
    return _deployment(job if job.engine.decoders_keep_prefixes else job.varied(cached_share=0.0))


def prefiller_of(job: InferenceJob) -> Deployment:
    """A replica of this layout that only prefills. Prompts gain nothing from DeepEP's low-latency mode."""
    return _deployment(job.varied(dispatcher="deepep") if dispatcher_of(job) == "deepep_low_latency" else job)


_deployment = lru_cache(maxsize=256)(Deployment)
