"""A replica on its GPUs: the one model of an engine step, which estimates, plans and replays all use."""

import copy
from dataclasses import replace

import numpy as np

from gpufabric.arrays import Floats
from gpufabric.catalog.constants import Constants, textbook_constants
from gpufabric.collectives.fidelity import fabric_for
from gpufabric.workloads.calibrated import constants_on
from gpufabric.workloads.compute import Values
from gpufabric.workloads.inference.communication import hop_of, transfers_of
from gpufabric.workloads.inference.demand import Batch
from gpufabric.workloads.inference.dispatch import dispatcher_of, low_latency_tokens, overlaps, with_overlap
from gpufabric.workloads.inference.engines import BatchLimits
from gpufabric.workloads.inference.host import host_of
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.memory import budget_of
from gpufabric.workloads.inference.placement import crosses_network
from gpufabric.workloads.inference.speculation import accepted_tokens
from gpufabric.workloads.inference.stages import pipeline_of
from gpufabric.workloads.inference.step import COMMUNICATION, EngineStep, Parts, total_s
from gpufabric.workloads.inference.work import CalibratedWork, GpuWork, TextbookWork

TOPICS = ("gpus", "inference")


class Deployment:
    """One replica of a layout that is not disaggregated. The layout's other replicas share its links."""

    def __init__(self, job: InferenceJob) -> None:
        system, model, layout, fidelity = job.system, job.model, job.layout, job.fidelity
        textbook = fidelity == "textbook"
        self.job, self.system, self.layout, self.engine = job, system, layout, job.engine
        self.fabric = fabric_for(system, fidelity)
        self.pipeline = pipeline_of(job)
        self.budget = budget_of(job, self.pipeline)
        self.dispatcher = dispatcher_of(job)
        self.low_latency_tokens = low_latency_tokens(job)
        self.overlaps = overlaps(job, self.dispatcher)
        self.transfers = transfers_of(job, self.pipeline, self.dispatcher)
        self.hop = hop_of(model, layout)
        constants = (
            textbook_constants(*TOPICS) if textbook else constants_on(system, layout.engine, model, *TOPICS)
        )
        self.constant = constants.of(self.engine.name)
        self.accepted_tokens = accepted_tokens(layout)
        self._draft = Deployment(job.draft) if job.draft else None
        if self._draft and not textbook:
            self._draft = self._draft.with_constants(constants)
        self.host = host_of(system, layout) if layout.offloads else None
        self._work: GpuWork = (
            TextbookWork(model, layout, self.pipeline, self.host)
            if textbook
            else CalibratedWork(self.pipeline, constants, self.engine, self.host)
        )

    def with_constants(self, constants: Constants) -> "Deployment":
        """The same replica under other constants than the catalog's, as a fit tries them."""
        other = copy.copy(self)
        other.constant = constants.of(self.engine.name)
        other._draft = self._draft and self._draft.with_constants(constants)
        other._work = CalibratedWork(self.pipeline, constants, self.engine, self.host)
        return other

    @property
    def fits(self) -> bool:
        """Whether the weights leave room for one whole request."""
        return self.budget.holds(self.layout.request_tokens)

    @property
    def crosses_network(self) -> bool:
        return crosses_network(self.system, self.layout.replica_gpus)

    @property
    def limits(self) -> BatchLimits:
        """The replica's tokens per step and running sequences, over all its ranks."""
        own, ranks = self.engine.rank_limits(self.pipeline.gpus[0], self.layout), self.layout.schedulers
        sequences = own.sequences
        if self.low_latency_tokens:
            sequences = min(sequences, self.low_latency_tokens // self.layout.queries_per_sequence)
        return BatchLimits(own.tokens * ranks, sequences * ranks)

    @property
    def microbatches(self) -> int:
        """The batches that the pipeline can work on at once."""
        return 1 if self.engine.layer_split else self.layout.pp

    @property
    def prefill_stages(self) -> int:
        """Those that work on successive chunks of one prompt at once. Offloading turns that off."""
        return 1 if self.layout.offloads else self.layout.pp

    def request_overhead_s(self, input_len: Values) -> Values:
        """What a request spends outside the engine's steps before its first token."""
        return self.constant("request_s") + self.constant("prompt_token_s") * input_len

    def fresh_tokens(self, input_len: Values) -> Values:
        """Those of a prompt that follow the common prefix. Its last token is always computed."""
        return np.maximum(input_len * (1 - self.layout.cached_share), 1)

    def prefill_context(self, input_len: Values) -> Values:
        """The tokens before a fresh one, on average."""
        return input_len - self.fresh_tokens(input_len) / 2

    def decode_steps(self, output_len: Values) -> Values:
        """The first token comes with the prompt, and the last step keeps no more than is asked for."""
        further, accepted = output_len - 1, self.accepted_tokens
        return np.minimum((further + (accepted - 1) / 2) / accepted, further).clip(np.minimum(further, 1))

    def steps_per_token(self, output_len: Values) -> Values:
        return np.maximum(self.decode_steps(output_len), 1) / np.maximum(output_len - 1, 1)

    def busiest(self, batch: Batch) -> Batch:
        """The part of the rank that the others wait for."""
        layout = self.layout
        chunk = float(self.fresh_tokens(layout.input_len)) if layout.cached_share else np.inf
        return self._verifying(batch).on_busiest_rank(layout.schedulers, min(layout.max_batch_tokens, chunk))

    def _verifying(self, batch: Batch) -> Batch:
        queries = self.layout.queries_per_sequence
        return replace(batch, queries_per_sequence=queries) if queries > 1 else batch

    def step(self, batch: Batch) -> EngineStep:
        batch = self._verifying(batch)
        own = self.busiest(batch)
        parts = self._pass(batch, own)
        if self.overlaps:
            half = self._pass(batch.halved(), own.halved())
            parts = with_overlap(parts, half, self.constant("overlap_exposed_share"))
        if self.job.fidelity != "textbook":
            if own.queries_per_sequence > 1:
                parts["overhead"] *= 1 + self.constant("verify_kernels") * (own.sequences > 0)
            # Each drafted token is sampled twice: by the draft, and by the model that verifies it.
            parts["overhead"] += self._sequences_s(own.sampled_sequences) * (2 * own.queries_per_sequence - 1)
        if self._draft:
            self._add_drafting(self._draft, parts, batch, own)
        if launch_s := self.constant("launch_s"):
            # DeepEP's normal mode waits for the host, so no CUDA graph covers any step that uses it.
            eager = (batch.prefill_tokens > 0) | (self.dispatcher == "deepep")
            launching_s = self.pipeline.kernels * launch_s * eager
            parts["overhead"] += np.maximum(launching_s - total_s(parts), 0)
        if self.hop is None:
            return EngineStep(parts, np.zeros_like(batch.tokens))
        # With one sequence to a batch there is nothing to split unevenly.
        uneven = (1 - 1 / self.layout.pp) * (1 - 1 / np.maximum(batch.sequences, 1))
        parts["pipeline_wait"] = self.constant("uneven_batches") * uneven * total_s(parts)
        return EngineStep(parts, self.fabric.times_s(self.hop.pattern, self.hop.size_bytes(own)))

    def _pass(self, batch: Batch, own: Batch) -> Parts:
        """The batch through each stage's layers."""
        parts = self._work.times_s(batch, own)
        for transfer in self.transfers:
            times_s = self.fabric.times_s(transfer.pattern, transfer.size_bytes(own)) * transfer.runs_in(own)
            parts[transfer.part] = parts.get(transfer.part, 0) + transfer.counts[:, None] * times_s
        return parts

    def _sequences_s(self, sequences: Floats) -> Floats:
        constant = self.constant
        each_s = constant("sequence_s") * (1 + constant("stage_bookkeeping") * (self.layout.pp - 1))
        return each_s * sequences / (1 + sequences / constant("overlapped_sequences"))

    def _add_drafting(self, draft: "Deployment", parts: Parts, batch: Batch, own: Batch) -> None:
        """The draft first reads all that the model read, and then its own tokens, one pass for each."""
        passes, last_stage = self.layout.queries_per_sequence - 1, np.eye(self.layout.pp)[:, -1:]
        first = draft._pass(batch, own)
        later = draft._pass(*(Batch.of(each.sequences, each.context, 0, 0) for each in (batch, own)))
        for part, first_s in first.items():
            under = part if part in COMMUNICATION else "drafting"
            later_s = (passes - 1) * np.minimum(batch.sequences, 1) * later[part]
            parts[under] = parts.get(under, 0) + last_stage * (first_s + later_s)
