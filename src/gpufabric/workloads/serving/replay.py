"""A replay from start to finish: the job resolved, run, and summed up."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpufabric.errors import InputError
from gpufabric.records import Limit, Progress
from gpufabric.topology.system import System
from gpufabric.units import format_number, format_share, plural
from gpufabric.workloads.cost import job_cost
from gpufabric.workloads.inference.confidence import ram_warnings, warnings_of
from gpufabric.workloads.inference.estimate import estimate_inference
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.options import InferenceOptions
from gpufabric.workloads.inference.refusals import refusal_warnings
from gpufabric.workloads.inference.resolve import job_defaults, layout_defaults, resolve
from gpufabric.workloads.inference.service import deploy
from gpufabric.workloads.model import Model
from gpufabric.workloads.serving.cluster import Twins, clusters_of
from gpufabric.workloads.serving.delays import Delays, GivenDelays, SimulatedDelays
from gpufabric.workloads.serving.engine import NO_USERS, Served, Users, serve
from gpufabric.workloads.serving.options import LoadOptions
from gpufabric.workloads.serving.results import ServingResult
from gpufabric.workloads.serving.targets import attainment, highest_rate, holds, latency_of
from gpufabric.workloads.serving.trace import RequestTrace

_NETWORK_BOUND = 0.25
_KEEPING_UP = 0.9


@dataclass(frozen=True, eq=False)
class Replay:
    system: System
    model: Model
    trace: RequestTrace
    options: InferenceOptions
    load: LoadOptions
    given_delays: GivenDelays | None = None
    delays_progress: Progress | None = None
    """Of the packet engine, which under a background load runs before any request does."""

    @cached_property
    def _sized_options(self) -> InferenceOptions:
        means = {name: round(float(getattr(self.trace, name).mean())) for name in ("input_len", "output_len")}
        return self.options.model_copy(update=means | {"concurrency": self.options.concurrency or "max"})

    @cached_property
    def job(self) -> InferenceJob:
        return resolve(self.system, self.model, self._sized_options)

    @cached_property
    def _twins(self) -> Twins:
        service = deploy(self.job)
        if not all(replica.budget.holds(1) for replica in (service.decode, service.prefill)):
            raise InputError(" ".join(estimate_inference(self.job).remedies), field="tp")
        return clusters_of(self.system, service, self.trace, self._delays, self.load.seed)

    @property
    def _delays(self) -> Delays | None:
        if self.given_delays or self.load.background == "idle":
            return self.given_delays
        return SimulatedDelays(self.system, self.load.other_traffic, self.load.seed, self.delays_progress)

    @cached_property
    def _users(self) -> Users:
        wanted = self.options.concurrency
        if wanted is None:
            return NO_USERS
        if wanted == "max" or wanted >= len(self.trace):
            return Users(len(self.trace))
        return Users(wanted, ramp_s=wanted / estimate_inference(self.job).requests_per_s)

    @property
    def _offered_rate(self) -> float | None:
        return None if self._users.count else self._timed_trace.rate

    @cached_property
    def _timed_trace(self) -> RequestTrace:
        return (
            self._served_trace.at_rate(self.load.rate, self.load.seed)
            if self.load.rate
            else self._served_trace
        )

    @cached_property
    def _served_trace(self) -> RequestTrace:
        if self.options.cached_share and self.trace.blocks:
            raise InputError(
                f"{self.trace.name} says which prompts share a prefix, in its hash_ids. Omit cached_share.",
                field="cached_share",
            )
        return replace(self.trace, common_share=self.options.cached_share or 0.0)

    def run(self, progress: Progress | None = None) -> Served:
        return serve(
            self._twins.real, self._timed_trace, users=self._users, seed=self.load.seed, progress=progress
        )

    def result(self, progress: Progress | None = None, *, search_rate: bool = True) -> ServingResult:
        served = self.run(progress)
        layout, totals, duration_s = self.job.layout, served.totals, served.duration_s
        tokens_per_s = float(self.trace.output_len.mean() * served.requests_per_s)
        utilisation = float(totals.working_gpu_s / (duration_s * layout.gpus))
        network_share = self._network_share(served, progress)
        highest = self._highest_rate(progress) if search_rate and self.load.has_target else None
        longest = int(np.max(self.trace.input_len + self.trace.output_len))
        return ServingResult(
            system=self.system,
            model=self.model.name,
            requests=self.trace.name,
            layout=layout,
            completed=int(totals.completed),
            duration_s=duration_s,
            offered_rate=self._offered_rate,
            requests_per_s=served.requests_per_s,
            output_tokens_per_s=tokens_per_s,
            ttft_s=latency_of(served.ttft_s),
            tpot_s=latency_of(served.tpot_s),
            end_to_end_s=latency_of(served.end_to_end_s),
            target=attainment(served, self.load, highest) if self.load.has_target else None,
            gpu_utilisation=utilisation,
            communication_bubble=float(totals.communication_s / totals.in_flight_s),
            network_share_of_tail=network_share,
            preemptions=int(totals.preemptions),
            prefix_reuse=float(totals.reused_tokens / self.trace.input_len.sum()),
            limit=self._limit(served, network_share),
            cost=job_cost(self.system, layout.gpus, tokens_per_s=tokens_per_s, useful_share=utilisation),
            band=None,
            assumptions=self._assumptions(),
            warnings=(
                *refusal_warnings(deploy(self.job)),
                *warnings_of(self.model, longest),
                *ram_warnings(deploy(self.job), estimate_inference(self.job).memory.host_bytes),
            ),
        )

    def _network_share(self, served: Served, progress: Progress | None) -> float:
        if self._twins.free_network is None:
            return 0.0
        free = serve(self._twins.free_network, self._timed_trace, users=self._users, progress=progress)
        return max(1 - latency_of(free.end_to_end_s).p99 / latency_of(served.end_to_end_s).p99, 0.0)

    def _highest_rate(self, progress: Progress | None) -> float:
        cluster, trace, seed = self._twins.real, self._served_trace, self.load.seed

        def holds_at(rate: float) -> bool:
            return holds(serve(cluster, trace.at_rate(rate, seed), seed=seed, progress=progress), self.load)

        flat_out = serve(cluster, trace, users=Users(len(trace)), seed=seed, progress=progress)
        return highest_rate(holds_at, flat_out.requests_per_s)

    def _limit(self, served: Served, network_share: float) -> Limit:
        in_flight = max(round(float(served.end_to_end_s.sum()) / served.duration_s), 1)
        step = estimate_inference(self.job.varied(concurrency=in_flight)).limit
        if network_share >= _NETWORK_BOUND:
            words = (
                f"The network: {format_share(network_share)} of the end-to-end p99 goes if it takes no time."
            )
            return Limit("network", words, step.link)
        offered = self._offered_rate
        started = len(self.trace) / float(np.max(served.requests["first_token_s"]))
        if offered and started < _KEEPING_UP * offered:
            return Limit(
                "capacity",
                f"Requests come at {format_number(offered)} per second and start at "
                f"{format_number(started)}, so the queue grows for as long as the load lasts. Add replicas.",
            )
        return replace(step, description=f"With {plural(in_flight, 'request')} in flight on average: {step}")

    def _assumptions(self) -> tuple[str, ...]:
        lengths = self.options if self.trace.lines is None else self._sized_options
        return (
            self._network_assumption(),
            *self.trace.assumptions,
            *job_defaults(self.job, lengths),
            *layout_defaults(self.job.layout, self._sized_options),
            *estimate_inference(self.job).assumptions,
        )

    def _network_assumption(self) -> str:
        if self._twins.free_network is None:
            return "No request crosses the network, so neither its load nor its delay has any effect."
        if self.given_delays:
            return "Each crossing of the network takes a delay drawn from the given distribution."
        if self.load.background == "idle":
            return "The network carries nothing else (--background)."
        return (
            f"Other tenants load the network: {self.load.other_traffic}. "
            "Each crossing draws its delay from the packet engine under that load."
        )
