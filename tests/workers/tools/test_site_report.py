import pytest

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom
from tocsin.pipeline.risk.commands import record_feedback


def test_report_metrics_for_four_patients(create_harness, database_url, backbones, tmp_path):
    harness = create_harness(database_url, findings=ALWAYS_PNEUMOTHORAX, risks={"sepsis": {"enabled": False}})
    abnormal_vitals = hl7.NORMAL_VITALS | {"heart_rate": 135}
    messages = (
        hl7.build_results(
            60 * hour,
            patient_id,
            **abnormal_vitals if patient_id in ("detected", "false") and hour >= 10 else hl7.NORMAL_VITALS,
        )
        for hour in range(1, 25)
        for patient_id in ("detected", "false", "missed", "healthy")
    )
    harness.send_inputs(*messages, hl7.build_merge("old", "detected", 1440))
    for patient_id, text in (("detected", "Left pneumothorax."), ("healthy", "No pneumothorax.")):
        harness.send_inputs(
            build_dicom(minutes=1440, PatientID=patient_id, AccessionNumber=patient_id),
            hl7.build_report(text, 1440, patient_id, accession=patient_id),
        )
    first_alert = harness.get_events("alert")[0]
    record_feedback(harness.context, first_alert["alert_id"], first_alert["patient"], True, "nurse")
    (tmp_path / "outcomes.csv").write_text(
        "Patient;Condition;Onset\r\nGH/old;NEWS2;2026-05-04 21:00\r\n"
        "GH/missed;news2;2026-05-04T22:00Z\r\nGH/x;news2;2026-05-04 21:00\r\ngh/detected;news2;4/5/2026 9:00 PM\r\n"
    )
    rows = run_cli_json(
        *("report", "--db", database_url, "--outcomes", tmp_path / "outcomes.csv", "--date-order", "day-first"),
        *("--out", tmp_path / "report.html"),
    )
    (news2,) = (row for row in rows if row.get("condition") == "news2")
    assert (news2["patient_days"], news2["per_100_patient_days"], news2["median_lead_hours"]) == (4, 50, 3)
    assert [(news2[name]["value"], news2[name]["of"]) for name in ("ppv", "sensitivity", "useful")] == [
        (0.5, 2),
        (0.5, 2),
        (1, 1),
    ]
    assert next(row for row in rows if row["table"] == "films")["agreement"]["value"] == 0.5
    assert "sex: F" in {row.get("subgroup") for row in rows}
    assert rows[-1] == {
        "table": "outcomes",
        "rows": 4,
        "used": 2,
        "outside_period": 0,
        "unknown_patient": 1,
        "duplicate": 1,
    }
    page = (tmp_path / "report.html").read_text()
    assert "1 of its onsets" in page and "GH/" not in page


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("GH/1,sepsis,05/04/2026 13:00", "day and month"),
        ("1,sepsis,2026-05-04 13:00", "AUTHORITY/ID"),
        ("GH/1,sepis,2026-05-04 13:00", "'sepis'; did you mean sepsis?"),
    ],
)
def test_invalid_outcome_row_is_rejected_with_line_number(harness, tmp_path, row, message):
    (tmp_path / "outcomes.csv").write_text(f"patient,condition,onset\n{row}\n")
    error = run_cli(
        "report", "--db", harness.database_url, "--outcomes", tmp_path / "outcomes.csv", status=2, cwd=tmp_path
    ).stderr
    assert message in error and "line 2" in error


def run_report(harness, tmp_path, *options, **keywords):
    rows = run_cli_json("report", "--db", harness.database_url, *options, cwd=tmp_path, **keywords)
    return lambda table: [row for row in rows if row["table"] == table]


def test_pages_are_counted_by_condition_priority_unit_and_local_hour(harness, tmp_path):
    harness.send_inputs(
        hl7.build_adt("A01", 0, location="4W^1"),
        hl7.build_results(10, potassium=7),
        hl7.build_adt("A02", 70, location="ICU^2"),
        hl7.build_results(130, lactate=5),
    )
    get_rows = run_report(harness, tmp_path, env={"TOCSIN_TIMEZONE": "America/New_York"})
    assert {(row["by"], row["value"]): row["pages"] for row in get_rows("pages") if row["pages"]} == {
        ("all", "all"): 3,
        ("condition", "critical_potassium"): 2,
        ("condition", "critical_lactate"): 1,
        ("priority", "critical"): 2,
        ("priority", "high"): 1,
        ("unit", "4W"): 1,
        ("unit", "ICU"): 2,
        **{("hour", hour): 1 for hour in (4, 5, 6)},
    }
    assert get_rows("pages")[0]["escalations"] == len(harness.get_events("alert.escalated")) > 0


def test_alerts_and_thresholds_are_scored_against_deaths_from_the_adt_feed(harness, tmp_path):
    for patient, vitals in (("ill", hl7.SEPTIC_VITALS), ("sudden", hl7.NORMAL_VITALS)):
        harness.send_inputs(
            hl7.build_adt("A01", 0, patient, location="4W^1"),
            *(hl7.build_results(60 * hour, patient, **hl7.NORMAL_VITALS) for hour in range(1, 6)),
            *(hl7.build_results(60 * hour, patient, **vitals) for hour in range(6, 10)),
            hl7.build_adt("A03", 600, patient, location="4W^1", f30="Y"),
        )
    get_rows = run_report(harness, tmp_path)
    pairs = {row["alert"]: row for row in get_rows("pairs") if row["outcome"] == "death"}
    assert (pairs["news2"]["sensitivity"]["value"], pairs["news2"]["median_lead_hours"]) == (0.5, 4)
    assert "death" not in {row["condition"] for row in get_rows("conditions")}
    curve = [row for row in get_rows("thresholds") if row["risk"] == "hypotension"]
    (current,) = (row for row in curve if row["is_current"])
    assert (current["alerts"], current["sensitivity"]) == (1, pairs["hypotension"]["sensitivity"])
    assert curve[0]["threshold"] < current["threshold"] and curve[0]["paged"]["value"] >= current["paged"]["value"] > 0
    assert "Hypotension risk against death" in (tmp_path / "tocsin-report.html").read_text()
