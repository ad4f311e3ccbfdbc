import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry
from tocsin.domain.patients.facts import Document


def parse_text(value_type, code, text, service, *segments, obr_fields=None, **settings):
    obx = hl7.build_segment("OBX", f2=value_type, f3=code, f5=text, f11="F")
    obr = hl7.build_obr(f4=service, **(obr_fields or {}))
    return parse_entry(hl7.build_message(hl7.build_msh(), hl7.build_pid(), obr, obx, *segments), **settings)


def get_texts(entry):
    return [fact.text for fact in entry.facts if isinstance(fact, Document)]


@pytest.mark.parametrize(
    "arguments",
    [
        ("TX", "2^Yellow Alarm^MDIL-ALERT", "Vent Fib/Tach", "PANEL"),
        ("ST", "0002-d007^RhySta^MDIL", "Asystole", ""),
        ("ST", "184327^MDC_ECG_STAT_RHY^MDC", "Asystole", "182777000^monitoring of patient^SCT"),
        ("TX", "A1^Message^L", "ASYSTOLE", "ALARM"),
        ("TX", "A1^Message^L", "Asystole detected.", "ALARM"),
        ("ST", "8884-9^Heart rate rhythm^LN", "Ventricular fibrillation", "PANEL"),
        ("TX", "301^Comment^EPICFLO", "Taught to report bleeding or chest pain to the nurse at once.", ""),
        ("ST", "302^Education topic^L", "Pulmonary embolism", "PANEL"),
        ("ST", "303^Safety interventions^L", "Bleeding precautions", "PANEL"),
        ("TX", "304^Watch for^L", "Bleeding", "VS^Vital signs", "NTE|1||Bleeding"),
        ("TX", "304^Watch for^L", "Bleeding", "PANEL", hl7.build_obx("heart_rate", 80)),
        ("CWE", "305^Problem^L", "1^Bleeding^L", "PANEL"),
    ],
)
def test_alarm_or_flowsheet_answer_is_listed_as_unmapped_and_is_no_report(arguments):
    entry = parse_text(*arguments)
    assert get_texts(entry) == []
    assert [item.code.code for item in entry.unmapped] == [arguments[1].partition("^")[0]]


@pytest.mark.parametrize(
    ("arguments", "obr_fields"),
    [
        (("ST", "X1^Lungs^L", "Pneumothorax", "PANEL"), {"f18": "ACC1"}),
        (("ST", "X1^Critical alert^L", "Pneumothorax", "PANEL"), {"f24": "RAD"}),
        (("ST", "X1^Lungs^L", "Pneumothorax", "71045^XR chest"), {}),
        (("TX", "X1^Plan^L", "New pneumothorax on the left.", "ICU assessment"), {}),
        (("ST", "X1^Befund^L", "", ""), {"f25": "D"}),
        (("ST", "&IMP", "Pneumothorax", ""), {}),
        (("ST", "", "Pneumothorax", ""), {}),
        (("ST", "X1^Befund^L", "Large pneumothorax.", ""), {}),
        (("TX", "X1^Befund^L", "Pneumothorax", "PANEL"), {}),
        (("TX", "306^Nursing note^FLOWSHEET", "Pneumothorax", "VS^Vital signs"), {}),
    ],
)
def test_report_text_is_a_report(arguments, obr_fields):
    entry = parse_text(*arguments, obr_fields=obr_fields)
    assert (get_texts(entry), entry.unmapped) == ([arguments[2]], [])


def test_code_map_declares_report_text(tmp_path):
    (tmp_path / "codes.csv").write_text("code,maps_to\nX1,report\n")
    assert get_texts(parse_text("ST", "X1^Lungs^L", "Pneumothorax", "", code_map=tmp_path / "codes.csv")) == [
        "Pneumothorax"
    ]
