"""What a search returns, for training and for inference alike."""

from dataclasses import dataclass, field
from typing import Annotated, Generic, TypeVar

from pydantic import PlainSerializer

from gpufabric.records import Record
from gpufabric.topology.system import System

Layout = TypeVar("Layout")
Estimate = TypeVar("Estimate")


@dataclass(frozen=True)
class Candidate(Record, Generic[Layout, Estimate]):
    """One way to run a job."""

    system: System
    layout: Layout
    # pydantic does not fill in type parameters, and would guess at the estimate's fields.
    estimate: Annotated[Estimate, PlainSerializer(lambda estimate: estimate.to_dict())]
    launch: str
    """The shell command that starts it."""
    benchmark: str = field(default="", kw_only=True)
    """The commands that measure it, for `doctor` and `calibrate`. Empty where they cannot read the result."""


@dataclass(frozen=True)
class RuledOut:
    """Layouts that were dropped for one reason."""

    count: int
    reason: str


@dataclass(frozen=True)
class Plan(Record, Generic[Layout, Estimate]):
    candidates: tuple[Candidate[Layout, Estimate], ...]
    """Best first. Empty where nothing fits or meets the targets; `notes` then says what would."""
    evaluated: int
    ruled_out: tuple[RuledOut, ...]
    notes: tuple[str, ...]
    """Why the best one wins, and what change would gain more."""
    assumptions: tuple[str, ...]

    @property
    def systems(self) -> list[System]:
        """Those that have a candidate, best first."""
        return list({each.system.name: each.system for each in self.candidates}.values())
