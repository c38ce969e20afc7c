"""The estimate of one layout: the search's model, run on one row and put into words."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from gpufabric.collectives import textbook
from gpufabric.collectives.assumptions import network_assumptions
from gpufabric.collectives.dispatchers import dispatcher_assumptions
from gpufabric.collectives.fidelity import fabric_for
from gpufabric.records import Band, Limit, Record
from gpufabric.topology.system import System
from gpufabric.units import SECONDS_PER_DAY, format_share, listed
from gpufabric.workloads.calibrated import calibration_notes
from gpufabric.workloads.compute import peak_flops_per_s
from gpufabric.workloads.cost import Cost, job_cost
from gpufabric.workloads.training.bands import band_of
from gpufabric.workloads.training.communication import step_calls
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import Layouts, TrainingLayout
from gpufabric.workloads.training.limits import CollectiveTime, limit_of, transfers_of, waits_by_link
from gpufabric.workloads.training.memory import memory_bill, total
from gpufabric.workloads.training.options import TrainingOptions
from gpufabric.workloads.training.refusals import refusal_warnings
from gpufabric.workloads.training.remedy import smallest_fit
from gpufabric.workloads.training.rules import expert_groups, require_legal
from gpufabric.workloads.training.run import TrainingRun, run_assumptions, run_of
from gpufabric.workloads.training.split import Split
from gpufabric.workloads.training.stalls import is_stalling
from gpufabric.workloads.training.step import BUBBLE, WAITS, TrainingStep, demand_of, time_step

_POOR_GOODPUT = 0.5


@dataclass(frozen=True)
class Stage:
    layers: int
    micro_batch_s: float
    """One micro-batch forward and backward, with its waits."""


@dataclass(frozen=True)
class TrainingEstimate(Record):
    """One optimizer step."""

    system: System
    model: str
    layout: TrainingLayout
    step_s: float
    tokens_per_s: float
    mfu: float
    """The model's own arithmetic, with causal attention and no recomputation, over the precision's peak."""
    tokens: float | None
    days: float | None
    """To train on `tokens`, with no failures, checkpoints or evaluation."""
    breakdown: dict[str, float]
    """Seconds on the busiest pipeline stage. Traffic counts only where compute does not hide it."""
    communication_share: float
    traffic: tuple[CollectiveTime, ...]
    waits_by_link: dict[str, float]
    stages: tuple[Stage, ...]
    gradient_wait_s: float
    """The part of the data-parallel wait that comes after the last backward pass."""
    memory_bytes: int
    """The peak on the fullest GPU, as PyTorch's allocator would report it."""
    memory_limit_bytes: int
    """The GPU's memory, less what CUDA and NCCL take."""
    memory: dict[str, int]
    fits: bool
    remedy: str | None
    """The smallest change that fits, where this layout does not."""
    limit: Limit
    band: Band | None
    cost: Cost | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    run: TrainingRun | None = None
    """The whole of `tokens`, with its failures and checkpoints."""


def estimate_step(job: TrainingJob, layouts: Layouts, defaults: tuple[str, ...] = ()) -> TrainingEstimate:
    """The estimate of the one layout in `layouts`."""
    require_legal(job, layouts)
    fabric = fabric_for(job.allocation, job.fidelity)
    split, layout = Split(job, layouts), layouts.record(job)
    calls = step_calls(split)
    bill = memory_bill(split, job.constant)
    demand = demand_of(split, calls, fabric, total(bill))
    step = time_step(demand, job.compute, job.arithmetic, job.constant)
    step_s = float(step.time_s[0])
    breakdown = {name: float(seconds[0]) for name, seconds in step.breakdown.items() if seconds[0] > 0}
    memory = {name: round(float(size[0])) for name, size in bill.items()}
    fits = sum(memory.values()) <= job.memory_limit_bytes
    traffic = transfers_of(calls, step, fabric, job.gpus)
    waiting = sum(breakdown.get(name, 0) for name in dict.fromkeys(WAITS.values())) / step_s
    tokens_per_s = job.global_batch * job.seq_len / step_s
    run_s = job.tokens and job.tokens / tokens_per_s
    stages = _stages(split, step)
    passes_s = [stage.micro_batch_s for stage in stages]
    evenness = min(fmean(passes_s) / max(passes_s), 1)
    useful = (1 - waiting - breakdown.get(BUBBLE, 0) / step_s) * evenness
    patterns = [call.pattern(job.gpus, 0) for call in calls if call.made[0]]
    on_the_network = () if job.fidelity == "textbook" else network_assumptions(job.allocation, patterns)
    ports = dispatcher_assumptions(job.allocation, expert_groups(job, layouts), layout.dispatcher)
    band = band_of(job, layout, patterns)
    run = run_of(split, step_s, band)
    return TrainingEstimate(
        system=job.system,
        model=job.model.name,
        layout=layout,
        step_s=step_s,
        tokens_per_s=tokens_per_s,
        mfu=tokens_per_s * _flops_per_token(split) / (job.gpus * peak_flops_per_s(job.gpu, job.arithmetic)),
        tokens=job.tokens,
        days=run_s and run_s / SECONDS_PER_DAY,
        breakdown=breakdown,
        communication_share=waiting,
        traffic=traffic,
        waits_by_link=waits_by_link(traffic),
        stages=stages,
        gradient_wait_s=float(step.exposed_s["gradients"][0] + step.exposed_s["closing"][0]),
        memory_bytes=sum(memory.values()),
        memory_limit_bytes=job.memory_limit_bytes,
        memory=memory,
        fits=fits,
        remedy=None if fits else smallest_fit(job, layouts),
        limit=limit_of(layout, breakdown, traffic, evenness),
        band=band,
        cost=job_cost(job.system, job.gpus, tokens_per_s=tokens_per_s, run_s=run_s, useful_share=useful),
        assumptions=(*defaults, *job_assumptions(job), *run_assumptions(job, run), *ports, *on_the_network),
        warnings=(*refusal_warnings(job, layouts), *job.model.warnings, *_warnings(job, run)),
        run=run,
    )


def _warnings(job: TrainingJob, run: TrainingRun | None) -> Iterator[str]:
    if job.savers:
        yield f"It fits in memory only with {listed(job.savers)}, so that is assumed."
    if run and run.goodput < _POOR_GOODPUT:
        yield (
            f"Only {format_share(run.goodput)} of the run's time is kept, and most of the rest goes to "
            f"{max(run.lost_days, key=run.lost_days.__getitem__)}."
        )


def job_assumptions(job: TrainingJob) -> tuple[str, ...]:
    caveats = {
        "The job is tuned as well as published benchmarks are; production runs are often slower.": (
            job.fidelity != "textbook"
        ),
        f"Gradients are reduced in {job.reduce_dtype} (--reduce-dtype), and Adam's moments are kept in "
        f"{job.optimizer_dtype} (--optimizer-dtype).": True,
        "Pipeline sends stall more with each node, as they did in nanotron's published sweeps.": (
            is_stalling(job) and job.nodes > 1
        ),
        "Tokens spread evenly over the experts, as benchmarks force them to (--real-routing).": (
            job.model.expert_count and not job.real_routing
        ),
        "Routing is as uneven as in Qwen3-235B's published runs, the only ones that measured it.": (
            job.real_routing
        ),
        "MXFP8 multiplies as fast as fp8: the measured runs do not tell them apart.": job.precision
        == "mxfp8",
        "Unpacking the frozen weights takes as long as it did with GPTQ; other kernels may be faster.": (
            job.weights.bytes_per_weight < job.operand_bytes and job.fidelity != "textbook"
        ),
        "The GPUs run at their peak rates, and hide no traffic.": job.fidelity == "textbook",
        textbook.ASSUMPTION: job.fidelity == "textbook",
        "Between nodes, ZeRO 3 is held to the rate that DeepSpeed reached in 2021; later releases may be "
        "faster.": job.constant("zero3_s_per_gb") and job.gpus > job.node_gpus,
    }
    applying = (words for words, applies in caveats.items() if applies)
    fit = [] if job.fidelity == "textbook" else calibration_notes(job.system, job.stack.name, job.model)
    return (*fit, *job.assumptions, *applying, *job.system.assumptions, *job.model.assumptions)


def layout_defaults(options: TrainingOptions, layout: TrainingLayout) -> tuple[str, ...]:
    """The parts of a layout that the options left to the stack, in words."""
    filled = {
        "zero": f"ZeRO stage {layout.zero}",
        "micro_batch": f"a micro-batch of {layout.micro_batch}",
        "recompute": "no recomputation",
    }
    if layout.tp > 1:
        filled["sequence_parallel"] = f"sequence parallelism {'on' if layout.sequence_parallel else 'off'}"
    if layout.pp > 1:
        filled["vpp"] = "no interleaving"
    if layout.ep > 1:
        filled |= {
            "dispatcher": "a plain all-to-all to the experts",
            "expert_overlap": "no expert overlap",
            "cuda_graphs": "no CUDA graphs",
        }
    if layout.gpus > max(layout.tp, layout.pp, layout.dp, layout.cp):
        filled["placement"] = f"ranks in the order {layout.placement}"
    left = [words for name, words in filled.items() if getattr(options, name) is None]
    return (f"The stack's defaults: {', '.join(left)}.",) if left else ()


def _flops_per_token(split: Split) -> float:
    model, layer = split.job.model, split.layer
    layers, heads = split.job.layers, 1 + split.job.mtp_layers
    weights = layers * (layer.dense.parameters + layer.routed.parameters)
    weights += heads * model.vocab_size * model.hidden_size
    return (4 if split.job.lora_rank else 6) * weights + 3 * layers * layer.attention_flops


def _stages(split: Split, step: TrainingStep) -> tuple[Stage, ...]:
    layer_s, handover_s, logits_s = (float(s[0]) for s in (step.layer_s, step.handover_s, step.logits_s))
    *earlier, last = split.stage_layers()
    return (
        *(Stage(layers, layers * layer_s + handover_s) for layers in earlier),
        Stage(last, last * layer_s + handover_s + logits_s),
    )
