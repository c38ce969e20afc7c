"""What crossing the network adds to a message, as equally likely samples in rising order."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from gpufabric.arrays import Floats
from gpufabric.errors import InputError, excerpt
from gpufabric.netsim.background import Background
from gpufabric.records import Progress
from gpufabric.topology.system import System
from gpufabric.units import MIB, parse_duration

SAMPLES = 4096
_LARGEST_SIMULATED_BYTES = MIB
_LONGEST_DELAY_S = 3600
_PART = re.compile(r"(?:(\d+(?:\.\d+)?)\s*%\s*)?(.+?)(?:\s*(?:\.\.|–|-|to)\s*(\d.*))?")


class Delays(Protocol):
    @property
    def replaces_hop(self) -> bool:
        """Whether a sample is a pipeline hop's whole time, or only what load adds to the idle hop."""
        ...

    def samples_s(self, size_bytes: float) -> Floats: ...


@dataclass(frozen=True, eq=False)
class GivenDelays:
    """The user's own distribution, whatever the message's size."""

    quantiles_s: Floats
    replaces_hop = True

    def samples_s(self, size_bytes: float) -> Floats:
        return self.quantiles_s


@dataclass(frozen=True)
class SimulatedDelays:
    """The packet engine's delays under a background load, less its delay on the idle network."""

    system: System
    background: Background
    seed: int
    progress: Progress | None = field(default=None, compare=False)
    replaces_hop = False

    def samples_s(self, size_bytes: float) -> Floats:
        simulated_bytes = max(round(min(size_bytes, _LARGEST_SIMULATED_BYTES)), 1)
        added_s = _added_s(self, simulated_bytes)
        # A longer message loses bandwidth all along, but its rare stalls are no longer.
        return added_s + max(size_bytes / simulated_bytes - 1, 0) * float(np.median(added_s))


@lru_cache(maxsize=64)
def _added_s(delays: SimulatedDelays, size_bytes: int) -> Floats:
    from gpufabric.netsim.delays import message_delays

    idle_s = message_delays(delays.system, size_bytes, Background(kind="idle"), samples=1, seed=delays.seed)
    loaded_s = message_delays(
        delays.system, size_bytes, delays.background, seed=delays.seed, progress=delays.progress
    )
    return _quantiles(np.maximum(loaded_s - idle_s.min(), 0))


def _quantiles(samples_s: Floats) -> Floats:
    return np.quantile(samples_s, (np.arange(SAMPLES) + 0.5) / SAMPLES, method="inverted_cdf")


def measured_delays(samples_s: ArrayLike) -> GivenDelays:
    try:
        samples = np.asarray(samples_s, dtype=np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"Delays are numbers of seconds, not {excerpt(samples_s)}.", field="delay") from None
    if (
        isinstance(samples_s, bool)
        or not samples.size
        or not np.all((samples >= 0) & (samples <= _LONGEST_DELAY_S))
    ):
        raise InputError("Give at least one delay, each from 0 seconds to an hour.", field="delay")
    return GivenDelays(_quantiles(samples))


def parse_delays(text: str) -> GivenDelays:
    """`3ms`, the uniform range `2ms..5ms`, or a mixture: `90% 15ms..120ms, 10% 80ms..150ms`."""
    example = "3ms, 2ms..5ms, or '90% 15ms..120ms, 10% 80ms..150ms'"
    parts = [_PART.fullmatch(part.strip()) for part in text[:1000].split(",")]
    shares = [float(part[1] or 100) for part in parts if part]
    if len(shares) < len(parts) or abs(sum(shares) - 100) > 0.5:
        raise InputError(
            f"The shares of the delay {excerpt(text)} must add up to 100%. Write it like {example}.",
            field="delay",
        )
    points = []
    for part, share in zip(filter(None, parts), shares, strict=True):
        low_s, high_s = (parse_duration(end or part[2], field="delay") for end in (part[2], part[3]))
        points.append(np.linspace(low_s, high_s, round(share * 1000)))
    return measured_delays(np.concatenate(points))
