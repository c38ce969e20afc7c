"""Places that tests read, and the published tables there."""

import csv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests" / "fixtures"


def published_rows(table, key):
    """A case for each row of a table in ../shared."""
    if not (SHARED / table).is_file():
        return [pytest.param(None, id="absent")]  # the `shared` fixture skips it
    with (SHARED / table).open(encoding="utf-8") as file:
        return [pytest.param(row, id=row[key]) for row in csv.DictReader(file)]
