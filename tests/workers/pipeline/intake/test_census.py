import re

import pytest

from tests.support import hl7
from tests.support.parsing import parse_entries, parse_entry
from tests.support.stored_data import restore_and_upgrade
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.census import build_stays, find_stay
from tocsin.domain.patients.facts import encode_fact
from tocsin.pipeline.intake.quarantine import replay_input
from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor
from tocsin.tools.audit_replay.alert import replay_alert

SETTINGS = {"sources": {"MONITOR": {"patient_from_bed": True}}}
BED, OTHER_BED = "ICU^4^B", "ICU^5^A"


def build_bed_results(minutes, *segments, bed=BED, sent=None, source="MONITOR", pid="PID|1", **values):
    header = hl7.build_msh(minutes=minutes if sent is None else sent, source=source)
    observations = [hl7.build_obx(name, value) for name, value in (values or {"heart_rate": 80}).items()]
    return hl7.build_message(header, pid, f"PV1||I|{bed}", hl7.build_obr(minutes), *observations, *segments)


def build_adt(trigger, minutes, patient, bed=BED, sent=None):
    payload = hl7.build_adt(trigger, minutes, patient, bed, f"V{patient}")
    return (
        payload
        if sent is None
        else payload.replace(hl7.format_time(minutes).encode(), hl7.format_time(sent).encode(), 1)
    )


ADMISSION = build_adt("A01", 0, "1")
HANDOVER = (ADMISSION, build_adt("A02", 30, "1", OTHER_BED), build_adt("A01", 30, "2"))


@pytest.mark.parametrize(
    ("movements", "results", "expected"),
    [
        ((ADMISSION,), build_bed_results(10, bed="icu^4^b"), "GH/1"),
        ((ADMISSION,), build_bed_results(-10), "no patient"),
        ((ADMISSION,), build_bed_results(10, bed=OTHER_BED), "no patient"),
        ((ADMISSION, build_adt("A03", 5, "1")), build_bed_results(10), "no patient"),
        ((ADMISSION, build_adt("A03", 5, "1"), build_adt("A08", 6, "1")), build_bed_results(10), "no patient"),
        ((build_adt("A08", 0, "1"),), build_bed_results(10), "no patient"),
        ((ADMISSION, build_adt("A11", 20, "1")), build_bed_results(10), "no patient"),
        ((ADMISSION, build_adt("A03", 5, "1"), build_adt("A13", 20, "1")), build_bed_results(10), "GH/1"),
        ((ADMISSION, build_adt("A02", 5, "1", OTHER_BED), build_adt("A12", 20, "1")), build_bed_results(10), "GH/1"),
        ((ADMISSION, build_adt("A01", 5, "2")), build_bed_results(10), "several patients"),
        ((ADMISSION, build_adt("A01", 5, "2"), build_adt("A11", 6, "2")), build_bed_results(10), "GH/1"),
        ((ADMISSION, build_adt("A01", 5, "2"), build_adt("A03", 6, "2")), build_bed_results(10), "nor confirmed"),
        (
            (ADMISSION, build_adt("A01", 5, "2"), build_adt("A03", 6, "2"), build_adt("A08", 7, "1")),
            build_bed_results(10),
            "GH/1",
        ),
        (HANDOVER, build_bed_results(20, sent=40), "GH/1"),
        (HANDOVER, build_bed_results(30.5), "change of patient"),
        (HANDOVER, build_bed_results(29.5), "change of patient"),
        (HANDOVER, build_bed_results(32), "GH/2"),
        (HANDOVER[::-1], build_bed_results(32, bed=OTHER_BED), "GH/1"),
        ((ADMISSION, hl7.build_merge("1", "2", 5)), build_bed_results(10), "GH/2"),
        (
            (ADMISSION, hl7.build_merge("1", "2", 5), hl7.build_adt("A02", 6, "2", OTHER_BED)),
            build_bed_results(10),
            "no patient",
        ),
        ((ADMISSION,), build_bed_results(10, pid="PID|1||||Test||1955"), "GH/1"),
        ((ADMISSION,), build_bed_results(10, pid="PID|1||||OTHER^ONE"), "name or birth date"),
        ((ADMISSION,), build_bed_results(10, pid="PID|1||UNKNOWN||||19700101"), "name or birth date"),
    ],
)
def test_patient_is_found_only_if_certain(movements, results, expected):
    *entries, bed_entry = parse_entries(b"\r".join((*movements, results)), **SETTINGS)
    stays = build_stays([fact for entry in entries for fact in entry.facts])
    if expected.startswith("GH/"):
        assert find_stay(stays, bed_entry.facts[0]).patient == expected
    else:
        with pytest.raises(InvalidInputError, match=expected):
            find_stay(stays, bed_entry.facts[0])


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (build_bed_results(10, source="LAB"), "usable id in PID-3$"),
        (build_bed_results(10, bed="ICU"), "no room or bed"),
        (build_bed_results(10, f"PV1||I|{OTHER_BED}"), "several PID or PV1"),
        (build_bed_results(10, "OBX||TX|&IMP||Pneumothorax."), "never assigned by bed"),
    ],
)
def test_message_that_cannot_be_assigned_by_bed_is_quarantined(payload, reason):
    entry = parse_entry(payload, **SETTINGS)
    assert entry.outcome == "quarantined"
    assert re.search(reason, entry.reason)


def test_source_with_a_default_authority_gets_no_patient_of_another(create_harness):
    harness = create_harness(sources={"MONITOR": {"patient_from_bed": True, "default_authority": "OTHER"}})
    assert harness.send_inputs(ADMISSION, build_bed_results(10)).outcome_counts == {"used": 1, "quarantined": 1}


def test_bed_only_results_alert_for_the_patient_in_the_bed(create_harness, database_url):
    harness = create_harness(database_url, **SETTINGS)
    earlier_pressure = hl7.build_obx("systolic_bp", 60, f14=hl7.format_time(25))
    results = build_bed_results(35, earlier_pressure, pid="NTE|1", heart_rate=20)
    harness.send_inputs(results, *HANDOVER, results)
    assert harness.outcome_counts == {"used": 4, "duplicate": 1}
    assert (harness.get_latest_values("GH/1"), harness.get_latest_values("GH/2")) == ({}, {"heart_rate": 20})
    event = harness.get_events("alert.raised")[0]
    assert (event["patient"], event["condition"]) == ("GH/2", "critical_heart_rate")
    assert replay_alert(harness.context, event["alert_id"])["differences"] == []
    report = Reprocessor(harness.context, MessageFilter(), "engineer").run()
    assert (report.values_added, report.messages_skipped) == (0, {})


def test_late_transfer_moves_the_values_and_their_alert(create_harness, database_url):
    harness = create_harness(database_url, **SETTINGS)
    harness.send_inputs(ADMISSION, build_bed_results(20), build_bed_results(35, heart_rate=20))
    harness.send_inputs(build_adt("A01", 30, "2", sent=40))
    assert (harness.get_latest_values("GH/1"), harness.get_latest_values("GH/2")) == ({"heart_rate": 80}, {})
    harness.send_inputs(build_adt("A02", 30, "1", OTHER_BED, sent=41))
    assert (harness.get_latest_values("GH/1"), harness.get_latest_values("GH/2")) == (
        {"heart_rate": 80},
        {"heart_rate": 20},
    )
    history = harness.get_alert_history("critical_heart_rate")
    assert [item[:2] for item in history] == [("raised", "GH/1"), ("retracted", "GH/1"), ("raised", "GH/2")]
    harness.send_inputs(build_adt("A11", 50, "2"), build_adt("A12", 50, "1"))
    assert (harness.get_latest_values("GH/1"), harness.get_latest_values("GH/2")) == ({"heart_rate": 20}, {})


def test_values_that_name_their_patient_never_move_to_another(create_harness):
    harness = create_harness(**SETTINGS).send_inputs(ADMISSION, build_bed_results(35, pid="PID|1||||TEST"))
    harness.send_inputs(build_adt("A03", 30, "1", sent=40), build_adt("A01", 30, "2", sent=40))
    assert (harness.get_latest_values("GH/1"), harness.get_latest_values("GH/2")) == ({}, {})


def test_quarantined_results_are_used_when_replayed_after_the_admission(create_harness):
    harness = create_harness(**SETTINGS).send_inputs(build_bed_results(10))
    ((input_id, _, reason),) = harness.replay.list_quarantined()
    assert "no patient in the bed" in reason
    arguments = harness.database, harness.context.audit_log, SenderRegistry(harness.settings), input_id
    assert replay_input(*arguments) == ("quarantined", reason)
    harness.send_inputs(ADMISSION)
    assert replay_input(*arguments).outcome == "used"
    assert harness.advance_to(11).get_latest_values() == {"heart_rate": 80}


def test_upgrade_indexes_the_beds_of_stored_admissions(create_harness, database_url):
    (visit,) = parse_entry(ADMISSION).facts
    fact_row = {"id": 1, "input_id": 1, "patient": visit.patient, "kind": "visit", "key": "a.0"}
    fact_row |= {"latest_time": visit.time, "received": visit.time, "body": encode_fact(visit)}
    restore_and_upgrade(database_url, "0005", {"counters": [{"last_id": 1}], "facts": [fact_row]})
    harness = create_harness(database_url, **SETTINGS).send_inputs(build_bed_results(10))
    assert harness.get_latest_values() == {"heart_rate": 80}
