"""nanotron's release is not on PyPI, so its file is held to what was read in its config/ and trainer.py."""

from pathlib import Path

import yaml
from training_support import agree, agree_on_size

# By section: the keys that have no default, and the others that a launch uses. nanotron refuses unknown keys.
KEYS = {
    "": ("general parallelism model tokenizer", "checkpoints logging tokens optimizer data_stages"),
    "general": ("project", ""),
    "logging": ("", "log_level"),
    "parallelism": ("dp pp tp", "pp_engine tp_mode tp_linear_async_communication recompute_layer"),
    "model": ("model_config init_method", "dtype"),
    "model.init_method": ("std", ""),
    "model.model_config": (
        "",
        "is_llama_config num_hidden_layers hidden_size intermediate_size num_attention_heads "
        "num_key_value_heads vocab_size tie_word_embeddings max_position_embeddings",
    ),
    "tokens": ("sequence_length train_steps micro_batch_size batch_accumulation_per_replica", ""),
    "optimizer": (
        "optimizer_factory zero_stage weight_decay clip_grad accumulate_grad_in_fp32 learning_rate_scheduler",
        "",
    ),
    "optimizer.optimizer_factory": ("adam_eps adam_beta1 adam_beta2 torch_adam_is_fused", "name"),
    "optimizer.learning_rate_scheduler": ("learning_rate lr_warmup_style", "lr_decay_style"),
    "tokenizer": ("", "tokenizer_name_or_path"),
    "checkpoints": ("checkpoints_path checkpoint_interval", "checkpoints_path_is_shared_file_system"),
    "data_stages": ("name start_training_step data", ""),
    "data_stages.data": ("dataset seed", ""),
    "data_stages.data.dataset": ("hf_dataset_or_datasets", ""),
}


def check_keys(section, path=""):
    needed, others = (set(words.split()) for words in KEYS[path])
    assert needed <= section.keys() <= needed | others, f"{path}: {sorted(section)}"
    for key, value in section.items():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                check_keys(inner, f"{path}.{key}".lstrip("."))


def check(plan, argv):
    script, flag, name = argv
    assert script.endswith("/run_train.py") and flag == "--config-file", argv
    config = yaml.safe_load(Path(name).read_text())
    check_keys(config)
    split, tokens, optimizer = config["parallelism"], config["tokens"], config["optimizer"]
    shape, accumulated = config["model"]["model_config"], tokens["batch_accumulation_per_replica"]
    agree(
        plan["layout"],
        gpus=split["dp"] * split["tp"] * split["pp"],
        tp=split["tp"],
        pp=split["pp"],
        zero=optimizer["zero_stage"],
        sequence_parallel=split["tp_mode"] == "REDUCE_SCATTER",
        recompute="full" if split["recompute_layer"] else "none",
        micro_batch=tokens["micro_batch_size"],
        global_batch=tokens["micro_batch_size"] * accumulated * split["dp"],
        seq_len=tokens["sequence_length"],
        precision=config["model"]["dtype"].replace("float", "f"),
        reduce_dtype="fp32" if optimizer["accumulate_grad_in_fp32"] else "bf16",
    )
    agree(plan, steps=tokens["train_steps"])
    agree(
        plan["variables"],
        DATASET=config["data_stages"][0]["data"]["dataset"]["hf_dataset_or_datasets"],
        TOKENIZER=config["tokenizer"]["tokenizer_name_or_path"],
        CHECKPOINTS=config["checkpoints"]["checkpoints_path"],
    )
    assert isinstance(optimizer["learning_rate_scheduler"]["learning_rate"], float)
    assert shape["max_position_embeddings"] == tokens["sequence_length"]
    assert shape["num_key_value_heads"] % split["tp"] == 0 and accumulated >= split["pp"] - 1
    hidden = shape["hidden_size"]
    keys = hidden // shape["num_attention_heads"] * shape["num_key_value_heads"]
    layer = hidden * (2 * hidden + 2 * keys + 3 * shape["intermediate_size"])
    tables = (1 if shape["tie_word_embeddings"] else 2) * shape["vocab_size"] * hidden
    agree_on_size(plan, shape["num_hidden_layers"] * layer + tables)
