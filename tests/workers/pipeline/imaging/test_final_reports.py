import pytest

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom
from tests.support.views import get_patient_view
from tocsin.domain.patients.facts import HeatMap, ImageScores
from tocsin.pipeline.worklist.discrepancies import review_discrepancy
from tocsin.store.studies import WorklistRow, save_study
from tocsin.store.work_queue import NewFact, add_facts
from tocsin.web.views.discrepancies import load_discrepancies_view

pytestmark = pytest.mark.usefixtures("backbones")
DENIAL = "IMPRESSION: No pleural effusion. No pneumothorax."


@pytest.fixture
def harness(create_harness):
    return create_harness(findings={"pneumothorax": {"threshold": 0.2}})


def add_image_scores(harness, minutes=0, accession="ACC1", score=0.95, name="pneumothorax"):
    """Queue a finding on the patient's left, as the imaging stage would, without the cost of decoding."""
    uid, time = f"{accession}.{minutes}", hl7.get_time(minutes).timestamp()
    maps = {name: HeatMap(100, 100, (0, 0, 100, 100), [[100]], (80, 20), 0.8)}
    scores = ImageScores(uid, uid, time, False, {name: score}, "1", accession, maps, patient="GH/1", sent=time)
    with harness.database.write() as transaction:
        save_study(transaction, WorklistRow(uid, "GH/1", accession, time, False, None))
        add_facts(transaction, [NewFact(transaction.allocate_ids(1)[0], uid, time, scores)])
    return harness.advance_to(minutes)


def list_discrepancies(harness, is_reviewed=False):
    return load_discrepancies_view(harness.database, 0, is_reviewed, 0)["discrepancies"]


def list_discrepancy_kinds(harness):
    return [entry["kind"] for entry in list_discrepancies(harness)]


def get_transitions(harness):
    return harness.get_alert_transitions("pneumothorax")


def test_only_the_final_report_of_that_study_and_patient_closes_the_alert(create_harness):
    harness = create_harness(findings=ALWAYS_PNEUMOTHORAX)
    harness.send_inputs(build_dicom(AccessionNumber="ACC1")).send_inputs(
        hl7.build_report(DENIAL, 1, patient="2"),
        hl7.build_report(DENIAL, 2, accession="OTHER").replace(b"R1", b"R2"),
        hl7.build_report(DENIAL, 3, status="P"),
    )
    assert get_transitions(harness) == ["raised"] and list_discrepancies(harness) == []
    harness.send_inputs(hl7.build_report(DENIAL, 4))
    assert get_transitions(harness) == ["raised", "resolved"]
    assert harness.get_events("alert.resolved")[0]["cause"] == "denied_by_report"
    # The threshold is so low that every score is very high.
    assert list_discrepancy_kinds(harness) == ["denied"]


@pytest.mark.parametrize(("text", "status"), [("Small left pneumothorax.", "C"), (DENIAL, "X")])
def test_a_corrected_or_cancelled_denial_raises_the_alert_again(harness, text, status):
    add_image_scores(harness).send_inputs(hl7.build_report(DENIAL, 1))
    harness.send_inputs(hl7.build_report(text, 2, status=status))
    assert get_transitions(harness)[:3] == ["raised", "resolved", "raised"] and list_discrepancies(harness) == []


def test_a_report_before_its_image_prevents_the_alert_but_not_that_of_a_later_image(harness):
    add_image_scores(harness.send_inputs(hl7.build_report(DENIAL, 10)))
    assert get_transitions(harness) == []
    assert get_transitions(add_image_scores(harness, minutes=120)) == ["raised"]


@pytest.mark.parametrize("is_report_late", [False, True])
def test_a_finding_that_was_denied_on_the_prior_is_not_known_and_stable(create_harness, is_report_late):
    harness = add_image_scores(create_harness(findings={"effusion": {"threshold": 0.2}}), name="effusion")
    if not is_report_late:
        harness.send_inputs(hl7.build_report(DENIAL, 10))
    add_image_scores(harness, 600, "ACC2", name="effusion")
    if is_report_late:
        harness.send_inputs(hl7.build_report(DENIAL, 610))
    last_event = harness.get_events("alert")[-1]
    assert last_event["state"] == "open" and [item["accession"] for item in last_event["evidence"]] == ["ACC2"]
    later_image, prior_image = get_patient_view(harness.context, "GH/1")["films"]
    assert prior_image["findings"][0]["is_denied"] and later_image["findings"][0]["change"] == "new"


def test_a_study_event_reports_a_finding_as_new_if_it_was_denied_on_the_prior(create_harness):
    harness = create_harness(findings=ALWAYS_PNEUMOTHORAX).send_inputs(build_dicom(AccessionNumber="ACC1"))
    harness.send_inputs(hl7.build_report(DENIAL, 10)).send_inputs(build_dicom(minutes=600))
    assert harness.get_events("study.scored")[-1]["changes"] == {"pneumothorax": "new"}


def test_an_alert_stays_open_until_each_of_its_images_is_denied(harness):
    add_image_scores(add_image_scores(harness), 1, "ACC2").send_inputs(hl7.build_report(DENIAL, 2))
    assert [evidence["accession"] for evidence in harness.get_events("alert.")[-1]["evidence"]] == ["ACC2"]
    harness.send_inputs(hl7.build_report(DENIAL, 3, accession="ACC2").replace(b"R1", b"R2"))
    assert get_transitions(harness)[-2:] == ["updated", "resolved"]


def test_a_denial_applies_to_the_side_of_the_peak(harness):
    add_image_scores(harness).send_inputs(hl7.build_report("No right pneumothorax.", 1))
    assert get_transitions(harness) == ["raised"] and list_discrepancy_kinds(harness) == ["not_mentioned"]
    harness.send_inputs(hl7.build_report("No left pneumothorax.", 2, status="C"))
    assert get_transitions(harness) == ["raised", "resolved"] and list_discrepancy_kinds(harness) == ["denied"]


@pytest.mark.parametrize(("score", "expected_kinds"), [(0.42, []), (0.43, ["denied"])])
def test_a_denial_is_a_discrepancy_from_three_times_the_odds_of_the_threshold(harness, score, expected_kinds):
    add_image_scores(harness, score=score).send_inputs(hl7.build_report(DENIAL, 1))
    assert get_transitions(harness) == ["raised", "resolved"] and list_discrepancy_kinds(harness) == expected_kinds


def test_a_preliminary_denial_closes_the_alert_once_it_is_made_final_without_its_text(harness):
    add_image_scores(harness).send_inputs(hl7.build_report(DENIAL, 1, status="P"))
    harness.send_inputs(hl7.build_report("", 2, status="U").replace(b"|U\r", b"|F\r", 1))
    assert get_transitions(harness) == ["raised", "resolved"]


def test_an_omitted_critical_finding_is_listed_until_it_is_reviewed_and_then_purged(create_harness, database_url):
    harness = create_harness(database_url, retention={"state_days": 30})
    add_image_scores(harness).send_inputs(hl7.build_report("IMPRESSION: Line in place.", 1))
    (entry,) = list_discrepancies(harness)
    assert (entry["patient"], entry["accession"], entry["kind"]) == ("GH/1", "ACC1", "not_mentioned")
    assert get_transitions(harness) == ["raised"]
    assert review_discrepancy(harness.context, entry["study_uid"], "pneumothorax", "absent", "radiologist")
    harness.send_inputs(hl7.build_report(DENIAL, 2, status="C"))
    assert list_discrepancies(harness) == []
    assert [entry["reviewed_by"] for entry in list_discrepancies(harness, is_reviewed=True)] == ["radiologist"]
    harness.send_inputs(hl7.build_adt("A03", 3)).advance_to(60 * 24 * 60).purge_expired_data()
    assert list_discrepancies(harness, is_reviewed=True) == []
