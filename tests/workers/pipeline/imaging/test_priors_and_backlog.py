import time

import pyarrow.parquet as pq
import pytest

from tests.support import hl7
from tests.support.commands import run_cli_json
from tests.support.harness import ALWAYS_PNEUMOTHORAX, FailableInference
from tests.support.images import build_dicom, build_effusion_pixels, load_chest_pixels
from tocsin.config.settings import Settings
from tocsin.tools.image_rescoring import rescore_images
from tocsin_models.imaging.dataset import read_images

pytestmark = pytest.mark.usefixtures("backbones")
NO_FINDINGS = {name: {"enabled": False} for name in Settings().policy.findings}
ALWAYS_EFFUSION = NO_FINDINGS | {"effusion": {"threshold": 1e-5}}


def get_finding_changes(harness, name):
    return [event["changes"].get(name) for event in harness.get_events("study.scored")]


def test_a_known_stable_effusion_does_not_alert_again_and_a_worse_one_does(create_harness, database_url):
    harness = create_harness(database_url, findings=ALWAYS_EFFUSION)
    harness.send_inputs(build_dicom(), build_dicom(minutes=600))
    assert harness.get_alert_transitions("effusion") == ["raised"]
    harness.send_inputs(build_dicom(build_effusion_pixels("left"), 1200)).send_inputs(build_dicom(minutes=1800))
    first_change, second_change, third_change, fourth_change = get_finding_changes(harness, "effusion")
    assert (
        (first_change, second_change) == (None, "stable")
        and third_change in ("worse", "new")
        and fourth_change in ("better", "new")
    )
    assert harness.get_alert_transitions("effusion")[:2] == ["raised", "updated"]
    assert harness.get_events("alert")[1]["evidence"][0]["change"] == third_change


def test_a_prior_never_suppresses_a_pneumothorax(create_harness):
    findings = ALWAYS_PNEUMOTHORAX | {
        "pneumothorax": {"threshold": 1e-5, "priority": "low"},
        "effusion": {"threshold": 1e-5},
    }
    harness = create_harness(findings=findings).send_inputs(
        hl7.build_adt("A01", 0), build_dicom(minutes=-3000), build_dicom(minutes=10)
    )
    assert get_finding_changes(harness, "pneumothorax") == get_finding_changes(harness, "effusion") == [None, "stable"]
    assert harness.get_alert_history() == [("raised", "GH/1", "pneumothorax")]


@pytest.mark.parametrize(
    "prior", [{"PatientID": "2", "minutes": -3000}, {"minutes": -60 * 24 * 40}], ids=["another patient's", "too old"]
)
def test_an_image_of_another_patient_or_outside_the_lookback_is_not_a_prior(create_harness, prior):
    harness = create_harness(findings=ALWAYS_EFFUSION).send_inputs(
        hl7.build_adt("A01", 0), build_dicom(**prior), build_dicom(minutes=10)
    )
    assert harness.get_alert_history() == [("raised", "GH/1", "effusion")]


def test_an_image_alerts_when_its_prior_is_reassigned_to_another_patient(create_harness):
    uids = {"SOPInstanceUID": "1.2.3", "StudyInstanceUID": "1.2", "minutes": -3000}
    harness = create_harness(findings=ALWAYS_EFFUSION).send_inputs(
        hl7.build_adt("A01", 0), build_dicom(**uids), build_dicom(minutes=10)
    )
    assert harness.get_alert_history() == []
    assert harness.send_inputs(hl7.build_adt("A08", 20), build_dicom(PatientID="2", **uids)).get_alert_history() == [
        ("raised", "GH/1", "effusion")
    ]


@pytest.mark.parametrize(("orientation", "step"), [(["L", "F"], 1), (["R", "F"], -1)])
def test_an_alerts_heatmap_uses_stored_pixel_coordinates(create_harness, orientation, step):
    harness = create_harness(findings=ALWAYS_EFFUSION).send_inputs(
        build_dicom(build_effusion_pixels("left")[:, ::step], PatientOrientation=orientation)
    )
    heat_map = harness.get_events("alert")[0]["evidence"][0]["heat_map"]
    height, width = load_chest_pixels().shape
    assert (heat_map["width"], heat_map["height"], heat_map["region"]) == (width, height, [0, 0, width, height])
    assert (heat_map["peak"][0] - width / 2) * step > 0 and heat_map["peak"][1] > height * 0.4
    assert max(map(max, heat_map["grid"])) == 100


def test_an_inverted_image_with_a_valid_header_is_not_scored(create_harness):
    (event,) = create_harness(findings=ALWAYS_PNEUMOTHORAX).send_inputs(build_dicom(4095 - load_chest_pixels())).events
    assert (event["type"], event["findings"]) == ("study.not_scored", {}) and "inverted" in event["reason"]


def test_a_calibration_of_other_prompts_does_not_page(create_harness):
    calibrated_finding = {"threshold": 1e-5, "calibrated": True}
    findings = NO_FINDINGS | {"effusion": calibrated_finding, "edema": calibrated_finding | {"prompts": ["wet lungs"]}}
    harness = create_harness(mode="live", findings=findings).send_inputs(build_dicom())
    assert {event["condition"]: event["mode"] for event in harness.get_events("alert")} == {
        "effusion": "live",
        "edema": "shadow",
    }
    assert [(event["positive"], event["flags"]) for event in harness.get_events("study")] == [
        (["effusion"], ["not_calibrated"])
    ]


def test_a_new_finding_rescores_the_backlog_without_the_image_files(create_harness, database_url, inference):
    now_minutes = int(time.time() - hl7.START.timestamp()) // 60
    original_harness = create_harness(database_url, findings=ALWAYS_PNEUMOTHORAX).send_inputs(
        build_dicom(PatientID="2"), build_dicom(minutes=now_minutes - 60)
    )
    for path in original_harness.directory.glob("input-*"):
        path.unlink()
    failable_inference, findings = FailableInference(inference), ALWAYS_PNEUMOTHORAX | {"mass": {"threshold": 1e-5}}
    harness = create_harness(database_url, failable_inference, findings=findings)
    assert rescore_images(harness.context) == {"rescored": 2} and rescore_images(harness.context) == {"up_to_date": 2}
    assert not any("pixels" in inputs for _, inputs in failable_inference.calls)
    harness.replay.run_until_idle()
    assert harness.get_alert_history() == [("raised", "GH/1", "mass")]
    (expected_event,) = create_harness(findings=findings).send_inputs(build_dicom()).get_events("study")
    assert [event["findings"] for event in harness.get_events("study")] == [
        pytest.approx(expected_event["findings"], abs=1e-4)
    ] * 2


def test_stored_images_are_searched_by_text_and_exported_with_their_final_reports(harness, tmp_path):
    harness.send_inputs(
        build_dicom(AccessionNumber="A"), build_dicom(build_effusion_pixels("left"), PatientID="2", AccessionNumber="B")
    )
    harness.send_inputs(
        hl7.build_report("Clear.", 5, "1", "P", "A"),
        hl7.build_report("Clear.", 5, "2", "P", "B"),
        hl7.build_report("Left effusion.", 9, "2", "F", "B"),
    )
    search_results = run_cli_json("films", "search", "fluid around the left lung", "--db", harness.database_url)
    assert [search_result["patient"] for search_result in search_results] == ["GH/2", "GH/1"]
    (counts,) = run_cli_json("export", "imaging", tmp_path / "pairs.parquet", "--db", harness.database_url)
    assert (counts["pairs"], counts["without_final_report"]) == (1, 1)
    assert (tmp_path / "pairs.parquet").stat().st_mode & 0o077 == 0
    (pair,) = read_images([tmp_path / "pairs.parquet"], pq.read_table(tmp_path / "pairs.parquet")["split"][0].as_py())
    assert (pair.report, pair.view, pair.decode_pixels().shape) == (
        "Left effusion.",
        "PA",
        load_chest_pixels().shape,
    ) and "GH" not in pair.patient
