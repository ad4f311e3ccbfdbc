from zoneinfo import ZoneInfo

import pytest

from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin.tools.note_dates import add_note_dates
from tocsin_schemas.records import Note


def find_dates(*names_and_texts):
    notes = [(index, Note(name=name, text=text)) for index, (name, text) in enumerate(names_and_texts)]
    record = add_note_dates(PatientRecord(notes, [], [], None), ZoneInfo("Europe/London"))
    return [note.written and f"{note.written:%Y-%m-%d %H:%M}" for _, note in record.notes]


@pytest.mark.parametrize(
    ("name", "text", "expected_date"),
    [
        ("20260504_1330.txt", "", "2026-05-04 13:30"),
        ("1.txt", "ICU note 2026-05-04\nWell.", "2026-05-04 00:00"),
        ("1.txt", "DOB: 1950-01-02\nDate of service: May 4, 2026 at 1:30 PM", "2026-05-04 13:30"),
        ("1.txt", "Ward round 4 May 2026 09:15", "2026-05-04 09:15"),
        ("1.txt", "Date: 05/04/2026", None),
        ("1.txt", "Admitted 2026-05-01\nWell.", None),
        ("20269999.txt", "Surgery was on 2026-05-01.", None),
    ],
)
def test_note_is_dated_by_its_file_name_or_header(name, text, expected_date):
    assert find_dates((name, text)) == [expected_date]


def test_day_with_an_untimed_note_stays_in_name_order():
    assert len(set(find_dates(("2026-05-04 0800.txt", ""), ("2026-05-04b.txt", "")))) == 1
