"""The library's advice in a page's terms: its controls' labels in place of flags and field names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpufabric.advice.inference.goal import InferenceGoal
from gpufabric.advice.training.planner import TrainingGoal
from gpufabric.topology.build.keys import SystemKeys
from gpufabric.workloads.training.options import TrainingOptions

_OUR_OPTIONS = {
    *(name for schema in (InferenceGoal, TrainingGoal, TrainingOptions) for name in schema.model_fields),
    *("also", "background", "buffer", "cheapest", "congestion_control", "exhaustive", "flow_control"),
    *("gpu", "json", "model", "node", "node_stride", "nodes", "prices", "ram", "ranks_per_node", "rate"),
    *("routing", "system", "timeout"),
}
"""Any other flag in a message is an engine's or a tool's, and stays as it is."""
_UNITS = ("", "_s", "_bytes")
"""What a setting's name may have that its flag lacks."""
_COMMANDS = {
    r"; `gpufabric list \w+` shows all| \(`gpufabric list \w+`\)": "",
    r"`gpufabric doctor`": "the Doctor page",
    r"`gpufabric calibrate`(?= makes)": "a calibrated system",
    r"^`gpufabric plan`(?= finds)": "The Plan page",
    r"\bplan (?=--cheapest)": "use ",
    r"--network (\w+)": r"--set network=\1",
    r"(?<=such as )--[a-z-]+ (?=\w)": "",
}
_FLAG = r"--[a-z][a-z0-9-]*"
_VALUE = r"[\w$](?:[\w.:%$-]|,(?=\w))*(?<![.:])"
_MENTION = re.compile(
    r"`gpufabric \w+` with [^.]*|`[^`]*`"
    rf"| \((?!--no-)(?P<aside>{_FLAG}(?:, {_FLAG})*)\)"
    rf"|--set (?P<key>\w+)=(?P<assigned>{_VALUE})(?P<more> (?=--))?"
    rf"|(?<![\w-])(?P<flag>{_FLAG})(?: (?P<word>{_VALUE}))?(?P<next> (?=--))?"
    r"|(?P<verb>\b[Ss]et )?(?<![\w./'-])"
    r"(?P<name>[a-z]+(?:_[a-z0-9]+)+|(?<=\(set )[a-z]+)(?![\w/'-]|\.\w)"
)
_CLAUSE_END = re.compile(r"\)|[.;](?= |$)|$")
_IN_A_FILE = " in a system file"
_ELSEWHERE = "\0"
"""Marks a flag that no control stands for. No user's text holds this character."""


@dataclass(frozen=True)
class Term:
    label: str
    choices: Mapping[str, str] = field(default_factory=dict)
    """The label of each value."""
    is_shown: bool = True


@dataclass(frozen=True)
class Wording:
    terms: Mapping[str, Term]
    """The controls, by their settings' names."""

    def __call__(self, text: str, *, keeps_keys: bool = False) -> str:
        """With `keeps_keys`, bare names stay, since they are the keys of a file that the user gave."""
        if not re.search(r"--|_|`|\(set ", text):
            return text
        for command, words in _COMMANDS.items():
            text = re.sub(command, words, text)
        text = _MENTION.sub(
            lambda found: found[0] if keeps_keys and found["name"] else self._mention(found),
            text.replace(_ELSEWHERE, ""),
        )
        while (at := text.find(_ELSEWHERE)) >= 0:
            end = next(_CLAUSE_END.finditer(text, at)).start()
            text = f"{text[:end].replace(_ELSEWHERE, '')}, on the command line{text[end:]}"
        return re.sub(rf"{_IN_A_FILE}(?=, \w+ = \S+{_IN_A_FILE})", "", text)

    def _mention(self, found: re.Match[str]) -> str:
        if found["aside"]:
            return self._aside(found["aside"].split(", "))
        if found["key"]:
            return self._key(found["key"], found["assigned"]) + ", " * bool(found["more"])
        if found["flag"]:
            return self._flag(found)
        if term := self.terms.get(found["name"] or ""):
            return f"{found['verb'] or ''}“{term.label}”"
        if found["verb"] and found["name"] in SystemKeys.model_fields:
            return f"{found['verb']}a system file's {found['name']}"
        return found[0]

    def _term(self, flag: str) -> Term | None:
        return next((self.terms[name] for name in _names(flag) if name in self.terms), None)

    def _aside(self, flags: list[str]) -> str:
        """`(--engine)` only points to where a default is changed, so without a control it says nothing."""
        kept = [
            f"“{term.label}”" if term else flag
            for flag in flags
            if ((term := self._term(flag)) and term.is_shown) or not _is_ours(flag)
        ]
        return f" ({', '.join(kept)})" if kept else ""

    def _key(self, key: str, value: str) -> str:
        if term := self.terms.get(key):
            return _setting(term, value)
        return f"{key} = {value}{_IN_A_FILE}"

    def _flag(self, found: re.Match[str]) -> str:
        flag, word = found["flag"], found["word"] or ""
        if (term := self._term(flag)) is None:
            return _ELSEWHERE * _is_ours(flag) + found[0]
        if "true" in term.choices:
            words, rest = _setting(term, "false" if flag.startswith("--no-") else "true"), word
        elif word[:1].isdigit() or word == "N" or (word and word in term.choices):
            words, rest = _setting(term, word), ""
        else:
            words, rest = f"“{term.label}”", word
        return words + f" {rest}" * bool(rest) + ((" " if rest else ", ") if found["next"] else "")


def _names(flag: str) -> list[str]:
    stem = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
    return [stem + unit for unit in _UNITS]


def _is_ours(flag: str) -> bool:
    return not _OUR_OPTIONS.isdisjoint(_names(flag))


def _setting(term: Term, value: str) -> str:
    return f"“{term.label}”" + ("" if value == "N" else f" = {term.choices.get(value, value)}")
