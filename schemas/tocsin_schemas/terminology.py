"""The standard codes of each measurement, from `terminology.csv`. docs/conformance.md describes its `source` column."""

import csv
from importlib.resources import files
from typing import NamedTuple


class Term(NamedTuple):
    system: str
    """LOINC, MDC, MDIL or SNOMED."""
    code: str
    """Empty for an MDC term that is matched only by its reference id."""
    name: str
    """For MDC, the reference id."""
    measure: str
    method: str
    """The sensor, site or specimen that the code specifies. Empty if it specifies none."""
    source: str


def _load_terms() -> tuple[Term, ...]:
    lines = files(__package__).joinpath("terminology.csv").read_text(encoding="utf-8").splitlines()
    return tuple(Term(**row) for row in csv.DictReader(lines))


TERMS = _load_terms()
