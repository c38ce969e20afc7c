"""One job timed over each of the four links."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpufabric.collectives.analytic.fabric import AnalyticFabric
from gpufabric.collectives.fabric import Fidelity, Groups, Pattern, Phase
from gpufabric.collectives.textbook import TextbookFabric
from gpufabric.options import checked
from gpufabric.records import Limit
from gpufabric.web.lessons.link_kinds import (
    LINK_KINDS,
    MOST_GPUS,
    NVLINK_4,
    NVLINK_5,
    LinkKind,
    machine_with,
)
from gpufabric.web.lessons.tensor_parallel import forward_pass
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.options import InferenceOptions
from gpufabric.workloads.inference.resolve import resolve
from gpufabric.workloads.model import Model

_ALL_GPUS = Groups(MOST_GPUS, MOST_GPUS)
_ACTIVATION_BYTES = 2


@dataclass(frozen=True)
class Arithmetic:
    """The textbook's time for one message: `delays` × `delay_s` + `sent_bytes` ÷ `bytes_per_s`."""

    delays: int
    delay_s: float
    sent_bytes: float
    bytes_per_s: float
    time_s: float


@dataclass(frozen=True)
class Message:
    """One message in the calibrated model. The larger of its two parts is the limit."""

    latency_s: float
    transfer_s: float
    time_s: float
    limit: Limit

    @property
    def rest_s(self) -> float:
        """The time to fill the pipeline, less what the two parts overlap."""
        return self.time_s - self.latency_s - self.transfer_s


@dataclass(frozen=True)
class LinkTime:
    link: LinkKind
    textbook_s: float
    calibrated_s: float
    arithmetic: Arithmetic
    message: Message


@dataclass(frozen=True)
class LinkRace:
    times: dict[LinkKind, LinkTime]
    fastest: LinkTime
    slowest: LinkTime
    message_bytes: float
    by_engine: bool
    """Whether the messages go by an inference engine's own all-reduce."""

    @property
    def nvlink_5_speedup(self) -> float:
        """Over NVLink 4, calibrated."""
        return self.times[NVLINK_4].calibrated_s / self.times[NVLINK_5].calibrated_s


def gradient_sync(size_bytes: int) -> LinkRace:
    """One ring all-reduce among eight GPUs."""
    return _race(Phase.of(Pattern("all_reduce", _ALL_GPUS, algorithm="ring"), size_bytes))


def decode_all_reduces(model: Model) -> LinkRace:
    """Two all-reduces per layer, for one output token at tp 8."""
    all_reduce = Phase.of(Pattern("all_reduce", _ALL_GPUS, "engine"), model.hidden_size * _ACTIVATION_BYTES)
    return _race(
        all_reduce, lambda link, fidelity: forward_pass(link, model, MOST_GPUS, 1, fidelity).communication_s
    )


def one_send(size_bytes: float) -> LinkRace:
    """From one GPU to its neighbour."""
    return _race(Phase.of(Pattern("send", Groups(2, 2)), size_bytes))


def kv_cache_bytes(model: Model, tokens: int) -> float:
    """One conversation's, in 16 bits."""
    system = machine_with(NVLINK_4)
    options = checked(InferenceOptions, {"gpus": 1, "kv_dtype": "bf16", "input_len": tokens})
    budget = Deployment(resolve(system, model, options)).budget
    return float(budget.request_bytes(tokens).sum())


def _race(phase: Phase, whole_s: Callable[[LinkKind, Fidelity], float] | None = None) -> LinkRace:
    """`whole_s` times a job that is more than one such phase."""
    times = {}
    for link in LINK_KINDS.values():
        book, real = _arithmetic(link, phase), _message(link, phase)
        job_s = (
            (whole_s(link, "textbook"), whole_s(link, "analytic")) if whole_s else (book.time_s, real.time_s)
        )
        times[link] = LinkTime(link, *job_s, book, real)
    ranked = sorted(times.values(), key=lambda each: each.calibrated_s)
    (exchange,) = phase.exchanges
    return LinkRace(times, ranked[0], ranked[-1], exchange.size_bytes, exchange.pattern.library == "engine")


def _arithmetic(link: LinkKind, phase: Phase) -> Arithmetic:
    fabric, (exchange,) = TextbookFabric(machine_with(link)), phase.exchanges
    wire = fabric.link(exchange.pattern)
    assert wire is not None  # every job here is among several GPUs
    delay_s = wire.exchange_s if exchange.pattern.library == "engine" else wire.step_s
    delays = round(float(fabric.times_s(exchange.pattern, np.zeros(1))[0]) / delay_s)
    sent_bytes = wire.volume * exchange.size_bytes
    return Arithmetic(delays, delay_s, sent_bytes, wire.bytes_per_s, fabric.time(phase).time_s)


def _message(link: LinkKind, phase: Phase) -> Message:
    fabric = AnalyticFabric(machine_with(link))
    ((exchange, option),), timing = fabric.options(phase), fabric.time(phase)
    return Message(option.delay_s, exchange.size_bytes * option.seconds_per_byte, timing.time_s, timing.limit)
