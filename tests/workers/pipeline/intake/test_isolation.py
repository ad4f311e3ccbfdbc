"""An input that cannot be stored affects no other input, on SQLite and PostgreSQL."""

import random

import pytest
from sqlalchemy import select, text

from tests.support import hl7
from tests.workers.pipeline.intake.test_intake import create_intake, load_outcomes
from tocsin.common.errors import UnavailableError
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake.quarantine import replay_input
from tocsin.store import tables
from tocsin.store.inputs import load_quarantined_inputs
from tocsin.store.watermarks import load_watermarks

UNSTORABLE = {
    "nul": b"A\x00B",
    "escaped_nul": b"A\\X00\\B",
    "surrogate": b"A\xed\xa0\x80B",
    "huge": "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=5000))).encode(),
}


@pytest.fixture
def harness(create_harness, database_url):
    return create_harness(database_url)


@pytest.fixture
def postgres_harness(create_harness, postgres):
    return create_harness(postgres.create_database())


def execute_sql(harness, statement):
    with harness.database.write() as transaction:
        transaction.execute(text(statement))


def build_message(patient):
    visit = hl7.build_segment("PV1", f2="I", f3="ICU^4^B", f7="DOCTOR", f19="V1")
    unmapped = hl7.build_segment("OBX", f2="NM", f3="LOCAL^Local^L", f5=1, f6="u")
    segments = (
        hl7.build_msh("ADT^A01"),
        hl7.build_pid(patient),
        visit,
        hl7.build_obr(),
        hl7.build_obx("potassium", 7),
        unmapped,
        "NTE|1||Text",
    )
    return hl7.build_message(*segments)


@pytest.mark.parametrize("content", UNSTORABLE.values(), ids=UNSTORABLE)
def test_unstorable_text_outside_the_patient_id_still_alerts(harness, content):
    fields = [b"LAB", b"TOCSIN", b"TEST", b"ICU", b"DOCTOR", b"V1", b"A1", b"PANEL", b"LOCAL", b"Local", b"Text"]
    harness.send_inputs(*(build_message(f"P{index}").replace(field, content) for index, field in enumerate(fields)))
    assert harness.outcome_counts == {"used": len(fields)}
    assert harness.get_alert_transitions("critical_potassium") == ["raised"] * len(fields)
    # The first hour's row, which has the unit as text, is stored when the next hour begins.
    harness.send_inputs(*(hl7.build_results(120, f"P{index}", potassium=4) for index in range(len(fields))))
    assert harness.get_alert_transitions("critical_potassium").count("resolved") == len(fields)


@pytest.mark.parametrize("patient_id", [*UNSTORABLE.values(), b"12\x00"], ids=[*UNSTORABLE, "trailing_nul"])
def test_unstorable_patient_id_is_quarantined(harness, patient_id):
    harness.send_inputs(build_message("ID").replace(b"ID^", patient_id + b"^"), hl7.build_results(0, potassium=7))
    (reason,) = harness.quarantine_reasons
    assert reason.startswith("the patient")
    assert harness.get_alert_history("critical_potassium") == [("raised", "GH/1", "critical_potassium")]


def test_nul_padding_is_removed_and_a_nul_never_joins_digits(harness):
    visit = hl7.build_segment("PV1", f3="ICU\0\0^4")
    results = "\0" + hl7.build_obx("potassium", "7\0"), hl7.build_obx("heart_rate", "7\x001")
    harness.send_inputs(hl7.build_message(hl7.build_msh(), hl7.build_pid(), visit, hl7.build_obr(), *results))
    assert harness.get_latest_values() == {"potassium": 7}
    assert harness.get_events("alert.raised")[0]["location"] == "ICU^4"


def test_study_reference_with_nul_or_surrogate_is_quarantined(harness):
    create_intake(harness, "tocsin.studies", b'{"\\u0000": 1}', b'{"location": "\\ud800"}').process_batch()
    assert load_outcomes(harness) == ["quarantined"] * 2


@pytest.mark.parametrize("rejected_index", [0, 3, 6])
def test_rejected_input_is_quarantined_alone_and_can_be_replayed(postgres_harness, rejected_index):
    harness = postgres_harness
    execute_sql(harness, f"ALTER TABLE facts ADD CONSTRAINT rejected CHECK (patient <> 'GH/P{rejected_index}')")
    intake = create_intake(
        harness, "tocsin.hl7", *(hl7.build_results(0, f"P{index}", potassium=7) for index in range(7))
    )
    assert intake.process_batch() and not intake.process_batch()
    assert load_outcomes(harness) == ["quarantined" if index == rejected_index else "used" for index in range(7)]
    with harness.database.read() as transaction:
        (last_offset,) = transaction.fetch_column(
            select(tables.bus_records.c.position).order_by(text("1 DESC")).limit(1)
        )
        assert load_watermarks(transaction, ["tocsin.hl7/0"]) == {"tocsin.hl7/0": last_offset}
    (row,) = load_quarantined_inputs(harness.database)
    assert "failed to store" in row.reason and "GH/" not in row.reason

    arguments = harness.database, harness.context.audit_log, SenderRegistry(harness.settings), row.id
    assert replay_input(*arguments) == ("quarantined", row.reason)
    execute_sql(harness, "ALTER TABLE facts DROP CONSTRAINT rejected")
    assert replay_input(*arguments) == ("used", None)
    harness.replay.run_until_idle()
    assert harness.get_alert_transitions("critical_potassium") == ["raised"] * 7


def test_database_rejecting_every_fact_is_an_outage(postgres_harness):
    harness = postgres_harness
    execute_sql(harness, "ALTER TABLE facts ADD CONSTRAINT rejected CHECK (false)")
    intake = create_intake(harness, "tocsin.hl7", hl7.build_results(0, potassium=7), hl7.build_results(1, potassium=7))
    with pytest.raises(UnavailableError, match="accepts no input"):
        intake.process_batch()
    execute_sql(harness, "ALTER TABLE facts DROP CONSTRAINT rejected")
    assert intake.process_batch()
    assert load_outcomes(harness) == ["used", "used"]


def test_rejected_feed_statistic_affects_no_input_or_other_sender(postgres_harness):
    harness = postgres_harness
    execute_sql(harness, "ALTER TABLE feeds ADD CONSTRAINT rejected CHECK (name <> 'BAD')")
    execute_sql(harness, "ALTER TABLE unmapped ADD CONSTRAINT rejected CHECK (source <> 'BAD')")
    intake = create_intake(harness, "tocsin.hl7", build_message(1).replace(b"LAB", b"BAD"), build_message(2))
    assert intake.process_batch()
    assert load_outcomes(harness) == ["used", "used"]
    with harness.database.read() as transaction:
        assert transaction.fetch_column(select(tables.feeds.c.name)) == ["LAB"]
        assert transaction.fetch_column(select(tables.unmapped.c.source)) == ["LAB"]
