"""nanotron's command, and the YAML file that holds its job."""

import json

from gpufabric.advice.launch.shell import Command
from gpufabric.advice.training.launch import parts
from gpufabric.workloads.model.attention import Attention
from gpufabric.workloads.training.estimate import TrainingEstimate
from gpufabric.workloads.training.job import TrainingJob

_CONFIG = """\
general: {{project: gpufabric}}
logging: {{log_level: info}}
parallelism:
  {{dp: {x.dp}, tp: {x.tp}, pp: {x.pp}, pp_engine: 1f1b, tp_mode: {mode},
   tp_linear_async_communication: {scattered}, recompute_layer: {recompute}}}
model:
  dtype: bfloat16
  init_method: {{std: 0.02}}
  model_config:
    is_llama_config: true
    num_hidden_layers: {layers}
    hidden_size: {model.hidden_size}
    intermediate_size: {width}
    num_attention_heads: {attention.heads}
    num_key_value_heads: {attention.kv_heads}
    vocab_size: {model.vocab_size}
    tie_word_embeddings: {tied}
    max_position_embeddings: {x.seq_len}
tokens:
  sequence_length: {x.seq_len}
  micro_batch_size: {x.micro_batch}
  batch_accumulation_per_replica: {x.micro_batches}
  train_steps: !!int '${{steps//$q/$q$q}}'
optimizer:
  zero_stage: {x.zero}
  accumulate_grad_in_fp32: true
  weight_decay: 0.01
  clip_grad: 1.0
  optimizer_factory:
    {{name: adamW, adam_beta1: 0.9, adam_beta2: 0.95, adam_eps: 1.0e-8,
     torch_adam_is_fused: true}}
  learning_rate_scheduler:
    learning_rate: !!float '${{LEARNING_RATE//$q/$q$q}}'
    lr_warmup_style: linear
    lr_decay_style: cosine
tokenizer:
  tokenizer_name_or_path: '${{TOKENIZER//$q/$q$q}}'
checkpoints:
  checkpoint_interval: {interval}
  checkpoints_path_is_shared_file_system: true
  checkpoints_path: '${{CHECKPOINTS//$q/$q$q}}'
data_stages:
- name: training
  start_training_step: 1
  data:
    seed: 42
    dataset:
      hf_dataset_or_datasets: '${{DATASET//$q/$q$q}}'"""


def nanotron_command(job: TrainingJob, estimate: TrainingEstimate) -> Command:
    x, command, layer = estimate.layout, parts.torchrun(job), job.model.layers[0]
    assert isinstance(layer.mixer, Attention) and layer.mlp, "any model but a Llama is refused"
    config = _CONFIG.format(
        x=x,
        model=job.model,
        layers=len(job.model.layers),
        attention=layer.mixer,
        width=layer.mlp.width,
        tied=json.dumps(job.model.tied_embeddings),
        mode="REDUCE_SCATTER" if x.sequence_parallel else "ALL_REDUCE",
        scattered=json.dumps(x.sequence_parallel),
        recompute=json.dumps(x.recompute == "full"),
        interval=parts.steps_a_checkpoint(estimate),
    )
    for variable in ("DATASET", "TOKENIZER", "CHECKPOINTS", "LEARNING_RATE"):
        parts.ask(command, variable)
    steps = parts.steps(command, job)
    command.preamble += [f"steps={steps}", 'q="\'"  # YAML doubles the quotes in a string']
    command.add(f"{parts.ask(command, 'NANOTRON')}/run_train.py")
    command.add("--config-file", parts.write_config(command, "job.yaml", config, expanded=True))
    return command
