"""What a benchmark's files say. Only the fields here leave a parser, so no key or address in a file can."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_MODEL_NAME = re.compile(r"[\w./~][\w ./~+?()-]{0,199}")


@dataclass(frozen=True)
class Stated:
    """What a file says of the job that it ran."""

    model: str | None = None
    config: Mapping[str, object] | None = None
    """The model's shape, under the keys of a `config.json`."""
    parameters: float | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    """Those of `predict_inference` or `predict_training`."""
    guesses: Mapping[str, object] = field(default_factory=dict)
    """Options that the file only suggests, and that the user's own override."""
    gpu: str | None = None
    """The product, as the driver calls it."""


@dataclass(frozen=True)
class ServerLog:
    """How an engine was started. Sizes are of one GPU, and None is what the log does not say."""

    name: str
    stated: Stated
    eager: bool | None = None
    offload_bytes: float | None = None
    weights_bytes: float | None = None
    """Without those that are offloaded."""
    kv_bytes: float | None = None
    kv_tokens: int | None = None
    """Of a whole replica."""
    no_p2p: bool = False
    sockets: bool = False


@dataclass(frozen=True)
class LlamaTest:
    """What llama-bench says beyond a serving benchmark."""

    size_bytes: float
    gpu_layers: int | None
    all_experts_on_cpu: bool
    moved_tensors: bool
    """Whether a pattern that is not understood here put tensors elsewhere."""
    lacks_gpu_backend: bool


@dataclass(frozen=True)
class ServingRun:
    """Lengths and times are means over the requests that completed."""

    name: str
    file: str
    stated: Stated
    completed: int
    failed: int | None
    input_len: float
    output_len: float
    duration_s: float | None = None
    max_concurrency: int | None = None
    rate: float | None = None
    """Requests offered per second. None where each is sent as soon as it may be."""
    all_at_once: bool = False
    """With neither of the two above: whether there was no limit, or the file does not say."""
    ttft_s: float | None = None
    tpot_s: float | None = None
    request_s: float | None = None
    output_tokens_per_s: float | None = None
    streamed: bool = True
    server: ServerLog | None = None
    llama: LlamaTest | None = None

    @property
    def failed_share(self) -> float:
        return (self.failed or 0) / (self.completed + (self.failed or 0)) if self.completed else 1.0


@dataclass(frozen=True)
class TrainingLog:
    """Figures are medians, without the warm-up."""

    name: str
    stated: Stated
    steps: int
    """How many lines they are medians of."""
    step_s: float | None = None
    tokens_per_gpu_s: float | None = None
    only_warm_up: bool = False

    def step_time_s(self, options: Mapping[str, Any]) -> float | None:
        """A rate needs the job's batch and GPUs to give a time."""
        batch, length, gpus = (options.get(name) for name in ("global_batch", "seq_len", "gpus"))
        if self.tokens_per_gpu_s and batch and length and gpus:
            return float(batch * length / (self.tokens_per_gpu_s * gpus))
        return self.step_s


@dataclass
class Benchmarks:
    serving: list[ServingRun] = field(default_factory=list)
    training: list[TrainingLog] = field(default_factory=list)
    servers: list[ServerLog] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.serving) + len(self.training) + len(self.servers)

    def extend(self, other: "Benchmarks") -> None:
        self.serving += other.serving
        self.training += other.training
        self.servers += other.servers

    @property
    def stated(self) -> list[Stated]:
        return [each.stated for kind in (self.serving, self.training, self.servers) for each in kind]


def model_name(given: object) -> str | None:
    """A URL may carry a password, and so is no name."""
    return given if isinstance(given, str) and _MODEL_NAME.fullmatch(given) else None
