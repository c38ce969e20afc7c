"""A training job: all that stays fixed while layouts vary, with its defaults filled in."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from gpufabric.catalog.constants import Constants, Lookup, textbook_constants
from gpufabric.catalog.gpus import Gpu
from gpufabric.collectives.fabric import Fidelity
from gpufabric.collectives.fidelity import for_search
from gpufabric.errors import InputError
from gpufabric.topology.routes.router import router_for
from gpufabric.topology.system import System
from gpufabric.units import GIB, format_count, plural
from gpufabric.workloads.calibrated import constants_on
from gpufabric.workloads.compute import Compute, compute_for
from gpufabric.workloads.model import Model
from gpufabric.workloads.model.experts import Experts
from gpufabric.workloads.number_formats import Arithmetic, NumberFormat, number_format
from gpufabric.workloads.options import MAX_GPUS
from gpufabric.workloads.training.options import DEFAULT_STACK, Precision, TrainingOptions, Width
from gpufabric.workloads.training.programs import Program
from gpufabric.workloads.training.reliability import Reliability
from gpufabric.workloads.training.stacks import Recomputation, Stack, find_stack
from gpufabric.workloads.training.traits import traits_of

LORA_STACK = "fsdp"
TRL_STACK = "deepspeed"
"""Its program also trains the adapters of every other stack."""
USUAL_SEQ_LEN = 4096
RUNTIME_BYTES = GIB
"""The CUDA context and NCCL's buffers, which PyTorch's allocator cannot use."""

# Batches that published runs used, by the least number of parameters at which they did.
_USUAL_BATCH_TOKENS = {0: 2**19, 10**9: 2**21, 6 * 10**9: 2**22, 200 * 10**9: 2**24}
_LORA_BATCH_TOKENS = 2**17
_WIDTH_BYTES: dict[Width, int] = {"bf16": 2, "fp32": 4}
_SPLIT_PARAMETERS = 30 * 10**9
"""From this size on, people split the model eight ways before they enlarge the batch."""


@dataclass(frozen=True)
class TrainingJob:
    system: System
    allocation: System
    """The system as the job's ranks see it."""
    model: Model
    gpus: int
    global_batch: int
    seq_len: int
    precision: Precision
    flash_attention: bool
    lora_rank: int | None
    weights: NumberFormat
    """The format of the model's own weights, which only LoRA can keep quantised."""
    stack: Stack
    real_routing: bool
    mtp_layers: int
    reduce_dtype: Width
    optimizer_dtype: Width
    chunked_loss: bool
    tokens: float | None
    reliability: Reliability
    fidelity: Fidelity
    assumptions: tuple[str, ...]
    searched: bool = False
    """It is planned, so its defaults are those that its launch can set."""
    savers: tuple[str, ...] = ()
    """The flags of what was turned on unasked, since nothing else fits in memory."""

    @cached_property
    def gpu(self) -> Gpu:
        """The slowest of the job's GPUs, which sets the pace."""
        return min(self.system.gpu_models(self.gpus), key=lambda gpu: gpu.flops_16bit)

    @cached_property
    def memory_limit_bytes(self) -> int:
        return max(min(gpu.memory_bytes for gpu in self.system.gpu_models(self.gpus)) - RUNTIME_BYTES, 1)

    @property
    def program(self) -> Program:
        return _program(self.stack, self.lora_rank)

    @cached_property
    def traits(self) -> tuple[str, ...]:
        return traits_of(self.model, self.seq_len)

    @property
    def is_hybrid(self) -> bool:
        """Whether Megatron builds the model from a pattern of blocks, and not as a GPT."""
        return bool({"mamba", "compressed"}.intersection(self.traits))

    @property
    def can_overlap_tensor(self) -> bool:
        """Megatron refuses to for a hybrid with MTP layers."""
        return not (self.is_hybrid and self.mtp_layers)

    @property
    def requantised(self) -> bool:
        """Whether the frozen weights are in fewer than 16 bits, and not just as the checkpoint has them."""
        kept = self.weights.name == self.model.weights and self.weights.name in self.program.keeps_packed
        return self.weights.bytes_per_weight < 2 and not kept

    @property
    def frozen_weights_shard(self) -> bool:
        """FSDP shards only floats, and only bitsandbytes' 4-bit weights can be stored as such."""
        return self.weights.bytes_per_weight >= 2 or (self.requantised and self.weights.bytes_per_weight < 1)

    @property
    def node_gpus(self) -> int:
        return self.system.gpus_per_node

    @property
    def nodes(self) -> int:
        return math.ceil(self.gpus / self.node_gpus)

    @property
    def island_gpus(self) -> int:
        """How many GPUs reach each other without the network."""
        return self.allocation.domain_gpus or self.node_gpus

    @cached_property
    def domain_gpus(self) -> int:
        """How many GPUs reach each other over NVLink or xGMI."""
        return len(router_for(self.allocation).domain(0))

    @property
    def arithmetic(self) -> Arithmetic:
        return "fp8" if self.precision in ("fp8", "mxfp8") else "16bit"

    @property
    def operand_bytes(self) -> float:
        """Of a value that goes into a matrix product. MXFP8 has a byte of scale for every 32."""
        return {"fp8": 1, "mxfp8": 1 + 1 / 32}.get(self.precision, 2)

    @property
    def layers(self) -> int:
        return len(self.model.layers) + self.mtp_layers

    @cached_property
    def experts(self) -> Experts:
        """Only for an MoE model."""
        return next(layer.experts for layer, _ in self.model.layer_kinds if layer.experts)

    @property
    def reduced_bytes(self) -> int:
        """Of a gradient on the wire."""
        return _WIDTH_BYTES[self.reduce_dtype]

    @property
    def gradient_bytes(self) -> int:
        """Of a gradient in memory. FSDP's shards are always in fp32, in the room of a 16-bit weight too."""
        return 2 if self.stack.launcher == "torchtitan" else self.reduced_bytes

    @property
    def optimizer_bytes(self) -> int:
        """For each trained weight: its master copy in fp32, and Adam's two moments."""
        return 4 + 2 * _WIDTH_BYTES[self.optimizer_dtype]

    @property
    def search_fidelity(self) -> Fidelity:
        return for_search(self.fidelity)

    @property
    def selective(self) -> Recomputation:
        return self.stack.selective_with_experts if self.model.expert_count else self.stack.selective

    @cached_property
    def constant(self) -> Lookup:
        """What the stack achieves."""
        return self._constants.of(self.stack.name)

    @cached_property
    def compute(self) -> Compute:
        return compute_for(self.gpu, self.fidelity, self._constants)

    @cached_property
    def _constants(self) -> Constants:
        if self.fidelity == "textbook":
            return textbook_constants("training")
        return constants_on(self.system, self.stack.name, self.model, "gpus", "training")


def make_job(
    system: System, model: Model, options: TrainingOptions, *, searched: bool = False
) -> TrainingJob:
    """`searched` says that degrees which the options do not give are still open, and not 1."""
    notes: list[str] = []
    gpus = _gpus(system, options, searched)
    models = system.gpu_models(gpus)
    if len(models) > 1:
        notes.append("The GPUs differ: the slowest sets the pace, and the smallest memory the limit.")
    stack = find_stack(options.stack or (LORA_STACK if options.lora_rank else DEFAULT_STACK))
    if options.stack is None:
        notes.append(f"The stack is {stack.name}: {stack.title}.")
    seq_len = options.seq_len or min(model.max_context or USUAL_SEQ_LEN, USUAL_SEQ_LEN)
    if options.seq_len is None:
        notes.append(f"Sequences of {plural(seq_len, 'token')} (--seq-len).")
    global_batch = options.global_batch or _usual_batch(model, gpus, seq_len, options, searched)
    if options.global_batch is None:
        size = f"{plural(global_batch, 'sequence')}, or {format_count(global_batch * seq_len)} tokens"
        notes.append(f"A global batch of {size} (--global-batch).")
    flash_attention = stack.flash_attention if options.flash_attention is None else options.flash_attention
    if options.flash_attention is None:
        notes.append(f"Flash attention is {'on' if flash_attention else 'off'}.")
    program, precision = _program(stack, options.lora_rank), _precision(models, options.precision, notes)
    widened = searched and program.widens_bf16_gradients and precision != "fp16"
    return TrainingJob(
        system=system,
        allocation=_in_equal_blocks(system, gpus, notes),
        model=model,
        gpus=gpus,
        global_batch=global_batch,
        seq_len=seq_len,
        precision=precision,
        flash_attention=flash_attention,
        lora_rank=options.lora_rank,
        weights=_weights(model, program, options, notes),
        stack=stack,
        real_routing=bool(options.real_routing and model.expert_count),
        mtp_layers=_mtp_layers(model, stack, options, notes),
        reduce_dtype=options.reduce_dtype or ("fp32" if widened else stack.reduce_dtype),
        optimizer_dtype=options.optimizer_dtype or "fp32",
        chunked_loss=bool(options.chunked_loss),
        tokens=options.tokens,
        reliability=Reliability(
            options.node_mtbf_s, options.checkpoint_s, options.checkpoint_interval_s, options.restart_s
        ),
        fidelity=options.fidelity,
        assumptions=tuple(notes),
        searched=searched,
    )


def on_fewer_gpus(job: TrainingJob, gpus: int) -> TrainingJob:
    """The same batch, sequences and stack, on the first `gpus` of the job's GPUs."""
    return replace(job, gpus=gpus, allocation=_in_equal_blocks(job.system, gpus, notes=[]))


def _program(stack: Stack, lora_rank: int | None) -> Program:
    return (find_stack(TRL_STACK) if lora_rank else stack).program


def _gpus(system: System, options: TrainingOptions, searched: bool) -> int:
    implied = options.dp * _model_gpus(options) if options.dp and not searched else None
    gpus = options.gpus or implied or system.gpu_count
    if not 1 <= gpus <= system.gpu_count:
        nodes = math.ceil(gpus * system.node_count / system.gpu_count) if system.gpu_count else None
        fix = f"Give --nodes {nodes}, or use fewer GPUs." if nodes else "Name its GPUs with --gpu."
        raise InputError(
            f"The job needs {plural(max(gpus, 1), 'GPU')}, and {system.name} has {system.gpu_count:,}. {fix}",
            field="gpus",
        )
    if gpus > MAX_GPUS:
        raise InputError(f"A job may use at most {MAX_GPUS:,} GPUs. Give --gpus.", field="gpus")
    return gpus


def _model_gpus(options: TrainingOptions) -> int:
    return (options.tp or 1) * (options.pp or 1) * (options.cp or 1)


def _usual_batch(model: Model, gpus: int, seq_len: int, options: TrainingOptions, searched: bool) -> int:
    """The batch that is usual for the model's size, rounded up so that the replicas can share it."""
    by_size = max(tokens for least, tokens in _USUAL_BATCH_TOKENS.items() if model.parameters >= least)
    usual = max((_LORA_BATCH_TOKENS if options.lora_rank else by_size) // seq_len, 1)
    replicas = options.dp or max(gpus // _model_gpus(options), 1)
    if searched and replicas > usual and model.parameters >= _SPLIT_PARAMETERS and not options.dp:
        replicas //= math.gcd(replicas, 8)
    unit = replicas * (options.micro_batch or 1)
    return math.ceil(usual / unit) * unit


def _precision(gpus: tuple[Gpu, ...], asked: Precision | None, notes: list[str]) -> Precision:
    native: Precision = "bf16" if all(gpu.has_bf16 for gpu in gpus) else "fp16"
    if asked in ("fp8", "mxfp8"):
        for gpu in gpus:
            if asked == "mxfp8" and gpu.architecture != "blackwell":
                raise InputError(
                    f"Training in MXFP8 needs a Blackwell data-center GPU, which the {gpu.title} is not. "
                    f"Use --precision {'fp8' if gpu.flops_fp8 else native}.",
                    field="precision",
                )
            if not gpu.flops_fp8:
                raise InputError(
                    f"The {gpu.title} has no fp8 arithmetic. Use --precision {native}.", field="precision"
                )
    elif asked is None:
        notes.append(f"Mixed precision in {native}.")
    elif asked == "bf16" and native == "fp16":
        notes.append("These GPUs have no bf16 arithmetic, so fp16 stands in for it.")
        return native
    return asked or native


def _mtp_layers(model: Model, stack: Stack, options: TrainingOptions, notes: list[str]) -> int:
    if options.mtp_layers is not None:
        return options.mtp_layers
    if not model.draft_layers:
        return 0
    layers = model.draft_layers if "mtp_layers" in stack.features and not options.lora_rank else 0
    trained = f"is trained with its {plural(layers, 'layer')}" if layers else "is trained without its layers"
    notes.append(f"The model {trained} of multi-token prediction (--mtp-layers).")
    return layers


def _weights(model: Model, program: Program, options: TrainingOptions, notes: list[str]) -> NumberFormat:
    if options.lora_rank:
        weights = options.weights or number_format(model.weights)
        if not options.weights and weights.bytes_per_weight < 2 and weights.name not in program.keeps_packed:
            notes.append(
                f"{program.release} cannot train through {weights.name}, so the weights are in bf16."
            )
            weights = number_format("bf16")
        notes.append(
            f"LoRA adapts each linear layer but the routed experts; the rest is frozen in {weights.name}."
        )
        return weights
    if options.weights and options.weights.bytes_per_weight < 2:
        raise InputError(
            "Only frozen weights can be quantised. Add --lora-rank, or omit --weights.", field="weights"
        )
    return number_format("bf16")


def _in_equal_blocks(system: System, gpus: int, notes: list[str]) -> System:
    """The system as a scheduler hands it out: the same number of whole nodes from each NVLink rack.

    Filling racks of 72 in order would cut groups of 16, 32 or 64 in two, which no real job accepts.
    """
    domain, node_gpus = system.domain_gpus, system.gpus_per_node
    if domain is None or gpus <= domain or gpus % domain == 0:
        return system
    block = next((size for size in range(domain, domain // 2, -node_gpus) if gpus % size == 0), None)
    if block is None:
        return system
    notes.append(
        f"The job gets {gpus // block} blocks of {block} GPUs, each inside one NVLink domain of {domain} "
        f"(in Slurm, --segment={block // node_gpus})."
    )
    return replace(system, domain_gpus=block)
