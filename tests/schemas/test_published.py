import subprocess
import sys

from tests.support.code_table import CONFORMANCE_PATH, replace_code_table
from tests.support.paths import ROOT
from tocsin_schemas.terminology import TERMS
from tocsin_schemas.vocabulary import MEASURES


def test_the_json_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "tocsin_schemas", tmp_path], check=True)
    generated, committed = (
        {path.name: path.read_text() for path in directory.iterdir()}
        for directory in (tmp_path, ROOT / "schemas" / "json")
    )
    assert generated == committed, "run `make schemas`"


def test_the_code_table_in_the_conformance_page_is_current_and_names_each_source():
    document = CONFORMANCE_PATH.read_text(encoding="utf-8")
    assert document == replace_code_table(document), "run `make schemas`"
    assert [source for source in {term.source for term in TERMS} if f"| `{source}` |" not in document] == []


def test_each_loinc_code_has_a_valid_check_digit_and_one_meaning():
    codes = [code for measure in MEASURES.values() for code in measure.loinc]
    assert len(set(codes)) == len(codes)
    for code in codes:
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0, code
