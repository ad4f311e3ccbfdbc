"""revision-0001.json is every table, and `tocsin patients`, as the first schema's code wrote them."""

import json

from sqlalchemy import select

from tests.support import hl7
from tests.support.stored_data import assert_same_rows, is_subset, read_dump, restore_and_upgrade
from tests.support.views import get_patient_view, get_ward_view
from tocsin.adapters.destinations.oru import build_oru_message
from tocsin.config.connections import OruDestination
from tocsin.pipeline.audit.hash_chain import verify_chain
from tocsin.store import tables
from tocsin.store.outbox import OutboxRow

DUMP = read_dump("0001")


def test_a_database_of_the_first_schema_upgrades_without_loss_and_processes_new_inputs(database_url, create_harness):
    rows = DUMP["tables"]
    assert_same_rows(restore_and_upgrade(database_url, "0001", rows), rows)
    harness = create_harness(database_url)
    with harness.database.read() as transaction:
        outbox_rows = transaction.fetch_rows(select(*(tables.outbox.c[name] for name in OutboxRow._fields)))
    assert is_subset(DUMP["patients"], json.loads(json.dumps(harness.patients)))
    harness.replay.clock.advance_to(hl7.get_time(340).timestamp())
    assert "GH/1" in [bed["patient"] for bed in get_ward_view(harness.context, None)["beds"]] and get_patient_view(
        harness.context, "GH/old"
    )
    assert outbox_rows and all(
        build_oru_message(
            outbox_row.decode_event(), outbox_row.decode_metadata(), OruDestination(type="oru", host="", port=1)
        )
        for outbox_row in map(OutboxRow._make, outbox_rows)
    )
    harness.send_inputs(hl7.build_results(361, "old", potassium=4, **hl7.NORMAL_VITALS))
    assert harness.get_alert_history() == [
        ("raised", "GH/3", "critical_potassium"),
        ("resolved", "GH/1", "critical_potassium"),
    ]
    assert (
        harness.get_sepsis_risk() > 0
        and verify_chain(harness.database).row_count > len(rows["audit"])
        and not verify_chain(harness.database).violations
    )
