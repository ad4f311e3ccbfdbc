import pytest

from tocsin.domain.measurements.answers import read_answer


@pytest.mark.parametrize(
    ("name", "texts", "expected"),
    [
        ("acvpu", "A|Alert|alert and oriented|LA9340-6|248234008", 0),
        ("acvpu", "C|New confusion|Alert;Confused|Disoriented", 1),
        ("acvpu", "V|Responds to voice|Lethargic|LA17108-4", 2),
        ("acvpu", "p|Responds to pain|450847001", 3),
        ("acvpu", "U|Unresponsive|No response to pain|Not responsive", 4),
        ("acvpu", "Not confused|Alert, denies pain|Asleep|3", None),
        ("gcs", "7T|7 t|GCS 7|7/15|7(T)|E2V1M4|E2 VT M4|E2V1M4=7", 7),
        ("gcs", "2T", 3),
        ("gcs_eye", "Spontaneously|4 Spontaneously|4|E4|4=open", 4),
        ("gcs_eye", "None|Does not open eyes|No eye opening|LA6553-7", 1),
        ("gcs_verbal", "T|1T|No Response-ETT|1.0 ET/Trach|Intubated|No verbal response", 1),
        ("gcs_verbal", "Disoriented|Confused", 4),
        ("gcs_verbal", "Not testable|NT", None),
        ("gcs_motor", "Abnormal Flexion|3 Abnorm flexion|Flexion to pain", 3),
        ("gcs_motor", "Flex-withdraws|Normal flexion|Withdrawal from pain", 4),
        ("supplemental_oxygen", "Room air|RA|None (Room air)|Air|no|false|722742002", 0),
        ("supplemental_oxygen", "Nasal cannula|NC|Non-rebreather|High flow|BiPAP|Ventilator|2L|Oxygen", 1),
        ("supplemental_oxygen", "Mask off|Other (comment)", None),
        ("fio2", "Room Air|RA", 21),
        ("oxygen_flow", "room air", 0),
        ("heart_rate", "Alert|80", None),
    ],
)
def test_answer_is_read_from_its_code_or_wording(name, texts, expected):
    for text in texts.split("|"):
        answer = read_answer(name, text)
        assert (answer and answer.value) == expected, text
