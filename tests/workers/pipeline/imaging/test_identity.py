import pytest

from tests.support.images import build_dicom
from tocsin.adapters.dicom.decoder_pool import read_image
from tocsin.adapters.dicom.identity import PATIENT_MISMATCH, ImagePatient
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.imaging.identity import (
    IdentityRecords,
    ImageIdentity,
    Registration,
    StudyAction,
    confirm_identity,
    decide_registration,
    decide_study,
    find_mismatched_images,
    read_failed_identities,
    read_identities,
    resolve_failed_patient,
)
from tocsin.pipeline.imaging.study import Study
from tocsin.store.images import ImageRow
from tocsin_schemas.events import StudyReference

SETTINGS = Settings()
SENDERS = SenderRegistry(SETTINGS)
PATIENT = ImagePatient("GH/1", is_authority_assumed=False)
ASSUMED_PATIENT = ImagePatient("DICOM/1", is_authority_assumed=True)
SCORED_ROW = ImageRow("1.2.3", "1.2", "ACC1", "GH/1", False, "hash", 1, b"event", b"metadata")


def build_records(order_patients):
    """GH/1 has been merged with GH/old."""
    return IdentityRecords(order_patients, {"GH/1": {"GH/1", "GH/old"}, "GH/2": {"GH/2"}, "DICOM/1": {"DICOM/1"}})


@pytest.fixture
def build_study(tmp_path):
    def build_from_tags(*image_tags, study_uid=None, **fields):
        path, images = tmp_path / "image.dcm", []
        for tags in image_tags:
            path.write_bytes(build_dicom(**{"StudyInstanceUID": "1.2", "AccessionNumber": "ACC1", **tags}))
            images.append(read_image(path, SETTINGS.limits, None))
        return Study(None, StudyReference(location=str(path), study_uid=study_uid), images, **fields)

    return build_from_tags


def compute_decision(study, order_patients=None):
    return decide_study(study, read_identities(study, SENDERS), build_records(order_patients or {}))


@pytest.mark.parametrize(
    ("patient", "order_patients", "expected_patient"),
    [
        pytest.param(PATIENT, {}, PATIENT, id="no order"),
        pytest.param(PATIENT, {"ACC1": {"GH/1"}}, PATIENT, id="same patient"),
        pytest.param(PATIENT, {"ACC1": {"GH/old"}}, PATIENT, id="merged patient"),
        pytest.param(PATIENT, {"ACC1": {"GH/2", "GH/3"}}, PATIENT, id="placeholder accession"),
        pytest.param(PATIENT, {"1.2": {"GH/1"}, "ACC1": {"GH/2"}}, PATIENT, id="study UID takes precedence"),
        pytest.param(ASSUMED_PATIENT, {"ACC1": {"GH/1"}}, PATIENT, id="authority from the order"),
        pytest.param(ASSUMED_PATIENT, {}, ASSUMED_PATIENT, id="authority stays assumed"),
        pytest.param(None, {"ACC1": {"GH/1"}}, None, id="an order does not identify an image"),
    ],
)
def test_confirm_identity_accepts_a_consistent_order(patient, order_patients, expected_patient):
    identity = confirm_identity(ImageIdentity("1.2", "ACC1", patient), build_records(order_patients))
    assert identity == ImageIdentity("1.2", "ACC1", expected_patient)


@pytest.mark.parametrize(
    ("patient", "order_patients"),
    [
        pytest.param(PATIENT, {"ACC1": {"GH/2"}}, id="by accession"),
        pytest.param(PATIENT, {"1.2": {"GH/2"}, "ACC1": {"GH/1"}}, id="by study UID"),
        pytest.param(PATIENT, {"ACC1": {"OTHER/1"}}, id="same id from another authority"),
        pytest.param(ASSUMED_PATIENT, {"ACC1": {"GH/2"}}, id="assumed authority and another id"),
    ],
)
def test_confirm_identity_rejects_an_order_for_another_patient(patient, order_patients):
    with pytest.raises(InvalidInputError, match=PATIENT_MISMATCH):
        confirm_identity(ImageIdentity("1.2", "ACC1", patient), build_records(order_patients))


@pytest.mark.parametrize(
    ("retry_reason", "expected_action"), [(None, StudyAction.STORE), ("outage", StudyAction.RETRY)]
)
def test_an_accepted_study_has_confirmed_identities_and_omits_own_output(build_study, retry_reason, expected_action):
    study = build_study({"IssuerOfPatientID": None}, {"Manufacturer": "Tocsin"}, retry_reason=retry_reason)
    decision = compute_decision(study, {"ACC1": {"GH/1"}})
    assert decision.action is expected_action
    assert [image.identity.patient for image in decision.images] == [PATIENT]


@pytest.mark.parametrize("retry_reason", [None, "outage"])
@pytest.mark.parametrize(
    ("tags", "expected_reason"),
    [
        ({"PatientID": "2"}, PATIENT_MISMATCH),
        ({"PatientID": ""}, "unidentified"),
        ({"StudyInstanceUID": "9.9"}, "another study"),
    ],
)
def test_one_misidentified_image_quarantines_the_whole_study(build_study, tags, expected_reason, retry_reason):
    study = build_study({}, tags, study_uid="1.2", retry_reason=retry_reason)
    decision = compute_decision(study, {"ACC1": {"GH/1"}})
    assert decision.action is StudyAction.QUARANTINE and expected_reason in decision.reason and not decision.images


def test_an_unidentified_image_that_is_out_of_scope_is_not_quarantined(build_study):
    decision = compute_decision(build_study({"PatientID": "", "BodyPartExamined": "KNEE"}))
    assert decision.action is StudyAction.STORE and decision.images[0].identity.patient is None


def test_a_study_with_only_own_output_is_ignored(build_study):
    assert compute_decision(build_study({"Manufacturer": "Tocsin"})).action is StudyAction.IGNORE


def test_a_quarantine_reason_from_loading_is_kept(build_study):
    assert compute_decision(build_study(quarantine_reason="missing")) == (StudyAction.QUARANTINE, "missing", ())


@pytest.mark.parametrize(
    ("changed_fields", "expected_registration"),
    [
        ({}, Registration.SKIP_DUPLICATE),
        ({"sha256": "new"}, Registration.REPLACE),
        ({"sha256": "new", "event": None}, Registration.KEEP_EXISTING),
        ({"sha256": "new", "patient": "GH/old"}, Registration.REPLACE),
        ({"sha256": "new", "patient": "GH/2"}, Registration.RETRACT_AND_REPLACE),
        ({"sha256": "new", "patient": "GH/2", "event": None}, Registration.RETRACT_AND_REPLACE),
        ({"patient": "GH/2"}, Registration.RETRACT_AND_REPLACE),
    ],
)
def test_a_resent_image_retracts_scores_only_if_its_patient_is_unrelated(changed_fields, expected_registration):
    new_row = SCORED_ROW._replace(**changed_fields)
    assert decide_registration(new_row, SCORED_ROW, {"GH/1", "GH/old"}) is expected_registration


def test_a_new_sop_instance_is_inserted():
    assert decide_registration(SCORED_ROW, None, ()) is Registration.INSERT


def test_a_later_order_selects_only_the_images_of_other_patients():
    mismatched_row = SCORED_ROW._replace(sop_uid="1.2.4", patient="GH/2")
    assumed_row = SCORED_ROW._replace(sop_uid="1.2.5", patient="DICOM/1", authority_assumed=True)
    records = build_records({"ACC1": {"GH/1"}})
    assert find_mismatched_images([SCORED_ROW, mismatched_row, assumed_row], records) == [mismatched_row]


@pytest.mark.filterwarnings("ignore:The value length")
def test_a_failed_study_has_truncated_identifiers_and_omits_unlistable_images(build_study):
    study = build_study({"AccessionNumber": "A" * 300}, {"PatientID": ""}, {"BodyPartExamined": "KNEE"})
    assert read_failed_identities(study, SENDERS) == [ImageIdentity("1.2", "A" * 200, PATIENT)]


@pytest.mark.parametrize(("order_patients", "expected_patient"), [({"1.2": {"GH/2"}}, "GH/2"), ({}, None)])
def test_a_failed_study_without_images_takes_the_patient_of_its_order(build_study, order_patients, expected_patient):
    (identity,) = read_failed_identities(build_study(study_uid="1.2"), SENDERS)
    assert resolve_failed_patient(identity, build_records(order_patients)) == expected_patient
