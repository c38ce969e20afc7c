"""torchtitan's command. It takes a job only as a Python recipe, so the script writes one and runs it."""

from itertools import accumulate

from gpufabric.advice.launch.shell import Command
from gpufabric.advice.training.launch import parts
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob
from gpufabric.workloads.training.layouts import TrainingLayout

_DTYPES = {"bf16": "bfloat16", "fp32": "float32"}
_REMAT = {
    "none": "None",
    # torchtitan's default keeps every product's output, which is more than is billed.
    "selective": """remat.ActivationRematConfig(
            save_regions=["*"], recompute_regions=["*w13.*"])""",
    "full": "remat.FullActivationRematConfig()",
}
_RECIPE = """\
from os import environ as env
from torchtitan.components import checkpointer, data, loss, optim
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.config import TrainingConfig, transform
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import activation_remat as remat
from torchtitan.models.{module} import build_model_config
from torchtitan.train import Trainer, main
{imports}
def job():
    parallelism = ParallelismConfig(
        {parallelism})
{model}
    source = data.HuggingFaceStreamingSource.Config(
        path=env["DATASET"], split="train")
    text = data.SingleDatasetConfig(
        source=source, processor=TextProcessor.Config(),
        post_filters=(lambda sample: sample is not None,))
    adam = optim.AdamW.Config(
        pattern=".*", lr=float(env["LEARNING_RATE"]){moments})
    entropy = loss.CrossEntropyLoss.Config(global_vocab_size=model.vocab_size)
    return Trainer.Config(
        model=model, parallelism=parallelism, hf_assets_path=env["TOKENIZER"],
        dataloader=data.GrainDataLoader.Config(
            dataset=data.ConcatThenSplitPackingConfig(dataset=text)),
        loss={loss},
        optim=optim.Optim.Config(
            optimizer=optim.OptimizersContainer.Config(optimizers=[adam])),
        training=TrainingConfig(
            max_context_length={x.seq_len}, steps=int(env["STEPS"]),
            num_tokens_per_microbatch_per_dp_rank={x.micro_batch} * {x.seq_len},
            num_tokens_per_train_step={x.global_batch} * {x.seq_len},
            mixed_precision_reduce="{reduce}", disable_cuda_graphs=True),
        activation_remat={remat},
        checkpointer=checkpointer.CheckpointManager.Config(
            interval={interval}, async_mode="async"))

if __name__ == "__main__":
    main()"""
_CP_IMPORTS = """\
from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer
from torchtitan.models.common.attention import attention, cp_attention
from torchtitan.models.common.attention import cp_mla, mla
"""
_DEEPEP_IMPORT = "from torchtitan.models.common.moe import token_dispatcher\n"


def torchtitan_command(job: TrainingJob, estimate: TrainingEstimate) -> Command:
    x, command, flavor = estimate.layout, parts.torchrun(job), job.program.flavor_of(job.model)
    assert flavor, "a model that torchtitan lacks is refused"
    imports = _CP_IMPORTS * (x.cp > 1) + _DEEPEP_IMPORT * (x.dispatcher == "deepep")
    recipe = _RECIPE.format(
        x=x,
        module=flavor.module,
        imports=imports,
        parallelism=",\n        ".join(f"{name}={value}" for name, value in _parallelism(x).items()),
        model="\n".join(f"    {line}" for line in (*_stages(estimate), *_model(job, x, flavor.name))),
        moments=', moment_dtype="bfloat16"' * (x.optimizer_dtype == "bf16"),
        loss="loss.ChunkedLossWrapper.Config(loss_fn=entropy)" if x.chunked_loss else "entropy",
        reduce=_DTYPES[x.reduce_dtype],
        remat=_REMAT[x.recompute],
        interval=parts.steps_a_checkpoint(estimate),
    )
    variables = ("DATASET", "TOKENIZER", "LEARNING_RATE")
    command.environment += [f"{name}={parts.ask(command, name)}" for name in variables]
    command.environment.append(f"STEPS={parts.steps(command, job)}")
    command.add(parts.write_config(command, "recipe.py", recipe))
    command.add("--module", "__main__")
    command.add("--config", "job")
    command.add("--output-dir", parts.ask(command, "CHECKPOINTS"))
    return command


def _parallelism(x: TrainingLayout) -> dict[str, object]:
    shards = x.shard_gpus // x.cp
    degrees = {"tensor": x.tp, "context": x.cp, "expert": x.ep, "pipeline": x.pp}
    settings: dict[str, object] = {
        "data_parallel_shard_degree": shards,
        "data_parallel_replicate_degree": x.dp // shards,
        **{f"{kind}_parallel_degree": n for kind, n in degrees.items() if n > 1},
    }
    if x.tp > 1:
        settings["enable_sequence_parallel"] = x.sequence_parallel
    if x.cp > 1:
        settings["context_parallel_load_balancer"] = "HeadTailCPLoadBalancer.Config()"
    if x.pp > 1:
        settings["pipeline_parallel_schedule"] = '"Interleaved1F1B"' if x.vpp > 1 else '"1F1B"'
        settings["num_pp_microbatches"] = x.micro_batches
    if x.zero in (1, 2):
        settings["fsdp_reshard_after_forward"] = '"never"'
    if x.zero < 2:
        settings["fsdp_defer_gradient_reduction"] = True
    return settings


def _stages(estimate: TrainingEstimate) -> list[str]:
    if estimate.layout.pp == 1:
        return []
    return [
        f"cuts = {list(accumulate(parts.chunks_of(estimate), initial=0))}",
        'chunks = [[f"layers.{n}" for n in range(*ends)]',
        "          for ends in zip(cuts, cuts[1:])]",
        'chunks[0].insert(0, "tok_embeddings")',
        'chunks[-1] += ["norm", "lm_head"]',
        "parallelism.pipeline_parallel_module_fqns_per_model_part = chunks",
    ]


def _model(job: TrainingJob, x: TrainingLayout, flavor: str) -> list[str]:
    lines = ["model = build_model_config(", f'    "{flavor}", seq_len={x.seq_len}, parallelism=parallelism,']
    if x.cp > 1:
        lines.append('    attn_backend="flex",')
    if x.precision == "mxfp8":
        linears = '["attention", "shared_experts", "feed_forward.w"]'
        lines += [
            "    converters=[",
            "        transform.MXFP8LinearConverter.Config(",
            f"            fqns={linears}),",
        ]
        if job.model.expert_count:
            lines.append("        transform.MXFP8GroupedLinearConverter.Config(pad_multiple=128),")
        lines[-1] += "],"
    lines[-1] = lines[-1].removesuffix(",") + ")"
    if x.cp > 1:
        lines += [
            "model = transform.ContextParallelTransform(inner_attention_map={",
            "    attention.FlexInnerAttention:",
            "        cp_attention.AllGatherKVFlexInnerAttention,",
            "    attention.SlidingWindowFlexInnerAttention:",
            "        cp_attention.AllGatherKVSlidingWindowFlexInnerAttention,",
            "    mla.MLAAttention: cp_mla.AllGatherKVMLAFlexAttention,",
            "}).transform(model)",
        ]
    if x.dispatcher == "deepep":
        lines += [
            "model = transform.TokenDispatcherTransform(",
            "    dispatcher=token_dispatcher.DeepEPTokenDispatcher,",
            f"    num_max_tokens_per_rank={-(-x.micro_batch * x.seq_len // (x.cp * x.tp))}).transform(model)",
        ]
    return lines
