"""The tail latency of an eight-stage pipeline, on loaded networks and with given delays."""

from functools import cache, partial
from typing import Any

from gpufabric.api.models import build_model
from gpufabric.api.serving import simulate_serving
from gpufabric.api.side_by_side import USUAL_NETWORKS
from gpufabric.api.systems import build_system
from gpufabric.catalog.gpus import find_gpu
from gpufabric.importers.models.sources import preset_model
from gpufabric.records import Progress
from gpufabric.workloads.serving.results import ServingResult

_STAGES = 8
_PASSES = 10_000
_NODES = {"gpu": "h100-sxm", "gpus_per_node": 1, "nodes": _STAGES, "nics_per_node": 1, "nic_gbps": 100}
_ONE_PASS: dict[str, Any] = {"pp": _STAGES, "input_len": 1, "output_len": 1, "concurrency": 1}
_TEXTBOOK_STAGE_S = 0.008
_TEXTBOOK_DELAYS = {"Calm": "2ms..5ms", "Congested": "90% 15ms..120ms, 10% 80ms..150ms"}


def pipeline_tails(
    background: str, load_percent: int, seed: int, progress: Progress
) -> dict[str, ServingResult]:
    """Llama 70B on each usual network, while other tenants load it."""

    furthest = 0.0

    def report(finished: int, share: float) -> None:
        """Each replay is several runs, of which the first, the packet engine's, takes nearly all the time."""
        nonlocal furthest
        furthest = max(furthest, (finished + share) / len(USUAL_NETWORKS))
        progress(furthest)

    return {
        network: simulate_serving(
            build_system(**_NODES, network=network, name="pipeline"),
            preset_model("llama-3.1-70b"),
            _PASSES,
            background=background,
            background_load=load_percent / 100,
            seed=seed,
            progress=partial(report, finished),
            **_ONE_PASS,
        )
        for finished, network in enumerate(USUAL_NETWORKS)
    }


@cache
def textbook_tails() -> dict[str, ServingResult]:
    """The model is of the size that takes each stage 8 ms to read, at two bytes per weight."""
    weights_bytes = _STAGES * _TEXTBOOK_STAGE_S * find_gpu("h100-sxm").memory_bytes_per_s
    model = build_model(parameters=round(weights_bytes / 2), layers=80, hidden_size=8192)
    return {
        name: simulate_serving(
            build_system(**_NODES), model, _PASSES, delay=delay, fidelity="textbook", **_ONE_PASS
        )
        for name, delay in _TEXTBOOK_DELAYS.items()
    }
