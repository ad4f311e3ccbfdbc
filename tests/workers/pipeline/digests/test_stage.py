import json

import pytest

from tests.support import hl7
from tests.support.harness import FailableInference
from tests.support.views import get_patient_view
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin_schemas.tensors import DIAGNOSIS

pytestmark = pytest.mark.usefixtures("backbones")


def get_latest_digest_event(harness, kind, patient="GH/1"):
    return [
        event for event in harness.digest_events if (event["type"], event["patient"]) == (f"{kind}.updated", patient)
    ][-1]


def get_findings(harness, patient="GH/1"):
    return set(get_latest_digest_event(harness, "diagnosis", patient)["findings"].values())


def test_notes_results_and_alerts_update_the_differential_and_the_summary(create_harness, database_url):
    harness = create_harness(database_url).send_inputs(
        hl7.build_results(0, potassium=2.2), hl7.build_results(0, "unnoted", sodium=125)
    )
    assert harness.digest_events == []
    harness.send_inputs(hl7.build_note("Episodes of tetany and muscle weakness. Allergic to latex.", 1))
    assert get_findings(harness) == {"Hypokalemia", "Tetany", "Muscle weakness"}
    assert [line["kind"] for line in get_latest_digest_event(harness, "summary")["lines"]] == [
        "alert",
        "allergy",
        "note",
    ]
    assert {event["condition"] for event in harness.get_events("alert")} == {"critical_potassium"}

    harness.send_inputs(hl7.build_results(0, sent=2, status="C", potassium=4))
    assert (
        "Hypokalemia" not in get_findings(harness)
        and get_latest_digest_event(harness, "summary")["lines"][0]["kind"] == "allergy"
    )
    event_count = len(harness.digest_events)
    assert len(harness.send_inputs(hl7.build_results(3, order="next", potassium=4.1)).digest_events) == event_count
    audit_details = [
        row["detail"]
        for row in iterate_audit_entries(harness.database, harness.settings, "GH/1", None)
        if row["kind"] == "digest"
    ]
    assert [row["event"] for row in audit_details] == [event["id"] for event in harness.digest_events]
    assert "latex" not in json.dumps(audit_details)


def test_a_merge_combines_the_notes_and_an_unmerge_separates_them(harness):
    harness.send_inputs(
        hl7.build_note("Marked ptosis.", 0, "a", number="A"), hl7.build_note("Gait ataxia.", 1, "b", number="B")
    )
    assert get_findings(harness.send_inputs(hl7.build_merge("a", "b", 2)), "GH/b") == {"Ptosis", "Gait ataxia"}
    harness.send_inputs(hl7.build_message(hl7.build_msh("ADT^A37", 3), hl7.build_pid("b"), hl7.build_pid("a")))
    assert (get_findings(harness, "GH/a"), get_findings(harness, "GH/b")) == ({"Ptosis"}, {"Gait ataxia"})


class FailableDiagnosisInference(FailableInference):
    has_diagnosis = True

    def infer(self, model, inputs, extra_time_s=0, priority=None):
        self.is_available = self.has_diagnosis or model is not DIAGNOSIS
        return super().infer(model, inputs)


def test_alerts_continue_during_a_diagnosis_outage_and_the_board_hides_the_outdated_digest(create_harness, inference):
    failable_inference = FailableDiagnosisInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(hl7.build_note("Marked ptosis.", 0, number="A"))
    assert get_patient_view(harness.context, "GH/1")["differential"]["diagnoses"]
    failable_inference.has_diagnosis = False
    harness.send_inputs(hl7.build_note("Echo shows tamponade.", 1, number="B"))
    patient_view = get_patient_view(harness.context, "GH/1")
    assert (
        harness.get_alert_transitions("tamponade") == ["raised"]
        and patient_view["is_being_read"]
        and patient_view["summary"] is None
    )
    failable_inference.has_diagnosis = True
    harness.retry_pending_work()
    assert (
        "Open alerts: tamponade"
        in get_patient_view(harness.advance_to(2).context, "GH/1")["summary"]["lines"][0]["text"]
    )
