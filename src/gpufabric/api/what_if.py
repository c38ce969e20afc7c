"""The worth of each upgrade to one job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpufabric.advice.plan import Plan
from gpufabric.advice.prices.what_if import WhatIf, weigh_upgrades
from gpufabric.api.side_by_side import load_named_apart
from gpufabric.api.systems import SystemSource
from gpufabric.options import present
from gpufabric.records import Record
from gpufabric.topology.system import System


def what_if(
    predict: Callable[..., Record],
    system: SystemSource | Sequence[SystemSource],
    *job: object,
    **options: object,
) -> WhatIf:
    """What each upgrade would gain a job, and the highest premium on the hourly price at which it pays.

    `predict` is `predict_inference`, `predict_training`, `predict_collective`, `plan_inference` or
    `plan_training`, and the rest are its own arguments. Of a plan's systems, the result is the best one's,
    and `rivals` has each of the others.

        what_if(predict_training, "p5.48xlarge", "llama-3.1-8b", zero=3)
    """
    several = isinstance(system, list | tuple)
    systems = load_named_apart(system)

    def run(upgraded: System, changes: Mapping[str, object]) -> Record:
        return predict(upgraded, *job, **present(options | dict(changes)))

    baseline = predict(systems if several else systems[0], *job, **options)
    others = baseline.systems[1:] if isinstance(baseline, Plan) else []
    rivals = tuple(weigh_upgrades(run(each, {}), each, run) for each in others)
    return replace(weigh_upgrades(baseline, systems[0], run), rivals=rivals)
