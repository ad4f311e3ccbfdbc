import hashlib
import json

import numpy as np
import pytest

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX, FailableInference
from tests.support.images import build_dicom
from tocsin.adapters.inference.base import ModelTimeout
from tocsin.pipeline.intake.parsing import Origin, parse_reference
from tocsin_schemas.tensors import RequestPriority

pytestmark = pytest.mark.usefixtures("backbones")


@pytest.fixture
def harness(create_harness):
    return create_harness(findings=ALWAYS_PNEUMOTHORAX)


def send_reference(harness, location, **fields):
    payload = json.dumps({"location": str(location), **fields}).encode()
    harness.replay.ingest_inputs(
        [parse_reference(payload, Origin("test", False), hl7.get_time(1 + len(harness.events)).timestamp())]
    )


def test_a_study_with_several_images_raises_one_alert(create_harness, database_url):
    harness = create_harness(database_url, findings=ALWAYS_PNEUMOTHORAX)
    first_image = build_dicom(StudyInstanceUID="1.2")
    harness.send_inputs(first_image, first_image, build_dicom(StudyInstanceUID="1.2"))
    assert harness.outcome_counts == {"used": 2, "duplicate": 1}
    assert harness.get_alert_history() == [("raised", "GH/1", "pneumothorax")]
    (evidence,) = harness.get_events("alert")[0]["evidence"]
    assert (evidence["reference"], evidence["score"]) == (
        "1.2",
        harness.get_events("study")[0]["findings"]["pneumothorax"],
    )


def test_the_image_of_a_stat_order_overtakes_a_backlog(create_harness, database_url, inference):
    priorities = []

    class RecordingInference(FailableInference):
        def infer(self, model, inputs, extra_time_s=0, priority=None):
            if "pixels" not in inputs:
                return super().infer(model, inputs)
            priorities.append(priority)
            outputs = super().infer(model, {name: rows[:1] for name, rows in inputs.items()})
            return {name: rows.repeat(len(inputs["pixels"]), 0) for name, rows in outputs.items()}

    harness = create_harness(database_url, inference=RecordingInference(inference))
    harness.send_inputs(hl7.build_order(accession="A39", priority="S"), hl7.build_order(accession="A38"))
    harness.send_inputs(*(build_dicom(StudyInstanceUID=f"1.{n}", AccessionNumber=f"A{n}") for n in range(40)))
    scored_uids = [event["study_uid"] for event in harness.get_events("study.scored")]
    assert scored_uids == [f"1.{n}" for n in (*range(16), 39, *range(16, 39))]
    assert priorities == [RequestPriority.LIVE, RequestPriority.URGENT, RequestPriority.LIVE]


def test_every_image_is_scored_when_the_server_times_out_on_large_batches(create_harness, inference):
    class OverloadedInference(FailableInference):
        def infer(self, model, inputs, extra_time_s=0, priority=None):
            if len(inputs.get("pixels", ())) > 2:
                raise ModelTimeout("late")
            return super().infer(model, inputs)

    harness = create_harness(inference=OverloadedInference(inference)).send_inputs(*(build_dicom() for _ in range(5)))
    for _ in range(2):
        harness.retry_pending_work()
    assert len(harness.get_events("study.scored")) == 5


def test_an_image_and_its_report_share_one_alert(harness):
    harness.send_inputs(build_dicom(), hl7.build_report("Large left pneumothorax.", 5))
    assert harness.get_alert_transitions("pneumothorax") == ["raised", "updated"]


def test_a_prior_is_scored_and_never_alerts(harness):
    (event,) = harness.send_inputs(hl7.build_adt("A01", 0), build_dicom(minutes=-1500)).events
    assert (event["type"], event["flags"]) == ("study.scored", ["prior"])


def test_unscorable_images_report_a_reason_and_do_not_block_the_batch(harness):
    complete_file = build_dicom()
    harness.send_inputs(
        build_dicom(ViewPosition="LL"),
        complete_file[: len(complete_file) // 2],
        build_dicom(np.zeros((64, 64), np.uint8)),
        complete_file[:140],
        build_dicom(PatientID="2"),
    )
    reasons = [event["reason"] for event in harness.get_events("study.not_scored")]
    assert [word in reason for word, reason in zip(("frontal", "cut short", "blank"), reasons, strict=True)] == [
        True
    ] * 3
    assert harness.outcome_counts == {"used": 4, "quarantined": 1} and harness.get_alert_history() == [
        ("raised", "GH/2", "pneumothorax")
    ]


def test_an_image_without_a_patient_is_quarantined_and_tocsins_own_output_is_ignored(harness):
    harness.send_inputs(build_dicom(PatientID=""), build_dicom(Manufacturer="Tocsin"))
    assert harness.outcome_counts == {"ignored": 1, "quarantined": 1}
    assert harness.events == [] and ["unidentified" in reason for reason in harness.quarantine_reasons] == [True]


def test_the_same_image_with_a_corrected_patient_moves_its_alert(harness):
    uids = {"SOPInstanceUID": "1.2.3", "StudyInstanceUID": "1.2"}
    harness.send_inputs(build_dicom(**uids), build_dicom(PatientID="2", **uids))
    assert [transition[:2] for transition in harness.get_alert_history()] == [
        ("raised", "GH/1"),
        ("retracted", "GH/1"),
        ("raised", "GH/2"),
    ]


@pytest.mark.parametrize("tags", [{"AccessionNumber": "ACC1"}, {"StudyInstanceUID": "1.2"}])
def test_an_image_whose_order_names_another_patient_is_quarantined(harness, tags):
    harness.send_inputs(hl7.build_order("2", study_uid="1.2"), build_dicom(**tags))
    assert harness.events == [] and "order" in harness.quarantine_reasons[0]


def test_a_later_order_for_another_patient_retracts_the_alert(harness):
    harness.send_inputs(build_dicom(AccessionNumber="ACC1")).send_inputs(hl7.build_order("2"))
    assert harness.get_alert_transitions("pneumothorax") == ["raised", "retracted"] and harness.outcome_counts == {
        "used": 1,
        "quarantined": 1,
    }


@pytest.mark.parametrize(
    ("before", "tags", "patient"),
    [
        ([hl7.build_order("2"), hl7.build_merge("1", "2", 0)], {}, "GH/2"),
        ([hl7.build_order("2"), hl7.build_order("3")], {}, "GH/1"),
        ([hl7.build_order("1")], {"IssuerOfPatientID": None}, "GH/1"),
    ],
    ids=["merged", "placeholder accession", "issuer from the order"],
)
def test_merges_placeholder_accessions_and_missing_issuers_are_not_mismatches(harness, before, tags, patient):
    assert harness.send_inputs(*before, build_dicom(AccessionNumber="ACC1", **tags)).get_alert_history() == [
        ("raised", patient, "pneumothorax")
    ]


def test_a_reference_outside_the_image_sources_is_quarantined(harness, tmp_path):
    external_path = tmp_path / "outside.dcm"
    external_path.write_bytes(build_dicom())
    (harness.directory / "linked").mkdir()
    (harness.directory / "linked" / "film.dcm").symlink_to(external_path)
    for location in (
        external_path,
        external_path.as_uri(),
        f"{harness.directory}/../outside.dcm",
        harness.directory / "linked",
    ):
        send_reference(harness, location)
    assert (
        harness.events == []
        and ["outside the configured" in reason for reason in harness.quarantine_reasons] == [True] * 4
    )


def test_a_missing_or_partially_written_file_is_retried(harness):
    content, path = build_dicom(), harness.directory / "late.dcm"
    send_reference(harness, path, sha256=hashlib.sha256(content).hexdigest())
    for file_content in (content[:5000], content):
        assert harness.outcome_counts == {"used": 1, "pending": 1}
        path.write_bytes(file_content)
        harness.retry_pending_work()
    assert [(event["type"], event["will_retry"]) for event in harness.get_events("study")] == [
        ("study.not_scored", True),
        ("study.scored", False),
    ]


def test_a_file_that_is_still_missing_after_wait_s_is_quarantined(create_harness, tmp_path):
    harness = create_harness(images={"folders": [tmp_path], "wait_s": 0})
    send_reference(harness, tmp_path / "never.dcm")
    assert harness.quarantine_reasons == ["the image is not at its location"]


def test_a_repeated_directory_reference_scores_only_the_new_images(harness):
    directory = harness.directory / "study"
    directory.mkdir()
    (directory / "notes.txt").write_text("not an image")
    for name in ("a", "b"):
        (directory / name).write_bytes(build_dicom(StudyInstanceUID="1.2"))
        send_reference(harness, directory)
    assert len(harness.get_events("study.scored")) == 2 and harness.get_alert_transitions("pneumothorax") == ["raised"]


def test_an_image_is_reported_as_not_scored_during_an_outage_and_is_scored_afterwards(create_harness, inference):
    failable_inference = FailableInference(inference)
    failable_inference.is_available = False
    harness = create_harness(inference=failable_inference, findings=ALWAYS_PNEUMOTHORAX).send_inputs(build_dicom())
    harness.retry_pending_work()
    assert [(event["patient"], event["reason"]) for event in harness.events] == [("GH/1", "switched off")]
    failable_inference.is_available = True
    harness.retry_pending_work()
    assert harness.get_alert_transitions("pneumothorax") == ["raised"] and harness.outcome_counts == {"used": 1}
