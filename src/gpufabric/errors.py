"""The errors that users see."""

import difflib
import reprlib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the place and the fix.

    `field` is the option at fault, where there is one, so that a form can show the message beside it.
    """

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class StorageError(InputError):
    """A file could not be written for no fault of its path, as on a full disk."""


def excerpt(value: object, width: int = 60) -> str:
    """A user's value, quoted and cut short enough to stand in a message."""
    try:
        shown = value[:width] if isinstance(value, str) else value
        text = repr(shown) if isinstance(shown, str | int) else reprlib.repr(shown)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a number of thousands of digits"
    return text if len(text) <= width else text[: width - 3] + "..."


def unknown_name(kind: str, name: str, known: Iterable[str], *, field: str | None = None) -> InputError:
    """The error for a mistyped name, with the nearest matches."""
    choices = sorted(known)
    typed = name.lower()[:100]
    containing = [choice for choice in choices if typed and typed in choice.lower()]
    nearest = list(dict.fromkeys(containing + difflib.get_close_matches(typed, choices, cutoff=0.55)))[:4]
    if nearest:
        hint = f"Did you mean {', '.join(nearest)}?"
    else:
        hint = f"Choose from {', '.join(choices[:12])}{' and more' if len(choices) > 12 else ''}."
    return InputError(f"Unknown {kind} {excerpt(name)}. {hint}", field=field)
