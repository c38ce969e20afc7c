"""What a search for a fleet finds."""

from dataclasses import dataclass
from typing import Literal

from gpufabric.advice.plan import Candidate, Plan
from gpufabric.advice.standings import SystemComparison
from gpufabric.catalog.instances import Instance
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.serving.results import ServingResult

Target = Literal["TTFT", "TPOT"]
Cause = Literal["dearer", "too_slow", "memory", "network", "options"]


@dataclass(frozen=True)
class TokenPrices:
    """The bill, split as APIs split it. The two add up to the bill while the demand lasts."""

    usd_per_million_input_tokens: float
    """Over all input tokens, the cached ones included."""
    usd_per_million_output_tokens: float


@dataclass(frozen=True)
class FleetCandidate(Candidate[InferenceLayout, ServingResult]):
    """Its system has the nodes that it needs, and its estimate is the replay that checked it."""

    cells: int
    """Equal parts that share the demand and nothing else, each in one NVLink domain. One was replayed."""
    bound_by: tuple[Target, ...]
    """The targets that are missed with a replica fewer."""
    prices: TokenPrices | None


@dataclass(frozen=True)
class Loser:
    """A kind of node, or one layout on it, that is not on the short list."""

    system: str
    layout: str | None
    cause: Cause
    """`dearer` misses a target for the money, and `too_slow` at any size."""
    missed: tuple[Target, ...]
    reason: str


@dataclass(frozen=True)
class Slowdown:
    """The best fleet's layout, sized again in case every step takes longer than predicted."""

    factor: float
    is_measured: bool
    """Whether the factor is the upper edge of an error band. Otherwise it is assumed."""
    nodes: int | None
    """None where no count holds the targets."""
    usd_per_hour: float | None


@dataclass(frozen=True)
class FleetPlan(Plan[InferenceLayout, ServingResult]):
    candidates: tuple[FleetCandidate, ...]
    """The short list, best first."""
    model: str
    rate: float
    ttft_s: float | None
    tpot_s: float | None
    losers: tuple[Loser, ...] = ()
    """The nearest first. `ruled_out` counts them."""
    slowdown: Slowdown | None = None
    instances: tuple[Instance, ...] = ()
    """In a search of the catalog, the instance of each candidate, with its price's date."""
    comparison: SystemComparison | None = None
    """Where several systems were named."""
