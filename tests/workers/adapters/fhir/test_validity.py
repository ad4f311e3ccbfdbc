"""HAPI FHIR's validator checks the fixtures, the `fhir` destination's Bundles and those of `send`, in one JVM."""

import json

from deploy.local.hapi import validate_resources
from deploy.local.service import ServiceUnavailableError
from tests.support import fhir, fhir_stay, hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom
from tests.support.peers import run_http_receiver
from tests.support.requirements import skip_or_fail
from tocsin.adapters.fhir.bundling import build_bundle
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.fhir import link_files


def list_fixtures():
    """Return the stay in one packaging, the first payload of each other, and one result of every builder."""
    packagings = fhir_stay.build_packagings()
    return [
        *(files[0][0] for files in packagings.values()),
        fhir.build_patient(deceasedDateTime="2026-05-04"),
        fhir.build_pressure_panel(82, 40),
        fhir.build_location("B", "bd", "4"),
        fhir.build_note("Text"),
        fhir.build_report("Text"),
        fhir.build_deletion("Observation/1"),
    ]


def list_sent_bundles(directory):
    resources = [fhir.build_patient(), fhir.build_encounter("finished", end=9), fhir.build_observation("spo2", 90)]
    files = [(directory / "export", fhir.encode(fhir.build_bundle(*resources), fhir.build_deletion("Observation/1")))]
    return [json.loads(build_bundle(parts)) for parts in link_files(files, ResourceIndex(), SenderRegistry(Settings()))]


def list_destination_bundles(create_harness):
    """A scored patient, one with too little data, and a chest X-ray that is then withdrawn."""
    with run_http_receiver() as (url, received):
        findings = ALWAYS_PNEUMOTHORAX | {"pneumothorax": {"threshold": 1e-4, "calibrated": True}}
        harness = create_harness(mode="live", destinations={"ehr": {"type": "fhir", "url": url}}, findings=findings)
        harness.send_inputs(
            hl7.build_results(1, **hl7.SEPTIC_VITALS),
            hl7.build_results(2, "3", heart_rate=70),
            build_dicom(minutes=3, AccessionNumber="ACC1"),
        )
        assert harness.send_inputs(hl7.build_order("2", minutes=4)).run_relays() == {}
    return [json.loads(body) for _, body in received]


def test_hapi_accepts_the_fixtures_and_everything_that_tocsin_sends(create_harness, backbones, read_files, tmp_path):
    destination_bundles = list_destination_bundles(create_harness)
    statuses = {entry["resource"]["status"] for bundle in destination_bundles for entry in bundle["entry"]}
    assert len(destination_bundles) == 4 and statuses == {"preliminary", "entered-in-error"}
    assert {parsed.outcome for parsed in read_files(*destination_bundles)} == {"ignored"}

    invalid_resource = fhir.build_observation("potassium", 4, status="done")
    try:
        errors = validate_resources(
            [invalid_resource, *list_fixtures(), *list_sent_bundles(tmp_path), *destination_bundles]
        )
    except ServiceUnavailableError as error:
        skip_or_fail(str(error))
    assert "done" in errors.pop(0)[0]
    assert not errors, json.dumps(errors, indent=1)
