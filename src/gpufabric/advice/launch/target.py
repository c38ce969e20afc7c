"""What a scheduler must give a launch."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from gpufabric.advice.launch.shell import required_variables
from gpufabric.advice.plan import Candidate
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.releases import release_of

SCRIPT = "launch.sh"

_PLACE = ("NODES", "NODE_RANK", "MASTER_ADDR")
_LONGEST_MODEL_NAME = 40
"""Kubernetes takes 63 characters for a host's name, with the pod's number."""


@dataclass(frozen=True)
class Target:
    name: str
    """Safe as a Slurm job's and as a host's."""
    nodes: int
    node_gpus: int
    vendor: str
    port: int | None
    """Where node 0 takes requests. None for training."""
    variables: dict[str, str]
    """What the user must set, with its meaning."""

    @classmethod
    def of(cls, candidate: Candidate[Any, Any]) -> Self:
        system, layout = candidate.system, candidate.layout
        serves = isinstance(layout, InferenceLayout)
        model = re.sub(r"[^a-z0-9]+", "-", candidate.estimate.model.lower())[-_LONGEST_MODEL_NAME:]
        cells = getattr(candidate, "cells", 1)
        # A script that names GPUs by their numbers needs all those below them too.
        reach = max(layout.gpus, 1 + max(layout.devices or [0])) if serves else layout.gpus
        variables = required_variables(candidate.launch)
        return cls(
            name=f"{'serve' if serves else 'train'}-{model.strip('-')}".rstrip("-"),
            nodes=cells * math.ceil(layout.gpus / cells / system.gpus_per_node),
            node_gpus=min(reach, system.gpus_per_node),
            vendor=system.gpu_models(1)[0].vendor,
            port=release_of(layout.engine).port if serves else None,
            variables={name: meaning for name, meaning in variables.items() if name not in _PLACE},
        )
