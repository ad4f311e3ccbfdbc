import random

import pytest
from sqlalchemy import select

from tests.support import hl7
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus, DatabaseConsumer
from tocsin.common.errors import UnavailableError
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake import consumer, parsing
from tocsin.pipeline.intake.consumer import IntakeStage
from tocsin.pipeline.intake.quarantine import replay_input
from tocsin.store.inputs import load_quarantined_inputs
from tocsin.store.tables import inputs


@pytest.fixture
def harness(create_harness, database_url):
    return create_harness(database_url)


def create_intake(harness, topic, *payloads):
    bus = DatabaseBus(harness.database)
    bus.publish([ProducerRecord(topic, None, payload) for payload in payloads])
    return IntakeStage(harness.settings, harness.database, harness.context.audit_log, bus)


def load_outcomes(harness):
    with harness.database.read() as transaction:
        return list(transaction.fetch_column(select(inputs.c.outcome).order_by(inputs.c.id)))


def raise_unavailable(*_):
    raise UnavailableError("down")


@pytest.mark.parametrize(("owner", "attribute_name"), [(consumer, "store_inputs"), (DatabaseConsumer, "commit")])
def test_failure_before_or_after_the_write_counts_each_input_once(harness, monkeypatch, owner, attribute_name):
    valid_message = hl7.build_results(0, heart_rate=70)
    intake = create_intake(
        harness, "tocsin.hl7", valid_message, b"junk", valid_message, hl7.build_message(hl7.build_msh("ACK"))
    )
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(owner, attribute_name, raise_unavailable)
        intake.process_batch()
    assert intake.process_batch() and not intake.process_batch()
    assert load_outcomes(harness) == ["used", "quarantined", "duplicate", "ignored"]


def test_invalid_reference_is_quarantined_and_reason_omits_payload(harness):
    create_intake(harness, "tocsin.studies", b"MARKER", b'{"location": "x", "sha256": "MARKER"}', b"[]").process_batch()
    reasons = [row.reason for row in load_quarantined_inputs(harness.database)]
    assert len(reasons) == 3 and "sha256" in reasons[1] and "MARKER" not in str(reasons)


def test_parser_exception_quarantines_input_and_reason_omits_its_message(harness, monkeypatch):
    monkeypatch.setattr(parsing, "parse_message", lambda *_: int("MARKER"))
    (reason,) = harness.send_inputs(hl7.build_results(0, heart_rate=70)).quarantine_reasons
    assert "ValueError" in reason and "MARKER" not in reason


def test_quarantined_input_reserves_no_content_key_and_can_be_replayed(harness, create_harness):
    payload = hl7.build_results(0, potassium=7).replace(b"TEST", b"M\xfcLLER")
    harness.send_inputs(payload, payload)
    reconfigured = create_harness(harness.database_url, charset="cp1252")
    replay_outcomes = [
        replay_input(
            reconfigured.database, reconfigured.context.audit_log, SenderRegistry(reconfigured.settings), row.id
        )[0]
        for row in load_quarantined_inputs(reconfigured.database)
    ]
    reconfigured.replay.run_until_idle()
    assert replay_outcomes == load_outcomes(reconfigured) == ["used", "duplicate"]
    assert reconfigured.get_alert_transitions("critical_potassium") == ["raised"]


def test_ignored_message_can_be_used_once_the_settings_accept_it(harness, create_harness):
    payload = hl7.build_message(hl7.build_msh(processing="T"), hl7.build_pid())
    assert harness.send_inputs(payload, payload).outcome_counts == {"ignored": 1, "duplicate": 1}
    assert create_harness(harness.database_url, accept_processing_ids=["T"]).send_inputs(payload).outcome_counts == {
        "used": 1
    }


def test_unstorable_text_does_not_block_other_inputs(harness):
    random_text = random.Random(0).randbytes(8000).hex()
    harness.send_inputs(
        hl7.build_order(accession="A\x00B", study_uid=random_text),
        hl7.build_results(0, "a\x00b", heart_rate=70),
        hl7.build_results(0, random_text, heart_rate=70),
        hl7.build_message(hl7.build_msh(charset="unicode_escape"), hl7.build_pid(f5="\\ud800")),
        hl7.build_adt("A01", 0, location="\x00" + random_text),
        hl7.build_results(1, potassium=7),
    )
    assert len(harness.get_events("alert")[0]["location"]) <= 500
    assert harness.outcome_counts == {"used": 4, "quarantined": 2} and harness.get_alert_transitions(
        "critical_potassium"
    ) == ["raised"]
