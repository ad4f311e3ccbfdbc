import io
import json
import subprocess
from pathlib import Path

import highdicom
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import DataElement, config, dcmread
from pydicom.datadict import dictionary_VR

from deploy.local.service import find_free_port
from tests.support.images import build_dataset, build_dicom, encode_dataset
from tests.support.peers import find_executable, run_in_network_namespace
from tocsin.adapters.destinations.sr import build_structured_report
from tocsin.adapters.dicom.header import extract_header
from tocsin.domain.records import DeliveryMetadata
from tocsin_schemas.events import StudyEvent

IRREGULAR_HEADERS = [
    {"PatientSex": "U", "PatientBirthDate": "00000000"},
    {"PatientSex": "female", "PatientBirthDate": "1961.03.17", "StudyDate": "2026-05-04", "StudyTime": "08:00:00"},
    {"PatientBirthDate": "1961", "StudyTime": "250000", "PatientName": "UNKNOWN", "ReferringPhysicianName": "A\\B"},
    {"AccessionNumber": "LONGER-THAN-16-CHARACTERS", "StudyID": "S" * 20, "PatientID": "9" * 70},
    {"StudyInstanceUID": "1.02.3", "SOPInstanceUID": "1.2.840.003.A", "SeriesInstanceUID": ""},
    {"StudyInstanceUID": "", "SOPClassUID": "1.3.46.670589.2.3.1.1"},
]

pytestmark = pytest.mark.usefixtures("backbones")


def build_sr_settings(port, **overrides):
    return {"type": "sr", "host": "127.0.0.1", "port": port, "ae_title": "PACS", **overrides}


@pytest.mark.parametrize("over_tls", [False, True])
def test_storescp_receives_a_measurement_report_in_the_source_study(
    create_live_harness, tmp_path, certificates, over_tls
):
    archive_directory = tmp_path / "archive"
    archive_directory.mkdir()
    tls = ["+tls", certificates["key"], certificates["certificate"], "+cf", certificates["ca"]] * over_tls
    tags = {"StudyInstanceUID": "1.2.3", "SOPInstanceUID": "1.2.3.4", "AccessionNumber": "ACC1"}
    tags |= {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "MÜLLER^ZOË"}
    with run_in_network_namespace(
        [find_executable("storescp", "dcmtk"), *tls, "-od", archive_directory, 11112], 11112
    ) as port:
        harness = create_live_harness(pacs=build_sr_settings(port, tls=certificates if over_tls else None)).send_inputs(
            build_dicom(**tags)
        )
        assert harness.run_relays() == {} == harness.undelivered_counts
    (path,) = archive_directory.glob("SR*")
    assert subprocess.run([find_executable("dsrdump", "dcmtk"), path], capture_output=True).returncode == 0
    report, (event,) = highdicom.sr.srread(path), harness.get_events("study")
    assert (report.PatientName, report.PatientID, report.IssuerOfPatientID) == ("MÜLLER^ZOË", "1", "GH")
    assert (report.StudyInstanceUID, report.AccessionNumber, report.PreliminaryFlag) == ("1.2.3", "ACC1", "PRELIMINARY")
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    groups = report.content.get_image_measurement_groups()
    assert {group.finding_type.meaning: group.get_measurements()[0].value for group in groups} == event["findings"]
    assert (
        groups[0].source_images[0].referenced_sop_instance_uid == "1.2.3.4"
        and event["model_version"].encode() in path.read_bytes()
    )

    assert harness.send_inputs(path.read_bytes()).get_events("study") == [event]


def test_report_stays_queued_while_the_archive_is_unreachable(create_live_harness):
    harness = create_live_harness(pacs=build_sr_settings(find_free_port())).send_inputs(build_dicom())
    assert list(harness.run_relays()) == ["relay:pacs"] and harness.undelivered_counts == {"pacs": 1}


def test_untrusted_archive_certificate_is_named_as_the_cause(create_live_harness, tmp_path, certificates):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca")
    tls = ["+tls", certificates["key"], certificates["certificate"], "+cf", certificates["ca"]]
    with run_in_network_namespace([find_executable("storescp", "dcmtk"), *tls, "--ignore", 11112], 11112) as port:
        harness = create_live_harness(pacs=build_sr_settings(port, tls=certificates | {"ca": tmp_path / "other-ca"}))
        assert "certificate verification failed" in harness.send_inputs(build_dicom()).run_relays()["relay:pacs"]


def build_irregular_dicom(issuer, tags):
    dataset = build_dataset(IssuerOfPatientID=issuer)
    for keyword, value in tags.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return encode_dataset(dataset)


@pytest.mark.parametrize("archive", ["storescp", "Orthanc"])
def test_archive_stores_a_report_for_every_irregular_header(create_live_harness, tmp_path, archive):
    (directory := tmp_path / "archive").mkdir()
    if archive == "storescp":
        command = [find_executable("storescp", "dcmtk"), "-od", directory, 4242]
    else:
        paths = {"StorageDirectory": str(directory), "IndexDirectory": str(tmp_path)}
        (tmp_path / "orthanc.json").write_text(json.dumps(paths | {"HttpServerEnabled": False}))
        command = [find_executable("Orthanc", "orthanc"), tmp_path / "orthanc.json"]
    with run_in_network_namespace(command, 4242) as port:
        harness = create_live_harness(pacs=build_sr_settings(port))
        harness.send_inputs(*map(build_irregular_dicom, "ABCDEF", IRREGULAR_HEADERS))
        assert harness.run_relays() == {} == harness.undelivered_counts and harness.list_dead_letters() == []
    reports, captures = {}, []
    for path in filter(Path.is_file, directory.rglob("*")):
        if (dataset := dcmread(path)).Modality == "SR":
            assert subprocess.run([find_executable("dsrdump", "dcmtk"), path], capture_output=True).returncode == 0
            reports[dataset.IssuerOfPatientID] = dataset
        else:
            captures.append(dataset)
    assert len(captures) == len(IRREGULAR_HEADERS)
    for capture in captures:
        report = reports[capture.IssuerOfPatientID]
        assert all(capture[keyword] == report[keyword] for keyword in ("PatientID", "PatientName", "StudyInstanceUID"))
    unknown, legacy, partial, oversized, invalid_uid, no_uid = (reports[issuer] for issuer in "ABCDEF")
    assert (unknown.PatientSex, unknown.PatientBirthDate, partial.PatientBirthDate, partial.StudyTime) == ("",) * 4
    assert [str(legacy.get(keyword)) for keyword in IRREGULAR_HEADERS[1]] == ["F", "19610317", "20260504", "080000"]
    assert {keyword: oversized.get(keyword) for keyword in IRREGULAR_HEADERS[3]} == IRREGULAR_HEADERS[3]
    assert invalid_uid.StudyInstanceUID == "1.02.3" and no_uid.StudyInstanceUID.is_valid
    has_evidence = ["CurrentRequestedProcedureEvidenceSequence" in reports[issuer] for issuer in "ABCDEF"]
    assert has_evidence == [True] * 4 + [False] * 2


@settings(max_examples=30)
@given(
    st.dictionaries(
        st.sampled_from(list(extract_header(build_dataset()).inherited)),
        st.text(max_size=80) | st.text("0123456789.:-^=\\ ", max_size=14),
        min_size=8,
    )
)
def test_report_is_encodable_for_any_attribute_values(attributes):
    event = StudyEvent.model_construct(
        id="1",
        patient="GH/1",
        study_uid=attributes.get("StudyInstanceUID"),
        findings={"pneumothorax": 0.5},
        model_version="1",
    )
    build_structured_report(event, DeliveryMetadata(dicom=attributes)).save_as(buffer := io.BytesIO())
    (group,) = highdicom.sr.srread(io.BytesIO(buffer.getvalue())).content.get_image_measurement_groups()
    assert group.get_measurements()[0].value == 0.5
