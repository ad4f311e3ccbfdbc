"""Specimens, flags and the choice among simultaneous values, through the HL7 parser."""

from itertools import permutations

import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry, parse_observations, parse_values
from tocsin.domain.patients.facts import Status

PO2, PCO2, LACTATE = "11556-8^pO2^LN", "11557-6^pCO2^LN", "2524-7^^LN"
SATURATION = "2708-6^Oxygen saturation^LN"


def build_obx(code, value, unit="", **fields):
    return hl7.build_segment("OBX", **{"f2": "NM", "f3": code, "f5": value, "f6": unit, "f11": "F", **fields})


def build_order(*segments, kind="ORU^R01"):
    return hl7.build_message(hl7.build_msh(kind), hl7.build_pid(), *segments)


GAS = (build_obx(PO2, 35, "mmHg"), build_obx(PCO2, 50, "mmHg"), build_obx(LACTATE, 2, "mmol/L"))
ARTERIAL_VALUES, VENOUS_VALUES = {"pao2": 35, "paco2": 50, "lactate": 2}, {"pvco2": 50, "lactate": 2}


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ((hl7.build_obr(), *GAS), ARTERIAL_VALUES),
        ((hl7.build_obr(f15="BLDA&Blood arterial&HL70070"), *GAS), ARTERIAL_VALUES),
        ((hl7.build_obr(f15="BLDV"), *GAS), VENOUS_VALUES),
        ((hl7.build_obr(f15="BLD^^^&Pulmonary artery"), *GAS), VENOUS_VALUES),
        ((hl7.build_obr(), *GAS, "SPM|1|||122555007^^SCT"), VENOUS_VALUES),
        ((hl7.build_obr(), *GAS, "SPM|1|||MV^Mixed venous blood^L"), VENOUS_VALUES),
        ((hl7.build_obr(), *GAS, build_obx("ST^Sample type^L", "VEN.", f2="ST")), VENOUS_VALUES),
        ((hl7.build_obr(f4="VBG^Venous blood gas"), *GAS), VENOUS_VALUES),
        ((hl7.build_obr(f4="BG^Arterial or venous blood gas"), *GAS), ARTERIAL_VALUES),
        ((hl7.build_obr(f15="Capillary"), *GAS), {"paco2": 50, "lactate": 2}),
        ((hl7.build_obr(), *GAS, "SPM|1|||CSF"), {}),
        ((hl7.build_obr(f15="Arterial cord blood"), *GAS), {}),
        ((hl7.build_obr(), GAS[2], "SPM|1|||UR", "SPM|2|||SER"), {"lactate": 2}),
        ((hl7.build_obr(), build_obx("2705-2^^LN", 35, "mmHg")), {}),
        ((hl7.build_obr(f15="UR"), hl7.build_obx("urine_output", 30)), {"urine_output": 30}),
    ],
)
def test_specimen_decides_what_a_laboratory_value_is(segments, expected):
    assert parse_values(build_order(*segments)) == expected


@pytest.mark.parametrize("is_specimen_first", [False, True])
def test_specimen_applies_only_to_its_own_order(is_specimen_first):
    segments = []
    for order, specimen, value in (("A", "BLDA", 90), ("B", "BLDV", 35)):
        order_segments, spm = [hl7.build_obr(order=order), build_obx(PO2, value, "mmHg")], f"SPM|1|||{specimen}"
        segments += [spm, *order_segments] if is_specimen_first else [*order_segments, spm]
    assert parse_values(build_order(*segments, kind="OUL^R22" if is_specimen_first else "ORU^R01")) == {"pao2": 90}


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ((build_obx(SATURATION, 85, "%"),), {"spo2": 85}),
        ((build_obx(SATURATION, 85, "%"), hl7.build_obx("heart_rate", 80)), {"spo2": 85, "heart_rate": 80}),
        ((build_obx(f"{SATURATION}^59408-5^^LN", 85, "%"), hl7.build_obx("ph", 7.4)), {"spo2": 85, "ph": 7.4}),
        ((build_obx(SATURATION, 85, "%"), hl7.build_obx("ph", 7.4)), {"sao2": 85, "ph": 7.4}),
        ((build_obx(SATURATION, 85, "%"), hl7.build_obx("spo2", 97)), {"sao2": 85, "spo2": 97}),
        ((build_obx(SATURATION, 85, "%"), "SPM|1|||BLDA"), {"sao2": 85}),
        ((build_obx(SATURATION, 65, "%"), "SPM|1|||BLDV"), {}),
    ],
)
def test_2708_6_is_pulse_oximetry_unless_it_is_from_a_blood_sample(segments, expected):
    assert parse_values(hl7.build_oru(*segments)) == expected


@pytest.mark.parametrize(
    ("name", "unit", "values_by_code", "expected"),
    [
        ("heart_rate", "bpm", {"147842^^MDC": 150, "149530^^MDC": 75, "149546^^MDC": 70}, 150),
        ("heart_rate", "bpm", {"8867-4^^LN": 150, "8889-8^^LN": 75}, 150),
        ("heart_rate", "bpm", {"0002-4182^HR^MDIL": 150, "0002-4822^Pulse^MDIL": 30}, 150),
        ("heart_rate", "bpm", {"8867-4^Heart rate^LN": 150, "8867-4^Pulse (SpO2)^LN": 75}, 150),
        ("heart_rate", "bpm", {"147842^^MDC": -1, "149530^^MDC": 75}, 75),
        ("respiratory_rate", "rpm", {"151594^^MDC": 14, "151578^^MDC": 48}, 14),
        ("temperature", "Cel", {"150372^^MDC": 35, "150388^^MDC": 36.5, "188496^^MDC": 36}, 35),
        ("temperature", "Cel", {"150344^T1^MDC": 38.5, "150344^T2^MDC": 34}, 38.5),
        ("temperature", "Cel", {"188420^^MDC": 24, "188496^^MDC": 36.4}, 36.4),
        ("temperature", "Cel", {"150388^^MDC": 38.6}, 38.6),
        ("temperature", "Cel", {"150388^^MDC": 32}, None),
        ("systolic_bp", "mmHg", {"150037^^MDC": 85, "150301^^MDC": 120}, 85),
        ("systolic_bp", "mmHg", {"150037^^MDC": 300, "150301^^MDC": 120}, 120),
    ],
)
def test_best_method_is_chosen_in_any_order(name, unit, values_by_code, expected):
    for items in permutations(values_by_code.items()):
        observations = parse_observations(hl7.build_oru(*(build_obx(code, value, unit) for code, value in items)))
        values = [(item.name, item.value) for item in observations if item.value is not None]
        assert values == ([(name, expected)] if expected else [])


def test_value_at_another_time_is_not_outranked():
    pulse = build_obx("149530^^MDC", 75, "bpm", f14=hl7.format_time(-1))
    assert len(parse_observations(hl7.build_oru(build_obx("147842^^MDC", 150, "bpm"), pulse))) == 2


@pytest.mark.parametrize("flags", ["?", "L~?", "inv", "INV^Invalid^HL70078", "QUES", "DEMO"])
def test_value_flagged_invalid_is_dropped_with_a_notice(flags):
    entry = parse_entry(hl7.build_oru(hl7.build_obx("spo2", 60, f8=flags)))
    assert [(item.value, item.status) for item in entry.facts[0].observations] == [(None, Status.NOT_OBTAINED)]
    assert entry.notices == [("flagged_invalid", "spo2")]


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        (
            (
                build_obx("9267-6^^LN", 2),
                build_obx("9270-0^^LN", "T", f2="ST"),
                build_obx("9268-4^^LN", "LA6565-1^^LN", f2="CWE"),
            ),
            {"gcs_eye": 2, "gcs_verbal": 1, "gcs_motor": 4, "gcs": 7},
        ),
        ((build_obx("9267-6^^LN", "1^Spontaneous^L", f2="CE"),), {"gcs_eye": 4}),
        ((build_obx("9269-2^^LN", "7T", f2="ST"),), {"gcs": 7}),
        ((build_obx("67775-7^^LN", "1^Other^L", f2="CWE"),), {}),
        ((build_obx("107117-4^^LN", "1^Room air^L", f2="CWE"),), {"supplemental_oxygen": 0}),
        (
            (build_obx("85354-9^^LN", "120/80 (93)", "mmHg", f2="ST"),),
            {"systolic_bp": 120, "diastolic_bp": 80, "mean_bp": 93},
        ),
        ((build_obx("85354-9^^LN", 80, "mmHg", f4="Diastolic"),), {"diastolic_bp": 80}),
    ],
)
def test_answers_and_compound_values_give_their_measurements(segments, expected):
    assert parse_values(hl7.build_oru(*segments)) == expected
