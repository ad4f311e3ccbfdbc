import pytest

from tocsin.domain.measurements.codes import BLOOD_PRESSURE, find_term
from tocsin_schemas.terminology import TERMS
from tocsin_schemas.vocabulary import MEASURES


@pytest.mark.parametrize(
    ("coding", "measure"),
    [
        (("150303", "MDC"), "mean_bp"),
        (("188496", "urn:iso:std:iso:11073:10101"), "temperature"),
        (("151928", "urn:oid:2.16.840.1.113883.6.24"), "etco2"),
        (("MDC_TEMP_RECT", "MDC"), "temperature"),
        (("", "MDC", "MDC_VENT_RESP_RATE"), "respiratory_rate"),
        (("150301", "", "MDC_PRESS_CUFF_SYS"), "systolic_bp"),
        (("105", "99MNDRY", "MNDRY_TEMP_AXIL"), "temperature"),
        (("0002-4A17", "MDIL"), "mean_bp"),
        (("00024b60", "MDIL"), "temperature"),
        (("0002-f0e5", "MDIL"), "heart_rate"),
        (("0002-4bb8", ""), "spo2"),
        (("149530", "MDIL"), "heart_rate"),
        (("14743-9", "https://loinc.org"), "glucose"),
        (("32713-0", "LN"), "potassium"),
        (("86290005", "http://snomed.info/sct"), "respiratory_rate"),
        (("150045", "MDC", "MDC_PRESS_BLD_ART_PULM_SYS"), None),
        (("192741", "MDC"), None),  # The number of a private MDIL code, which another vendor may use differently.
        (("147842", "L"), None),
        (("2828-2", "LN", "Potassium"), None),  # In urine.
        (("", "MDIL"), None),
    ],
)
def test_code_is_found_only_in_its_own_system(coding, measure):
    term = find_term(*coding)
    assert (term and term.measure) == measure


def test_each_term_is_unique_and_can_be_found():
    assert len({(term.system, term.code or term.name) for term in TERMS}) == len(TERMS)
    for term in TERMS:
        assert term.measure in (*MEASURES, BLOOD_PRESSURE)
        assert find_term(term.code or term.name, term.system) == term
