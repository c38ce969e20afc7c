"""Shell commands, put together a flag at a time.

A launch is one Bash script that every node runs. It learns its place from NODE_RANK, NODES and MASTER_ADDR,
and asks for whatever else only the user knows with `required`.
"""

import re
from dataclasses import dataclass, field

_WIDTH = 76
_REQUIRED = re.compile(r'"\$\{([A-Z_]+):\?set it to ([\w ,./-]+)\}', re.ASCII)
"""It admits nothing that the shell would run, since a user's quoted text may look like this too."""


@dataclass
class Command:
    words: list[str]
    """A flag and its value are one item, so that they stay on one line."""
    environment: list[str] = field(default_factory=list)
    preamble: list[str] = field(default_factory=list)
    """Lines that go before it: comments, and the writing of any file that it reads."""
    launcher: list[str] = field(default_factory=list)
    """What runs it elsewhere. It goes before the environment."""

    def add(self, flag: str, value: object = True, *, when: object = True) -> None:
        if when:
            self.words.append(flag if value is True else f"{flag} {value}")

    def lines(self) -> list[str]:
        lines = [""]
        for words in (*self.launcher, *self.environment, *self.words):
            if lines[-1] and len(lines[-1]) + len(words) + 3 > _WIDTH:
                lines[-1] += " \\"
                lines.append(" ")
            lines[-1] += f" {words}" if lines[-1] else words
        return [*self.preamble, *lines]

    def in_background(self) -> list[str]:
        *lines, last = self.lines()
        return [*lines, f"{last} &"]

    def write_config(self, words: list[str]) -> None:
        """First write a file with a line for each shell word, and put its name in `config`."""
        writing = Command(["printf '%s\\n'", *words, '>"$config"'])
        self.preamble += ["config=$(mktemp)", *writing.lines()]


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def required(variable: str, meaning: str) -> str:
    """A word that stops the script, and says what to set, where the variable is empty."""
    return f'"${{{variable}:?set it to {meaning}}}"'


def required_variables(script: str) -> dict[str, str]:
    """What each variable that the script requires should be set to."""
    return dict(_REQUIRED.findall(script))


def written_for(release: str) -> str:
    return f"# Written for {release}."


NODE_RANK = required("NODE_RANK", "the number of this node, from 0")
NODES = required("NODES", "the addresses of all the nodes, in order")
MASTER_ADDR = required("MASTER_ADDR", "the address of node 0")
