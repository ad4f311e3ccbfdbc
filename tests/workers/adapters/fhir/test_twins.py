"""The same stay gives the same facts and the same alerts as HL7 v2 and as FHIR."""

import secrets
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.support import fhir, fhir_stay, hl7
from tests.support.commands import run_cli_json, wait_until
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.bus.factory import create_bus
from tocsin.pipeline.intake.consumer import IntakeStage
from tocsin.tools.audit_replay.alert import replay_alert
from tocsin.tools.risk_scoring import compute_risk_rows
from tocsin.tools.send import send_files

PACKAGINGS = fhir_stay.build_packagings()


def list_alert_events(harness):
    keys = ("time", "type", "patient", "condition", "priority", "cause", "page", "reasons", "location", "visit_number")
    return [tuple(event[key] for key in keys) for event in harness.get_events("alert.")]


def get_final_state(harness):
    view = harness.patients["GH/1"]
    return [view[key] for key in ("name", "born", "sex", "encounter", "observations", "risks", "news2")]


def write_files(directory, files):
    paths = [directory / f"{index:03}.json" for index in range(len(files))]
    for path, documents in zip(paths, files, strict=True):
        path.write_bytes(fhir.encode(*documents))
    return paths


@pytest.fixture
def expected(create_harness):
    harness = create_harness().send_inputs(*fhir_stay.build_hl7_messages())
    assert {event["condition"] for event in harness.get_events("alert.raised")} >= {"critical_potassium", "news2"}
    return harness


@pytest.mark.parametrize("packaging", PACKAGINGS)
def test_stay_gives_the_same_alerts_from_files(expected, harness, packaging):
    payloads = [fhir.encode(*documents) for documents in PACKAGINGS[packaging]]
    harness.send_inputs(*payloads)
    assert list_alert_events(harness) == list_alert_events(expected)
    assert get_final_state(harness) == get_final_state(expected)
    assert list(harness.patients) == ["GH/1"] and harness.outcome_counts.keys() == {"used"}
    for event in harness.get_events("alert.raised"):
        result = replay_alert(harness.context, event["alert_id"])
        assert result["ok"] and result["inputs_read_again"], result

    used_count, event_count = harness.outcome_counts["used"], len(harness.events)
    harness.send_inputs(*payloads)
    assert harness.outcome_counts.keys() == {"used", "duplicate"}
    assert (harness.outcome_counts["used"], len(harness.events)) == (used_count, event_count)


@pytest.mark.parametrize("packaging", ["bulk export", "messages", "history"])
def test_sent_stay_gives_the_same_alerts_as_sent_hl7(create_harness, harness, consume_records, tmp_path, packaging):
    expected = consume_records(create_harness(), *fhir_stay.build_hl7_messages())
    report = send_files(write_files(tmp_path, PACKAGINGS[packaging]), harness.settings, DatabaseBus(harness.database))
    consume_records(harness)
    assert not report.rejections and harness.get_alert_history() == expected.get_alert_history()
    assert get_final_state(harness) == get_final_state(expected)


def test_stay_as_one_record_for_each_resource_gives_the_same_alerts(create_harness, harness, consume_records):
    expected = consume_records(create_harness(), *fhir_stay.build_hl7_messages())
    consume_records(harness, *(resource for (resource,) in PACKAGINGS["single resources"]))
    assert [event[1:] for event in list_alert_events(harness)] == [event[1:] for event in list_alert_events(expected)]


def test_stay_from_kafka_gives_the_same_alerts(create_harness, consume_records, kafka, postgres):
    expected, topic = consume_records(create_harness(), *fhir_stay.build_hl7_messages()), secrets.token_hex(4)
    harness = create_harness(
        postgres.create_database(),
        kafka={"servers": kafka.servers, "group": topic},
        topics={"hl7": f"{topic}.hl7", "fhir": [topic], "studies": f"{topic}.studies"},
        **fhir.SETTINGS,
    )
    bundles = [fhir.build_bundle(*resources, base=None) for resources in fhir_stay.build_timeline().values()]
    with (
        closing(create_bus(harness.settings, lambda: harness.database)) as bus,
        closing(IntakeStage(harness.settings, harness.database, harness.context.audit_log, bus)) as intake,
    ):
        payloads = [b"{cut", *map(fhir.encode, (fhir.build_patient(), *bundles, fhir.build_patient("2", "last")))]
        bus.publish([ProducerRecord(topic, b"key", payload) for payload in payloads])
        wait_until(lambda: (intake.process_batch(), "GH/2" in harness.advance_to(0).patients)[1])
    assert harness.get_alert_history() == expected.get_alert_history()
    assert get_final_state(harness) == get_final_state(expected)


def test_results_equal_their_twins_except_for_the_order_number(read_facts):
    values = hl7.SEPTIC_VITALS | {"potassium": 6.9}
    (twin,) = read_facts(hl7.build_results(5, **values))
    (fact,) = read_facts(fhir.build_bundle(fhir.build_patient(), *fhir.build_observations(5, **values)))
    assert replace(fact, observations=tuple(replace(item, order="O5") for item in fact.observations)) == twin


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        (fhir.build_encounter(), hl7.build_adt("A01", 0)),
        (fhir.build_encounter(class_code="EMER"), hl7.build_adt("A04", 0)),
        (fhir.build_note("Echo shows tamponade.", 5), hl7.build_note("Echo shows tamponade.", 5)),
        (fhir.build_report("No effusion.", 30), hl7.build_report("No effusion.", 30)),
        (fhir.build_report("Effusion.", 30, status="amended"), hl7.build_report("Effusion.", 30, status="C")),
        (fhir.build_report("Effusion.", 30, status="partial"), hl7.build_report("Effusion.", 30, status="P")),
    ],
)
def test_visits_and_documents_equal_their_twins(read_facts, resource, message):
    assert read_facts(fhir.build_bundle(fhir.build_patient(), resource)) == read_facts(message)


def test_both_formats_update_one_chart(harness):
    harness.send_inputs(
        hl7.build_adt("A01", 0),
        fhir.encode(fhir.build_patient(), fhir.build_observation("potassium", 6.9, 10)),
        hl7.build_adt("A02", 20, location="CCU^1"),
    )
    assert harness.get_alert_history() == [("raised", "GH/1", "critical_potassium")]
    assert list(harness.patients) == ["GH/1"] and harness.patients["GH/1"]["encounter"]["location"] == "CCU^1"


def test_hourly_risks_are_equal(read_files, inference):
    export = [fhir.encode(*documents) for documents in PACKAGINGS["bulk export"]]
    rows = list(compute_risk_rows(read_files(*export), inference))
    assert len(rows) > 5 and rows == list(compute_risk_rows(read_files(*fhir_stay.build_hl7_messages()), inference))


def test_inspect_shows_facts_and_unmapped_codes(tmp_path):
    local = fhir.build_observation("potassium", 4, code=fhir.build_concept("https://hospital.test/codes", "K"))
    write_files(tmp_path, [[fhir.build_bundle(fhir.build_patient(), fhir.build_observation("sodium", 140), local)]])
    _, view = run_cli_json("inspect", tmp_path)
    assert (view["message_type"], view["position"], view["resources"]) == (
        "FHIR Observation",
        "0.1",
        {"Observation": 2},
    )
    assert [item["name"] for item in view["facts"][0]["observations"]] == ["sodium"]
    (unmapped,) = run_cli_json("inspect", tmp_path, "--unmapped")
    assert [unmapped[key] for key in ("source", "code", "unit", "count")] == ["FHIR", "K", "mmol/L", 1]
