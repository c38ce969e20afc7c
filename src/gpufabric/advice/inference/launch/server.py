"""One server of a launch."""

import math
import shlex
from dataclasses import dataclass
from typing import Literal

from gpufabric.advice.launch.shell import required
from gpufabric.workloads.inference.deployment import Deployment
from gpufabric.workloads.inference.layout import InferenceLayout
from gpufabric.workloads.inference.releases import Release, release_of
from gpufabric.workloads.model import Model

SIXTEEN_BITS = {"bf16": "bfloat16", "fp16": "float16"}
SIDE_PORT = "$((port + 1))"
"""Where a server of a disaggregated job arranges the moves of KV caches."""


@dataclass(frozen=True)
class Server:
    replica: Deployment
    running: int
    """The most requests that one replica runs at once."""
    context: int
    """The longest request that it accepts."""
    role: Literal["prefill", "decode"] | None = None
    hands_over_in_rack: bool = False
    """Whether KV caches move between nodes that one NVLink domain joins."""
    copies: int = 1
    """The replicas that the engine itself runs side by side."""
    host: str = "127.0.0.1"
    port: str | None = None
    """Both are shell words. Without a port it takes the engine's default."""

    @property
    def model(self) -> Model:
        return self.replica.job.model

    @property
    def release(self) -> Release:
        return release_of(self.layout.engine)

    @property
    def nodes(self) -> int:
        """With several, the script sets `head` to the first's number, and `rank` to its own among them."""
        return math.ceil(self.layout.replica_gpus / self.replica.system.gpus_per_node)

    @property
    def started_by_mpi(self) -> bool:
        """Whether a server's first node starts its work on the others."""
        return self.layout.engine == "trtllm"

    @property
    def layout(self) -> InferenceLayout:
        return self.replica.layout

    @property
    def rank_running(self) -> int:
        return math.ceil(self.running / self.layout.schedulers)

    @property
    def converts(self) -> bool:
        """Whether the engine turns the checkpoint into the wanted format as it loads."""
        wanted = self.layout.weights
        to_fp8 = wanted == "fp8" and self.layout.engine != "trtllm"
        return (
            self.model.weights in SIXTEEN_BITS
            and wanted != self.model.weights
            and (to_fp8 or wanted in SIXTEEN_BITS)
        )

    @property
    def checkpoint(self) -> str | None:
        usable = self.layout.weights == self.model.weights or self.converts
        return (
            self.model.checkpoint
            if usable and self.model.is_gguf == self.replica.engine.layer_split
            else None
        )

    @property
    def model_word(self) -> str:
        if self.checkpoint:
            return shlex.quote(self.checkpoint)
        weights = self.model.weights if self.converts else self.layout.weights
        kind = "GGUF file" if self.replica.engine.layer_split else "checkpoint"
        return required("MODEL", f"a {kind} in {weights}")

    @property
    def uneven_layers(self) -> str | None:
        """Each stage's layers, where unlike cards call for more than the engine's even split."""
        pipeline = self.replica.pipeline
        return ",".join(map(str, pipeline.layer_counts)) if len(set(pipeline.memory_bytes)) > 1 else None
