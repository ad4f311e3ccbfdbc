import pytest

from tests.support import fhir, hl7

TWO_BEDS = ((0, "ICU^4^B"), (60, "CCU^1"))


def list_events(facts):
    return [(fact.movement, (fact.time - hl7.START.timestamp()) / 60, fact.location) for fact in facts]


def send_versions(harness, *versions):
    harness.send_inputs(fhir.encode(fhir.build_patient(meta=fhir.build_meta(1, -60))))
    for version in versions:
        harness.send_inputs(version if isinstance(version, bytes) else fhir.encode(version))
    encounter = harness.patients["GH/1"]["encounter"]
    return encounter["status"], encounter["location"]


def build_undated(version, location, status="in-progress", **elements):
    return fhir.build_encounter(
        status, locations=[(None, location)], meta=fhir.build_meta(version, version), **elements
    )


def test_finished_encounter_gives_its_whole_history(read_facts):
    facts = read_facts(fhir.build_encounter("finished", end=120, locations=TWO_BEDS))
    assert list_events(facts) == [("admit", 0, "ICU^4^B"), ("transfer", 60, "CCU^1"), ("discharge", 120, None)]


def test_each_version_gives_only_what_is_new(read_facts):
    versions = [
        fhir.build_encounter("planned"),
        fhir.build_encounter("arrived", class_code="EMER"),
        fhir.build_encounter(locations=TWO_BEDS),
        fhir.build_encounter("finished", end=120, locations=TWO_BEDS),
    ]
    assert list_events(read_facts(*versions)) == [
        ("register", 0, "ICU^4^B"),
        ("admit", 60, "CCU^1"),
        ("discharge", 120, None),
    ]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ([build_undated(1, "A"), build_undated(2, "B"), build_undated(3, "A")], ("active", "A")),
        ([build_undated(2, "B"), build_undated(1, "A")], ("active", "B")),
        ([build_undated(1, "A"), build_undated(2, "A", "finished")], ("discharged", "A")),
        ([build_undated(2, "A", "finished"), build_undated(1, "A")], ("discharged", "A")),
        ([build_undated(1, "A", "finished"), build_undated(2, "A")], ("active", "A")),
        ([build_undated(1, "A"), build_undated(2, "A", "entered-in-error")], ("cancelled", "A")),
        ([build_undated(1, "A"), fhir.build_deletion("Encounter/encounter-V1")], ("cancelled", "A")),
        ([fhir.build_encounter(locations=TWO_BEDS), fhir.build_encounter()], ("active", "ICU^4^B")),
        ([build_undated(1, "A"), build_undated(2, "A", "cancelled", id="new-id")], ("cancelled", "A")),
        ([hl7.build_adt("A01", 0), fhir.build_encounter("finished", end=60)], ("discharged", "ICU^4^B")),
        (
            [
                fhir.build_encounter("finished", end=60),
                fhir.build_encounter(start=900, visit="V2", locations=[(900, "A")]),
            ],
            ("active", "A"),
        ),
        (
            [
                fhir.build_encounter(
                    "finished",
                    end=60,
                    hospitalization={"dischargeDisposition": fhir.build_concept("discharge-disposition", "exp")},
                )
            ],
            ("died", "ICU^4^B"),
        ),
    ],
)
def test_state_after_versions(harness, versions, expected):
    assert send_versions(harness, *versions) == expected


@pytest.mark.parametrize(
    "other",
    [
        fhir.build_encounter("cancelled", visit="V2"),
        fhir.build_encounter("finished", 10, 20, visit="V2", class_code="VR"),
        fhir.build_encounter("finished", visit="V2", class_code="AMB", period={"start": "2026-05-04"}),
        fhir.build_encounter("finished", 10, 20, visit="V2", **{"class": {"code": "5", "display": "Appointment"}}),
        fhir.build_encounter("finished", 10, 20, visit="V2", partOf={"reference": "Encounter/encounter-V1"}),
    ],
)
def test_other_contact_does_not_end_a_stay_whose_admission_was_never_seen(harness, other):
    assert send_versions(harness, hl7.build_results(0, heart_rate=70), other)[0] == "active"


def test_stay_in_a_unit_that_is_part_of_an_admission_is_a_transfer(harness):
    part_of = {"reference": "Encounter/encounter-V1"}
    unit_stay = fhir.build_encounter("finished", 60, 90, [(60, "MICU")], "V2", class_code="ACUTE", partOf=part_of)
    assert send_versions(harness, fhir.build_encounter(), unit_stay) == ("active", "MICU")
    assert harness.patients["GH/1"]["encounter"]["number"] == "V1"


def test_local_class_is_read_from_its_wording(read_facts):
    (fact,) = read_facts(fhir.build_encounter(**{"class": {"code": "1", "display": "Inpatient"}}))
    assert fact.movement == "admit"


def test_location_hierarchy_is_resolved_from_earlier_inputs(harness):
    levels = [("GH", "si"), ("ICU", "wa", "GH"), ("4", "ro", "ICU"), ("B", "bd", "4")]
    encounter = fhir.build_encounter(location=[{"location": {"reference": "Location/B"}}])
    locations = fhir.encode(*(fhir.build_location(*level) for level in levels))
    assert send_versions(harness, locations, encounter) == ("active", "ICU^4^B")


def test_unit_room_and_bed_as_separate_entries(read_facts):
    def build_entry(name, physical_type, start, end=None, **elements):
        concept, period = fhir.build_concept("location-physical-type", physical_type), fhir.build_period(start, end)
        return {"location": {"display": name}, "physicalType": concept, "period": period, **elements}

    entries = [
        build_entry("B", "bd", 0, 30),
        build_entry("4", "ro", 0),
        build_entry("ICU", "wa", 0),
        build_entry("A", "bd", 30),
        build_entry("CCU", "wa", 60),
        build_entry("Theatre", "wa", 90, status="planned"),
    ]
    facts = read_facts(fhir.build_encounter(location=entries))
    assert [fact.location for fact in facts] == ["ICU^4^B", "ICU^4^A", "CCU"]


def test_attending_physician(read_facts):
    participants = [
        {"type": [fhir.build_concept("v3-ParticipationType", code)], "individual": {"display": name}}
        for code, name in (("ATND", "Attending"), ("CON", "Consultant"))
    ]
    assert read_facts(fhir.build_encounter(participant=participants))[0].attending == "Attending"
