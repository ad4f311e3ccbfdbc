"""Writes the code table of docs/conformance.md from the terminology: `python -m tests.support.code_table`."""

import re
from collections import defaultdict

from tests.support.paths import ROOT
from tocsin.domain.measurements.codes import BLOOD_PRESSURE
from tocsin_schemas.terminology import TERMS
from tocsin_schemas.vocabulary import MEASURES

CONFORMANCE_PATH = ROOT / "docs" / "conformance.md"
_SYSTEMS = {"LOINC": "LOINC", "MDC": "IEEE 11073 MDC", "MDIL": "Philips' own MDIL", "SNOMED": "SNOMED CT"}
_TABLE = re.compile(r"(?<=<!-- `make schemas` writes this table\. -->\n)(?:\|.*\n)*")


def _format_codes(name, system):
    codes_by_method = defaultdict(list)
    for term in TERMS:
        if (term.measure, term.system) == (name, system):
            codes_by_method[term.method].append(term.code or term.name)
    groups = sorted(codes_by_method.items())
    return "; ".join((f"*{method}* " if method else "") + ", ".join(codes) for method, codes in groups)


def _build_rows():
    yield ["Name", "Unit", "Possible", *_SYSTEMS.values()]
    yield ["---"] * (3 + len(_SYSTEMS))
    for name, measure in MEASURES.items():
        possible_values = ", ".join(measure.labels) or f"{measure.min_value:g} to {measure.max_value:g}"
        yield [f"`{name}`", f"`{measure.unit}`", possible_values, *(_format_codes(name, system) for system in _SYSTEMS)]
    yield [f"`{BLOOD_PRESSURE}`", "`mm[Hg]`", "", *(_format_codes(BLOOD_PRESSURE, system) for system in _SYSTEMS)]


def replace_code_table(document):
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in _build_rows())
    updated_document, match_count = _TABLE.subn(lambda _: table, document)
    assert match_count == 1, "docs/conformance.md must have one marker comment before the code table"
    return updated_document


if __name__ == "__main__":
    CONFORMANCE_PATH.write_text(replace_code_table(CONFORMANCE_PATH.read_text(encoding="utf-8")), encoding="utf-8")
