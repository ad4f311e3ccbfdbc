import json

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import DatabaseError

from tests.support import hl7
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.config.settings import Settings
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.audit.hash_chain import ChainSealer, verify_chain
from tocsin.pipeline.audit.head_publisher import ChainHeadPublisher, read_published_heads
from tocsin.store.audit_log import AuditLog
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin.store.database import ConflictError
from tocsin.store.leases import LeaseManager
from tocsin.store.tables import audit


@pytest.fixture
def sealed_harness(create_harness, database_url):
    harness = create_harness(database_url)
    harness.send_inputs(
        *(hl7.build_results(minute, "MARKER", potassium=value) for minute, value in enumerate((4, 7, 4, 4))),
        batch_size=2,
    )
    return harness


def tamper_with_audit_tables(database, statement):
    with database.write() as transaction:
        for table in ("audit", "seals"):
            if database.engine.name == "postgresql":
                transaction.execute(text(f"DROP TRIGGER append_only ON {table}"))
            else:
                for change in ("update", "delete"):
                    transaction.execute(text(f"DROP TRIGGER {table}_no_{change}"))
        assert transaction.execute(text(statement)).rowcount


def test_an_alert_can_be_traced_from_input_to_delivery(sealed_harness):
    raised_event = sealed_harness.get_events("alert.raised")[0]
    rows = list(iterate_audit_entries(sealed_harness.database, sealed_harness.settings, None, raised_event["alert_id"]))
    assert [row["kind"] for row in rows] == ["input", "decision", "alert", "delivery"] * 2
    arrival, decision, alert, delivery = (row["detail"] for row in rows[:4])
    assert arrival["hash"] == sealed_harness.context.audit_log.compute_keyed_hash(
        hl7.build_results(1, "MARKER", potassium=7)
    )
    assert decision["policy"] == raised_event["policy_version"] and decision["model"].startswith("risk-")
    assert decision["decisions"]["critical_potassium"] == "threshold_crossed"
    assert [alert["event"]] == delivery["events"] == [raised_event["id"]]


def test_decisions_not_to_alert_are_audited_and_no_row_contains_the_patient_id(sealed_harness):
    rows = list(iterate_audit_entries(sealed_harness.database, sealed_harness.settings, "GH/MARKER", None))
    reasons = [row["detail"]["decisions"]["critical_potassium"] for row in rows if row["kind"] == "decision"]
    assert reasons == ["below_threshold", "threshold_crossed", "back_in_range", "below_threshold"]
    assert "MARKER" not in json.dumps(
        list(iterate_audit_entries(sealed_harness.database, sealed_harness.settings, None, None))
    )


@pytest.mark.parametrize("statement", ["UPDATE audit SET kind = 'x'", "DELETE FROM audit", "DELETE FROM seals"])
def test_the_database_rejects_changes_to_the_audit_tables(sealed_harness, statement):
    with pytest.raises((DatabaseError, ConflictError)), sealed_harness.database.write() as transaction:
        transaction.execute(text(statement))
    result = verify_chain(sealed_harness.database)
    assert result.row_count and not result.violations and not result.unsealed_block_count


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit SET detail = '{}' WHERE kind = 'alert'",
        "UPDATE audit SET time = time + 1 WHERE kind = 'alert'",
        "UPDATE audit SET position = position + 100 WHERE kind = 'input' AND position = 0",
        "DELETE FROM audit WHERE kind = 'alert'",
        "DELETE FROM seals WHERE number = 2",
        "DELETE FROM seals WHERE number > 2",
        "INSERT INTO audit SELECT block + 100000, position, time, kind, input_id, patient_hash, detail FROM audit",
    ],
)
def test_tampering_is_detected(sealed_harness, statement):
    tamper_with_audit_tables(sealed_harness.database, statement)
    assert verify_chain(sealed_harness.database).violations


def test_an_edit_before_sealing_is_detected(database):
    audit_log = AuditLog(database, Settings())
    with database.write() as transaction:
        audit_log.append(transaction, [AuditEntry("input", 1, None, {})])
    assert not verify_chain(database).violations
    tamper_with_audit_tables(database, "UPDATE audit SET input_id = 2")
    assert verify_chain(database).violations
    ChainSealer(database, LeaseManager(database, 60)).process_batch()
    assert verify_chain(database).violations


def test_a_stalled_transaction_blocks_no_writer_and_its_block_is_sealed_after_it_commits(create_harness, postgres):
    harness = create_harness(postgres.create_database())
    with harness.database.write() as stalled_transaction:
        harness.context.audit_log.append(stalled_transaction, [AuditEntry("late", None, None, {})])
        assert harness.send_inputs(hl7.build_results(0, potassium=7)).get_alert_history()
    harness.replay.run_until_idle()
    result = verify_chain(harness.database)
    with harness.database.read() as transaction:
        assert result.row_count == len(transaction.fetch_rows(select(audit)))
    assert not result.violations and not result.unsealed_block_count


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_truncated_chain_is_detected_through_the_published_heads(sealed_harness, is_rebuilt):
    bus = DatabaseBus(sealed_harness.database)
    ChainHeadPublisher(sealed_harness.database, bus, "heads").process_batch()
    assert not verify_chain(sealed_harness.database, read_published_heads(bus, "heads")).violations
    tamper_with_audit_tables(
        sealed_harness.database, "DELETE FROM audit WHERE block IN (SELECT block FROM seals WHERE number > 2)"
    )
    with sealed_harness.database.write() as transaction:
        transaction.execute(text("DELETE FROM seals WHERE number > 2"))
    for minute in range(10, 20) if is_rebuilt else ():
        sealed_harness.send_inputs(hl7.build_results(minute, heart_rate=70))
    assert not verify_chain(sealed_harness.database).violations
    assert "cut or rebuilt" in verify_chain(sealed_harness.database, read_published_heads(bus, "heads")).violations[0]
