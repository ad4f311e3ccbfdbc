"""One stay, as HL7 v2 messages and in each packaging of FHIR."""

from tests.support import fhir, hl7

_RESULTS = {
    10: hl7.NORMAL_VITALS | {"creatinine": 1.0, "weight": 70},
    70: hl7.NORMAL_VITALS | {"potassium": 6.9},
    130: hl7.SEPTIC_VITALS,
    190: hl7.SEPTIC_VITALS | {"lactate": 6.5},
    250: hl7.NORMAL_VITALS | {"creatinine": 3.2},
    310: hl7.NORMAL_VITALS,
    # After the discharge, so it must not alert.
    420: hl7.SEPTIC_VITALS,
}
_LOCATIONS = ((0, "ICU^4^B"), (200, "CCU^2^A"))


def build_hl7_messages():
    messages = {minutes: hl7.build_results(minutes, **values) for minutes, values in _RESULTS.items()} | {
        0: hl7.build_adt("A01", 0),
        100: hl7.build_results(70, sent=100, status="C", potassium=4.1),
        200: hl7.build_adt("A02", 200, location="CCU^2^A"),
        400: hl7.build_adt("A03", 400, location="CCU^2^A"),
    }
    return [messages[minutes] for minutes in sorted(messages)]


def build_timeline():
    """Return the resources of each minute, as a server that publishes every version would send them."""
    timeline = {minutes: fhir.build_observations(minutes, **values) for minutes, values in _RESULTS.items()} | {
        0: [fhir.build_encounter(meta=fhir.build_meta(1, 0))],
        100: [fhir.build_observation("potassium", 4.1, 70, status="corrected", meta=fhir.build_meta(2, 100))],
        200: [fhir.build_encounter(locations=_LOCATIONS, meta=fhir.build_meta(2, 200))],
        400: [fhir.build_encounter("finished", end=400, locations=_LOCATIONS, meta=fhir.build_meta(3, 400))],
    }
    return dict(sorted(timeline.items()))


def build_packagings():
    """Return, for each way to package the stay, a list of files. A file is a list of JSON documents."""
    timeline, patient = build_timeline(), fhir.build_patient()
    resources = [resource for items in timeline.values() for resource in items]
    observations = [resource for resource in resources if resource["resourceType"] == "Observation"]
    return {
        "single resources": [[resource] for resource in (patient, *resources)],
        "messages": [[fhir.build_message(minutes, patient, *items)] for minutes, items in timeline.items()],
        "transactions": [
            [fhir.build_bundle(patient, *items, bundle_type="transaction")] for items in timeline.values()
        ],
        # An export has only the last version of the Encounter, and its file precedes the patient's.
        "bulk export": [timeline[400], sorted(observations, key=lambda item: item["id"]), [patient]],
        "history": [[fhir.build_bundle(*resources[::-1], patient, bundle_type="history")]],
    }
