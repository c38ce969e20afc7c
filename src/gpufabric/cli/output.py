"""How every command hands over its result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpufabric.cli.option_groups import OptionGroup, option, switch

if TYPE_CHECKING:
    from gpufabric.records import Record
    from gpufabric.views.report import Report

_HEADING = "Output"


def file_option(flags: str, suffix: str, words: str) -> Any:
    """An option that names a file to write."""
    return option(flags, f"FILE.{suffix}", words, rich_help_panel=_HEADING, callback=_claim_if_given)


def output_option(words: str) -> Any:
    """`-o`, for the file that a command makes."""
    return option("--output -o", "FILE", words, rich_help_panel=_HEADING, callback=_claim_if_given)


def claim_output(path: Path, flag: str) -> None:
    """Refuse a path that cannot be written, that another output has, or that the command reads, now or later.

    The options above do this as they are parsed. Call it for a file whose name the command makes up.
    """
    from gpufabric.files import as_path, check_writable
    from gpufabric.overwrites import note_output

    check_writable(path)
    note_output(as_path(path), f"{flag} {path}")


def _claim_if_given(context: typer.Context, parameter: typer.CallbackParam, path: Path | None) -> Path | None:
    if path is not None and not context.resilient_parsing:
        claim_output(path, parameter.opts[0])
    return path


def write_if_asked(path: Path | None, text: Callable[[], str]) -> None:
    from gpufabric.files import write_text

    if path is not None:
        write_text(path, text())


@dataclass(frozen=True)
class Output(OptionGroup):
    heading = _HEADING

    as_json: Annotated[bool, switch("--json", "Print the result's fields as JSON, and nothing else.")] = False
    page: Annotated[Path | None, file_option("--report", "html", "Also write one self-contained page.")] = (
        None
    )

    def emit(self, result: "Record | Sequence[Record]", report: "Report") -> None:
        """Print the result as JSON or as its report, and write the report as a page where asked."""
        from gpufabric.views import html

        write_if_asked(self.page, lambda: html.page(report))
        if self.as_json:
            fields = [each.to_dict() for each in result] if isinstance(result, Sequence) else result.to_dict()
            print(json.dumps(fields, indent=2), flush=True)
        else:
            from gpufabric.views.terminal import show

            show(report)
