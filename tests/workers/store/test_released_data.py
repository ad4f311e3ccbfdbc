"""revision-0005.json is every table of a database that release a3b14c5 wrote. Never regenerate it.

It holds a short live-mode run, and `released_values` as that release encoded them.
"""

import json

import msgspec
import pytest
from sqlalchemy import select

from tests.support import hl7
from tests.support.stored_data import assert_same_rows, is_subset, read_dump, restore_and_upgrade
from tests.support.views import get_patient_view, get_worklist_view
from tests.workers.store import released_values as released
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.domain.alerts.alert import decode_alert
from tocsin.domain.patients.chart import FIRST_HOUR, NO_HOUR, decode_chart
from tocsin.pipeline.audit.hash_chain import verify_chain
from tocsin.pipeline.audit.head_publisher import read_published_heads
from tocsin.store import charts, tables
from tocsin.store.history import StoredFacts
from tocsin.store.outbox import OutboxRow
from tocsin.store.policies import load_policy
from tocsin_models.imaging.embeddings import Embedding

DUMP = read_dump("0005")
ROWS = DUMP["tables"]


@pytest.fixture
def harness(database_url, create_harness):
    assert all(ROWS.values())
    assert_same_rows(restore_and_upgrade(database_url, "0005", ROWS), ROWS)
    return create_harness(database_url, mode="live")


def test_every_field_of_every_stored_struct_keeps_its_value(harness):
    members = frozenset([released.PATIENT])
    with harness.database.read() as transaction:
        assert charts.load_any_facts(transaction, members) == released.FACTS
        assert decode_chart(charts.load_charts(transaction, members)[released.PATIENT].body) == released.CHART
        assert charts.load_hourly_snapshots(transaction, members, FIRST_HOUR) == [released.HOURLY_SNAPSHOT]
        alert_query = select(tables.alerts.c.body).where(tables.alerts.c.id == released.ALERT.id)
        assert list(map(decode_alert, transaction.fetch_column(alert_query))) == [released.ALERT]
        embedding_query = select(tables.embeddings.c.embedding).where(tables.embeddings.c.model_version == "image-1")
        embeddings = list(map(Embedding.unpack, transaction.fetch_column(embedding_query.order_by("sha256"))))
        outbox_query = select(*(tables.outbox.c[name] for name in OutboxRow._fields))
        (outbox_row,) = transaction.fetch_rows(outbox_query.where(tables.outbox.c.event_id == "complete"))
    stored_facts = StoredFacts(harness.database, members)
    assert stored_facts.load_checkpoint(released.PATIENT, "risk-1", NO_HOUR) == released.CHECKPOINT
    assert [embedding.frame for embedding in embeddings] == released.FRAMES
    assert all(embedding.vectors.tolist() == released.EMBEDDING_VECTORS for embedding in embeddings)
    assert OutboxRow(*outbox_row).decode_metadata() == released.DELIVERY_METADATA
    assert read_published_heads(DatabaseBus(harness.database), "complete") == {
        msgspec.structs.astuple(released.CHAIN_HEAD)
    }


def test_a_stored_policy_keeps_its_settings_and_its_version(harness):
    versions = DUMP["policy_versions"]
    bodies = {row["version"]: json.loads(row["body"]) for row in ROWS["policies"]}
    with harness.database.read() as transaction:
        complete_policy, site_policy = (load_policy(transaction, versions[name]) for name in ("complete", "site"))
    assert is_subset(bodies[versions["complete"]], complete_policy.dump_settings())
    assert complete_policy.policy_version == versions["complete"]
    assert complete_policy.get_unit_policy("ICU").policy_version == versions["complete_unit"]
    assert site_policy.critical_values.keys() == bodies[versions["site"]]["critical_values"].keys()


def test_stored_events_keep_every_key():
    payloads = [row["payload"] for row in ROWS["outbox"]]
    payloads += [row["value"] for row in ROWS["bus_records"] if row["topic"] not in ("complete", "tocsin.audit")]
    payloads += [row["event"] for row in ROWS["images"]]
    events = [OutboxRow(0, "", "", payload, None, 0).decode_event() for payload in payloads]
    assert len({type(event) for event in events}) == 6
    for payload, event in zip(payloads, events, strict=True):
        assert is_subset(json.loads(payload), event.model_dump(mode="json"))


def test_the_pipeline_continues_from_the_stored_state(harness):
    patients = json.loads(json.dumps(harness.patients))
    assert is_subset(DUMP["patients"], patients)
    harness.replay.clock.advance_to(hl7.get_time(273).timestamp())
    assert all(get_patient_view(harness.context, key) for key in patients)
    assert "1.2.3" in json.dumps(get_worklist_view(harness.context, 0), default=str)

    harness.send_inputs(
        hl7.build_results(274, "old", potassium=4, **hl7.NORMAL_VITALS), hl7.build_results(275, "3", glucose=520)
    )
    assert harness.get_alert_history("critical_potassium") == [
        ("raised", "GH/5", "critical_potassium"),
        ("resolved", "GH/1", "critical_potassium"),
    ]
    assert harness.get_alert_history("critical_glucose") == [] and harness.get_sepsis_risk() > 0
    assert [event["cause"] for event in harness.advance_to(292).get_events("alert") if event["patient"] == "GH/3"] == [
        "snooze_ended"
    ]
    result = verify_chain(harness.database)
    assert result.row_count > len(ROWS["audit"]) and not result.violations
