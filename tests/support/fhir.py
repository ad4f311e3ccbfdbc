"""Builds valid FHIR R4 resources for tests, as twins of the messages in `hl7`. Times are minutes after `hl7.START`."""

import base64
import json
import uuid

from tests.support.hl7 import get_time
from tocsin_schemas.vocabulary import MEASURES

BASE_URL = "https://ehr.hospital.test/r4"
MRN_SYSTEM = "https://hospital.test/mrn"
SETTINGS = {"authority_aliases": {MRN_SYSTEM: "GH"}}
LOINC, SNOMED, UCUM = "http://loinc.org", "http://snomed.info/sct", "http://unitsofmeasure.org"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"


def format_time(minutes):
    return get_time(minutes).isoformat()


def _omit_none(elements):
    return {name: value for name, value in elements.items() if value is not None}


def build_concept(system, code):
    """A `system` without a scheme is one of HL7's own code systems."""
    return {"coding": [{"system": system if ":" in system else f"{_TERMINOLOGY}/{system}", "code": code}]}


def build_identifier(value, system=MRN_SYSTEM, type_code="MR", **elements):
    concept = type_code and build_concept("v2-0203", type_code)
    return _omit_none({"type": concept, "system": system, "value": value, **elements})


def build_meta(version, minutes):
    return {"versionId": str(version), "lastUpdated": format_time(minutes)}


def build_reference(target):
    return {"reference": target}


def build_resource(resource_type, resource_id, **elements):
    """An element that is None is omitted."""
    return _omit_none({"resourceType": resource_type, "id": resource_id, **elements})


def build_patient(mrn="1", patient_id="p1", **elements):
    defaults = {
        "identifier": mrn and [build_identifier(mrn)],
        "name": [{"family": "TEST", "given": ["ONE"]}],
        "gender": "female",
        "birthDate": "1955-02-03",
    }
    return build_resource("Patient", patient_id, **defaults | elements)


def build_quantity(value, unit, **elements):
    return {"value": value, "unit": unit, "system": UCUM, "code": unit, **elements}


def build_component(name, value):
    measure = MEASURES[name]
    quantity = None if value is None else build_quantity(value, measure.unit)
    return _omit_none({"code": build_concept(LOINC, measure.loinc[0]), "valueQuantity": quantity})


def build_observation(name, value, minutes=0, patient="Patient/p1", **elements):
    defaults = {
        "id": f"{name}-{minutes}".replace("_", "-"),
        "status": "final",
        "category": [build_concept("observation-category", "laboratory" if MEASURES[name].is_lab else "vital-signs")],
        "subject": build_reference(patient) if isinstance(patient, str) else patient,
        "effectiveDateTime": format_time(minutes),
        **build_component(name, value),
    }
    return build_resource("Observation", None, **defaults | elements)


def build_observations(minutes, patient="Patient/p1", **values):
    return [build_observation(name, value, minutes, patient) for name, value in values.items()]


def build_pressure_panel(systolic, diastolic, minutes=0, **elements):
    components = [build_component("systolic_bp", systolic), build_component("diastolic_bp", diastolic)]
    defaults = {"id": f"bp-{minutes}", "code": build_concept(LOINC, "85354-9"), "component": components}
    return build_observation("systolic_bp", None, minutes, **defaults | elements)


def build_period(start, end=None):
    return _omit_none({"start": format_time(start), "end": None if end is None else format_time(end)})


def build_encounter(status="in-progress", start=0, end=None, locations=((0, "ICU^4^B"),), visit="V1", **elements):
    """Each of `locations` is a start, or None, and a display text."""
    class_code = elements.pop("class_code", "IMP")
    defaults = {
        "id": f"encounter-{visit}",
        "identifier": [build_identifier(visit, "https://hospital.test/visit", "VN")],
        "status": status,
        "class": {"system": f"{_TERMINOLOGY}/v3-ActCode", "code": class_code},
        "subject": build_reference("Patient/p1"),
        "period": build_period(start, end),
        "location": [
            _omit_none({"location": {"display": name}, "period": None if time is None else build_period(time)})
            for time, name in locations
        ]
        or None,
    }
    return build_resource("Encounter", None, **defaults | elements)


def build_location(name, physical_type, parent=None):
    concept = build_concept("location-physical-type", physical_type)
    part_of = parent and build_reference(f"Location/{parent}")
    return build_resource("Location", name, name=name, physicalType=concept, partOf=part_of)


def build_attachment(text, content_type="text/plain", encoding="utf-8"):
    return {"contentType": content_type, "data": base64.b64encode(text.encode(encoding)).decode()}


def build_note(text, minutes=0, number="N1", **elements):
    defaults = {
        "status": "current",
        "docStatus": "final",
        "subject": build_reference("Patient/p1"),
        "date": format_time(minutes),
        "content": [{"attachment": build_attachment(text) if isinstance(text, str) else text}],
    }
    return build_resource("DocumentReference", number, **defaults | elements)


def build_report(text, minutes=0, accession="ACC1", **elements):
    defaults = {
        "identifier": [build_identifier(accession, "https://hospital.test/orders", "ACSN")],
        "status": "final",
        "code": build_concept("https://hospital.test/services", "PANEL"),
        "subject": build_reference("Patient/p1"),
        "effectiveDateTime": format_time(0),
        "issued": format_time(minutes),
        "presentedForm": text and [build_attachment(text)],
    }
    return build_resource("DiagnosticReport", "R1", **defaults | elements)


def build_urn(name):
    return f"urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, name)}"


def build_bundle(*items, bundle_type="collection", base=BASE_URL, **elements):
    """Each of `items` is a resource, or a complete entry."""

    def build_entry(resource):
        path = f"{resource['resourceType']}/{resource['id']}"
        entry = {"fullUrl": base and f"{base}/{path}", "resource": resource}
        if bundle_type in ("transaction", "batch", "history"):
            entry["request"] = {"method": "PUT", "url": path}
        if bundle_type.endswith(("history", "response")):
            entry["response"] = {"status": "200"}
        return _omit_none(entry)

    entries = [build_entry(item) if "resourceType" in item else item for item in items]
    return build_resource("Bundle", None, type=bundle_type, entry=entries, **elements)


def build_message(minutes, *resources, sender="LAB"):
    header = build_resource(
        "MessageHeader",
        "header",
        eventCoding={"system": f"{_TERMINOLOGY}/v2-0003", "code": "R01"},
        source={"name": sender, "endpoint": BASE_URL},
        focus=[build_reference(f"{resource['resourceType']}/{resource['id']}") for resource in resources],
    )
    return build_bundle(header, *resources, bundle_type="message", timestamp=format_time(minutes))


def build_deletion(path):
    return build_bundle({"request": {"method": "DELETE", "url": path}}, bundle_type="transaction")


def encode(*resources):
    """Return NDJSON, which for one resource is also JSON."""
    return "\n".join(map(json.dumps, resources)).encode()
