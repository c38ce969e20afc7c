"""How each engine is told to speculate. The estimates are of one chain of drafted tokens, not a tree."""

import json
import shlex

from gpufabric.advice.inference.launch.server import Server
from gpufabric.advice.launch.shell import Command, required
from gpufabric.workloads.inference.speculation import method_of

_METHODS = {
    "vllm": {"mtp": "mtp", "eagle": "eagle3", "ngram": "ngram", "draft-model": "draft_model"},
    "sglang": {"mtp": "NEXTN", "eagle": "EAGLE3", "ngram": "NGRAM", "draft-model": "STANDALONE"},
    "trtllm": {"mtp": "MTP", "eagle": "Eagle3", "ngram": "NGram", "draft-model": "Draft_Target"},
    "llama.cpp": {
        "mtp": "draft-mtp",
        "eagle": "draft-eagle3",
        "ngram": "ngram-simple",
        "draft-model": "draft-simple",
    },
}
_LONGEST_NGRAM = 4


def for_vllm(command: Command, server: Server) -> None:
    if not server.layout.speculation:
        return
    config: dict[str, object] = {
        "method": _method(server),
        "num_speculative_tokens": server.layout.draft_tokens,
    }
    if server.layout.speculation == "ngram":
        config["prompt_lookup_max"] = _LONGEST_NGRAM
    if checkpoint := _checkpoint(server):
        config["model"] = checkpoint
    text = json.dumps(config, separators=(",", ":"))
    word = shlex.quote(text)
    if _drafter(server) and not checkpoint:
        word = shlex.quote(text[:-1] + ',"model":"') + _draft_word(server) + shlex.quote('"}')
    command.add("--speculative-config", word)


def for_sglang(command: Command, server: Server) -> None:
    layout = server.layout
    if not layout.speculation:
        return
    command.add("--speculative-algorithm", _method(server))
    command.add("--speculative-draft-model-path", _draft_word(server), when=_drafter(server))
    # One chain of drafts, as predicted, where SGLang would grow a tree.
    if layout.speculation == "ngram":
        command.add("--speculative-ngram-max-bfs-breadth", 1)
    else:
        command.add("--speculative-num-steps", layout.draft_tokens)
        command.add("--speculative-eagle-topk", 1)
    # SGLang counts the model's own token among them.
    command.add("--speculative-num-draft-tokens", layout.queries_per_sequence)


def for_trtllm(server: Server) -> list[str]:
    """Lines of its YAML file, as shell words."""
    if not server.layout.speculation:
        return []
    keys = [f"decoding_type: {_method(server)}", f"max_draft_len: {server.layout.draft_tokens}"]
    if checkpoint := _checkpoint(server):
        keys.append(f"speculative_model: {json.dumps(checkpoint)}")
    lines = ["'speculative_config:'", *(shlex.quote(f"  {line}") for line in keys)]
    if _drafter(server) and not checkpoint:
        # A block scalar keeps any path as it is.
        lines += ["'  speculative_model: |-'", f"'    '{_draft_word(server)}"]
    return lines


def for_llama_cpp(command: Command, server: Server) -> None:
    if server.layout.speculation:
        command.add("--spec-type", _method(server))
        command.add("--spec-draft-model", _draft_word(server), when=_drafter(server))
        command.add("--spec-draft-n-max", server.layout.draft_tokens)


def _method(server: Server) -> str:
    return _METHODS[server.layout.engine][method_of(server.layout)]


def _drafter(server: Server) -> str | None:
    """In words, where it is a checkpoint of its own."""
    return {"eagle": "an EAGLE-3 head", "draft-model": "the draft model"}.get(method_of(server.layout))


def _checkpoint(server: Server) -> str | None:
    draft = server.model.draft if method_of(server.layout) == "draft-model" else None
    return draft.checkpoint if draft and draft.is_gguf == server.replica.engine.layer_split else None


def _draft_word(server: Server) -> str:
    checkpoint = _checkpoint(server)
    return shlex.quote(checkpoint) if checkpoint else required("DRAFT", str(_drafter(server)))
