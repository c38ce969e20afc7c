"""GPU memory as the engines budget it: weights, a reserve, and the rest for the KV cache."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpufabric.arrays import Floats
from gpufabric.units import GB
from gpufabric.workloads.compute import Values
from gpufabric.workloads.inference.dispatch import low_latency_buffer_bytes
from gpufabric.workloads.inference.host import SYSTEM_RESERVE_BYTES, ram_bytes
from gpufabric.workloads.inference.job import InferenceJob
from gpufabric.workloads.inference.stages import Pipeline, pipeline_of

SQUEEZED_SHARE = 0.95
"""What users give an engine when its default budget leaves no room for one request."""
_SQUEEZED_RESERVE_BYTES = GB
_LONGEST_CONTEXT = 10**8
_LENGTHS_PER_ROUND = 512


@dataclass(frozen=True)
class MemoryBill:
    """The memory of a replica's fullest GPU."""

    weights_bytes: float
    kv_cache_bytes: float
    """What the running requests hold, recurrent states included."""
    runtime_bytes: float
    """Activations, buffers and CUDA graphs."""
    usable_bytes: float
    """The most that the three may add up to."""
    gpu_bytes: float
    host_bytes: float
    """What is left on the CPU: layers with their part of the KV cache, and experts."""
    max_requests: int
    """Requests of this length that one replica's KV cache holds."""
    kv_tokens: int
    """One replica's KV cache in tokens, as vLLM counts it: the requests that it holds × their length."""
    longest_context: int
    """The most tokens of one request that the cache holds, up to the model's own limit."""

    @property
    def total_bytes(self) -> float:
        return self.weights_bytes + self.kv_cache_bytes + self.runtime_bytes


@dataclass(frozen=True, eq=False)
class Budget:
    """Arrays hold one GPU of each stage."""

    pipeline: Pipeline
    schedulers: int
    weights_bytes: Floats
    runtime_bytes: float
    kv_bytes: Floats
    """Negative where the weights do not fit."""
    max_context: int | None
    prefix_tokens: float
    """Those that all requests begin with, and that each rank holds once."""
    host_room_bytes: float
    """The RAM that offloaded weights and caches may take. Infinite where its size is unknown."""
    squeezed: bool = False

    @property
    def on_gpus(self) -> "Budget":
        """Were the RAM no limit."""
        return replace(self, host_room_bytes=math.inf)

    def request_bytes(self, tokens: Values) -> Floats:
        """The cache of one request on a GPU of each stage (rows), at each length (columns)."""
        return self.pipeline.cache_bytes(np.atleast_1d(tokens))

    @cached_property
    def shareable_bytes(self) -> Floats:
        """What requests share of each token of a prefix, as a column. Windows and states stay their own."""
        return np.diff(self.request_bytes(np.array([1.0, 2.0]) * _LONGEST_CONTEXT)) / _LONGEST_CONTEXT

    def _prefix_bytes(self, tokens: Values) -> Values:
        return self.shareable_bytes * np.minimum(self.prefix_tokens, tokens) if self.prefix_tokens else 0.0

    def requests(self, tokens: Values) -> Floats:
        """How many requests of each length one replica holds."""
        held: Floats = np.floor(self._room(tokens, self._prefix_bytes(tokens)))
        return held * self.schedulers

    def _room(self, tokens: Values, shared_bytes: Values = 0.0) -> Floats:
        """Requests of each length in one rank's cache, with their fraction."""
        own_bytes = np.maximum(self.request_bytes(tokens) - shared_bytes, 1)
        by_stage = (self.kv_bytes[:, None] - shared_bytes) / own_bytes
        room: Floats = by_stage.min(axis=0)
        if self.pipeline.host_bytes:
            on_host = np.maximum(self.pipeline.host_cache_bytes(np.atleast_1d(tokens)), 1)
            room = np.minimum(room, (self.host_room_bytes - self.pipeline.host_bytes) / on_host)
        return np.maximum(room, 0)

    @cached_property
    def longest_context(self) -> int:
        """Searched for, since windows and recurrent states keep the cache from growing in proportion."""
        held, most = 0, self.max_context or _LONGEST_CONTEXT
        while held < most:
            lengths = np.ceil(np.linspace(held + 1, most, _LENGTHS_PER_ROUND))
            fitting = self._room(lengths) >= 1
            held = int(lengths[fitting].max(initial=held))
            most = int(lengths[~fitting].min(initial=most + 1)) - 1
        return held

    def holds(self, tokens: int) -> bool:
        return bool(self.requests(tokens)[0] >= 1)

    def bill(self, requests: float, tokens: float) -> MemoryBill:
        pipeline = self.pipeline
        shared = self._prefix_bytes(tokens)
        used = (shared + (self.request_bytes(tokens) - shared) * np.ceil(requests / self.schedulers))[:, 0]
        stage = np.argmax(used - self.kv_bytes)
        fixed = float(self.weights_bytes[stage]) + self.runtime_bytes
        return MemoryBill(
            weights_bytes=float(self.weights_bytes[stage]),
            kv_cache_bytes=float(used[stage]),
            runtime_bytes=self.runtime_bytes,
            usable_bytes=fixed + float(self.kv_bytes[stage]),
            gpu_bytes=float(pipeline.memory_bytes[stage]),
            host_bytes=pipeline.host_bytes
            + requests * float(pipeline.host_cache_bytes(np.array([tokens]))[0]),
            max_requests=int(self.requests(tokens)[0]),
            kv_tokens=int(self._room(tokens)[0] * tokens) * self.schedulers,
            longest_context=self.longest_context,
        )


def fits(job: InferenceJob) -> bool:
    """Whether the weights leave room for one whole request."""
    return budget_of(job, pipeline_of(job)).holds(job.layout.request_tokens)


def budget_of(job: InferenceJob, pipeline: Pipeline) -> Budget:
    """At the share that the user gave. Without one, the default is raised if it holds no request."""
    model, layout, engine = job.model, job.layout, job.engine
    weights, memory = _weights_bytes(job, pipeline), pipeline.memory_bytes
    buffer_bytes = low_latency_buffer_bytes(job)
    reserve = engine.reserve_on(pipeline.gpus[-1], layout, model.vocab_size) + buffer_bytes
    share, free = layout.memory_share or engine.memory_share, memory - weights - reserve
    if share is None:
        kv_bytes = free
    elif engine.share_of == "free":
        kv_bytes = np.minimum(share * free, free)
    elif engine.share_of == "static":
        # The reserve gets what the share leaves, and cannot run on nothing.
        reserve = max(min(reserve, (1 - share) * float(memory.min())), _SQUEEZED_RESERVE_BYTES + buffer_bytes)
        kv_bytes = np.minimum(share * memory, memory - reserve) - weights
    else:
        kv_bytes = share * memory - weights - reserve
    if calibration := job.system.calibration_for(engine.name):
        extra = max(calibration.extra_reserve_bytes, -reserve)
        reserve, kv_bytes = reserve + extra, kv_bytes - extra
    prefix = layout.cached_share * layout.input_len
    host_room = (ram_bytes(job.system) or math.inf) - SYSTEM_RESERVE_BYTES
    budget = Budget(
        pipeline, layout.schedulers, weights, reserve, kv_bytes, model.max_context, prefix, host_room
    )
    if layout.memory_share or engine.layer_split or budget.holds(layout.request_tokens):
        return budget
    reserve = _SQUEEZED_RESERVE_BYTES + engine.tp_reserve_on(pipeline.gpus[-1], layout.tp) + buffer_bytes
    kv_bytes = SQUEEZED_SHARE * memory - weights - reserve
    return replace(budget, runtime_bytes=reserve, kv_bytes=kv_bytes, squeezed=True)


def _weights_bytes(job: InferenceJob, pipeline: Pipeline) -> Floats:
    model, layout = job.model, job.layout
    weights = pipeline.layer_bytes.copy()
    weights[-1] += pipeline.head_bytes
    # llama.cpp looks the input embeddings up on the CPU, and keeps a vision tower in a file of its own.
    if not job.engine.layer_split:
        weights[0] += model.vision_bytes * layout.schedulers / layout.tp
        if not (model.tied_embeddings and layout.pp == 1):
            weights[0] += pipeline.embeddings_bytes
    if job.draft and pipeline.draft:
        if layout.speculation == "mtp":  # it borrows the model's own tables
            weights[-1] += pipeline.draft.layer_bytes[0] * model.draft_layers
        else:
            weights[-1] += _weights_bytes(job.draft, pipeline.draft)[0]
    return weights
