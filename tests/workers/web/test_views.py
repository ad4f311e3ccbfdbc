"""The views of the ward, a patient, an alert and the audit trail, on the embedded pipeline."""

import pytest

from tests.support import hl7
from tests.support.treatment import build_administration, build_pump_report
from tests.support.views import get_audit_view, get_patient_view, get_ward_view
from tocsin.store.tables import alert_events
from tocsin.web.views import audit
from tocsin.web.views.search import load_search_view


def test_search_finds_a_name_an_id_or_a_bed(create_harness, database_url):
    harness = create_harness(database_url).send_inputs(
        hl7.build_adt("A01", 0, "Ab00123", "ICU^04^B", f5="O'Brién^Zoë"),
        hl7.build_adt("A01", 0, "4", "ICU^40", f5="Bedford^Søren"),
        hl7.build_adt("A01", 0, "left", "ICU^9", f5="Bedford^Ann"),
        hl7.build_adt("A03", 1, "left", "ICU^9", f5="Bedford^Ann"),
        hl7.build_results(1, "retired", heart_rate=70),
        hl7.build_merge("retired", "4", 2).replace(b"TEST^ONE", b""),
    )
    expected_ids = {
        "gh/aB00123": ["Ab00123"],
        "123": ["Ab00123"],
        "zoe obr": ["Ab00123"],
        "O’BRIEN, Z": ["Ab00123"],
        "icu 4": ["Ab00123", "4"],
        "bed icu04b": ["Ab00123", "4"],
        "soren": ["4"],
        "bedford": ["4", "left"],
        "RETIRED": ["4"],
        "icu 9": [],
        "%_": [],
        "": [],
    }
    for query, patient_ids in expected_ids.items():
        patients = load_search_view(harness.database, 0, query)["patients"]
        assert [patient["patient"].removeprefix("GH/") for patient in patients] == patient_ids, query


def test_audit_searches_and_pages_every_row(create_harness, database_url, monkeypatch):
    monkeypatch.setattr(audit, "_ROWS_PER_QUERY", 4)
    monkeypatch.setattr(audit, "_MAX_ENTRIES", 6)
    vitals = (hl7.build_results(minute, heart_rate=70) for minute in range(1, 21))
    context = create_harness(database_url).send_inputs(hl7.build_results(0, potassium=7.8), *vitals).context
    view = get_audit_view(context, "GH/1")
    assert "critical_potassium" in view["conditions"] and not any(line["is_alert"] for line in view["lines"])
    *_, raised, _ = get_audit_view(context, "GH/1", "critical_potassium")["lines"]
    assert "potassium 7.8" in raised["event"]["evidence"][0]["text"]
    views = [get_audit_view(context, "GH/1", "critical_heart_rate")]
    while views[-1]["before"]:
        views.append(get_audit_view(context, "GH/1", "critical_heart_rate", views[-1]["before"]))
    assert len(views) > 1 and sum(line["count"] for view in views for line in view["lines"]) == 20


@pytest.mark.parametrize(
    ("minutes", "status", "value", "expected"),
    [(5, "C", 4.1, "potassium 4.1 mmol/L"), (7, "C", 4.1, "potassium 4.1 mmol/L"), (5, "W", 7.5, None)],
)
def test_retracted_alert_has_both_values_of_its_correction(harness, minutes, status, value, expected):
    harness.send_inputs(
        hl7.build_results(0, potassium=4.4),
        hl7.build_results(5, order="second", potassium=7.5),
        hl7.build_results(minutes, sent=10, status=status, order="second", potassium=value),
    )
    view = get_patient_view(harness.context, "GH/1")
    (correction,) = view["closed"][0]["history"][-1]["corrections"]
    assert (correction["before"], correction["after"]) == ("potassium 7.5 mmol/L", expected)


def test_alert_events_are_purged_with_the_patient(create_harness):
    harness = create_harness(retention={"state_days": 7})
    harness.send_inputs(hl7.build_results(0, potassium=7.8), hl7.build_results(5, potassium=4))
    # The alert is raised, escalated and resolved.
    for minutes, expected_count in ((10, 3), (10**7, 0)):
        harness.advance_to(minutes).purge_expired_data()
        with harness.database.read() as transaction:
            assert len(transaction.fetch_rows(alert_events.select())) == expected_count


@pytest.mark.parametrize(
    ("later_values", "is_stale"), [({"potassium": 4}, True), ({"temperature": 37}, True), ({"spo2": 97}, False)]
)
def test_only_a_frequent_vital_sign_makes_a_bed_current(harness, later_values, is_stale):
    harness.send_inputs(hl7.build_results(0, **hl7.NORMAL_VITALS), hl7.build_results(130, **later_values))
    assert get_ward_view(harness.context)["beds"][0]["is_stale"] is is_stale


def test_timeline_has_the_effective_values_and_the_changes_of_its_range(harness):
    harness.send_inputs(
        hl7.build_results(0, heart_rate=60),
        hl7.build_results(100, heart_rate=70),
        hl7.build_results(110, heart_rate=80),
        hl7.build_results(100, sent=111, status="C", heart_rate=75),
        hl7.build_results(110, sent=112, status="W", heart_rate=80),
        *(
            build_pump_report(minute, dose_rate=(rate, "mcg/kg/min"))
            for minute, rate in ((113, 0.1), (114, 0.1), (115, 0.2))
        ),
        build_administration(116, "Meropenem", 1, "g"),
    )
    view = get_patient_view(harness.context, "GH/1", hours=1)
    timeline = view["timeline"]
    assert timeline["end"] == hl7.get_time(116) >= view["hours"][-1]["time"] and timeline["has_earlier"]
    assert timeline["vitals"] == [{"time": hl7.get_time(100), "values": {"heart_rate": 75}}]
    treatments = [event["text"] for event in timeline["events"] if event["kind"] == "treatment"]
    assert treatments == ["0.1 ug/kg/min", "0.2 ug/kg/min", "Meropenem 1 g"]
    earlier = get_patient_view(harness.context, "GH/1", hours=1, until=timeline["start"])["timeline"]
    assert [vital_set["values"] for vital_set in earlier["vitals"]] == [{"heart_rate": 60}] and not earlier["ends_now"]
