import pytest

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX, FailableInference
from tests.support.images import build_dicom
from tocsin.pipeline.imaging.listing import ImageArrival, apply_arrival
from tocsin.pipeline.worklist.commands import StudyConflictError, mark_study_read
from tocsin.store.studies import WAITING_FOR_MODEL, WorklistRow, find_study

pytestmark = pytest.mark.usefixtures("backbones")
STUDY_UID = "1.2"


@pytest.fixture
def failable_inference(inference):
    return FailableInference(inference)


@pytest.fixture
def harness(create_harness, failable_inference):
    return create_harness(inference=failable_inference, findings=ALWAYS_PNEUMOTHORAX, retention={"state_days": 30})


def build_image(minutes=0, **tags):
    return build_dicom(minutes=minutes, StudyInstanceUID=STUDY_UID, AccessionNumber="ACC1", **tags)


def get_study(harness):
    with harness.database.read() as transaction:
        return find_study(transaction, STUDY_UID)


def get_causes(harness):
    return [event["cause"] for event in harness.worklist_events]


def test_a_read_mark_applies_at_once_and_does_not_cover_a_later_critical_image(harness):
    harness.send_inputs(image := build_image())
    with pytest.raises(StudyConflictError, match="images have changed"):
        mark_study_read(harness.context, STUDY_UID, "radiologist", True, "outdated")
    mark_study_read(harness.context, STUDY_UID, "radiologist", True)
    assert not get_study(harness).is_unread
    assert get_causes(harness.advance_to(1).send_inputs(image)) == [None, "marked_read"]
    study = get_study(harness.send_inputs(build_image(5)))
    assert (study.is_unread, study.has_new_image, study.tier) == (True, True, "critical")
    assert study.arrived == hl7.get_time(5).timestamp() and get_causes(harness) == [None, "marked_read", None]


def test_a_report_cannot_be_undone_and_does_not_cover_a_later_critical_image(harness):
    harness.send_inputs(build_image()).send_inputs(hl7.build_report("Clear.", 5))
    with pytest.raises(StudyConflictError, match="final report"):
        mark_study_read(harness.context, STUDY_UID, "radiologist", False)
    assert get_study(harness.send_inputs(build_image(120))).has_new_image
    assert get_study(harness.send_inputs(hl7.build_report("Pneumothorax.", 125, status="C"))).clear_reason == "reported"


@pytest.mark.parametrize(
    ("arrival", "is_returned"),
    [
        ({"arrived": 5}, False),
        ({"arrived": 15}, True),
        ({"arrived": 15, "is_new": False}, False),
        ({"arrived": 5, "has_critical_finding": True}, True),
    ],
)
def test_a_read_study_returns_for_a_later_image_or_a_later_critical_score(arrival, is_returned):
    row = WorklistRow(STUDY_UID, "GH/1", "", 0, False, None)
    flags = {name: value for name, value in arrival.items() if name != "arrived"}
    read_row = row._replace(read_by="radiologist", cleared_at=10)
    new_row = apply_arrival(ImageArrival(row._replace(arrived=arrival["arrived"]), **flags), read_row, has_scores=True)
    assert (new_row.read_by is None) is is_returned


def test_a_lateral_view_changes_neither_the_wait_for_the_model_nor_the_scores(harness, failable_inference):
    failable_inference.is_available = False
    harness.send_inputs(build_image()).send_inputs(build_image(ViewPosition="LL"))
    assert get_study(harness).not_scored_because == WAITING_FOR_MODEL
    failable_inference.is_available = True
    harness.retry_pending_work()
    study = get_study(harness.send_inputs(build_image(ViewPosition="LL")))
    assert (study.not_scored_because, study.top_finding) == (None, "pneumothorax")


def test_a_study_that_is_quarantined_while_it_waits_for_the_model_leaves_the_list(harness, failable_inference):
    failable_inference.is_available = False
    harness.send_inputs(build_image()).send_inputs(hl7.build_order("other")).retry_pending_work()
    assert get_causes(harness) == [None, "withdrawn"]


@pytest.mark.parametrize(("section", "is_matched"), [("", True), ("RAD", True), ("MB", False)])
def test_obr_3_stands_for_a_missing_accession_number_of_the_same_patient(harness, section, is_matched):
    def build_message(kind, patient, *segments, **fields):
        request = hl7.build_obr(0, "ACC1", f4="CXR", f24=section, **fields)
        return hl7.build_message(hl7.build_msh(kind, 5), hl7.build_pid(patient), request, *segments)

    harness.send_inputs(build_image(ViewPosition="LL"))
    harness.send_inputs(*(build_message("ORM^O01", patient, f27="^^^^^S") for patient in ("1", "other")))
    assert (get_study(harness).tier == "stat") is is_matched and harness.quarantine_reasons == []
    harness.send_inputs(build_message("ORU^R01", "1", "OBX|1|TX|&IMP||Clear.||||||F", f25="F"))
    assert get_study(harness).is_unread is not is_matched


def test_retention_deletes_a_read_study_whose_patient_has_no_chart(harness):
    harness.send_inputs(build_image(ViewPosition="LL")).advance_to(60 * 24 * 60).purge_expired_data()
    assert b"TEST" in get_study(harness).person
    mark_study_read(harness.context, STUDY_UID, "radiologist", True)
    harness.purge_expired_data()
    assert get_study(harness) is None
