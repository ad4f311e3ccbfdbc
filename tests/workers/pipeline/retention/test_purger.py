import os

from sqlalchemy import select

from tests.support import hl7
from tests.support.images import build_dicom
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.audit.hash_chain import verify_chain
from tocsin.pipeline.intake.files import read_inputs
from tocsin.store import tables

DAY_MINUTES = 24 * 60


def run_purge(harness, day):
    return harness.advance_to(day * DAY_MINUTES).purge_expired_data()


def find_tables_containing(harness, marker):
    with harness.database.read() as transaction:
        rows = {name: transaction.fetch_rows(select(table)) for name, table in tables.metadata.tables.items()}
    return {name for name, table_rows in rows.items() if any(marker in repr(tuple(row)) for row in table_rows)}


def send_image(harness, **tags):
    path = ImageSources(harness.settings).save_to_inbox(build_dicom(**tags))
    os.utime(path, (hl7.get_time(0).timestamp(),) * 2)
    harness.replay.ingest_inputs(read_inputs([path], SenderRegistry(harness.settings)))
    return path


def test_nothing_is_purged_by_default(harness):
    assert (
        not run_purge(harness.send_inputs(hl7.build_results(0, **hl7.NORMAL_VITALS), hl7.build_adt("A03", 5)), 4000)
        and harness.patients
    )


def test_expired_payloads_are_cleared_but_deduplication_keys_and_quarantined_inputs_remain(
    create_harness, database_url
):
    harness = create_harness(database_url, retention={"messages_days": 30})
    harness.send_inputs(hl7.build_results(0, heart_rate=70), b"invalid").send_inputs(
        hl7.build_results(20 * DAY_MINUTES, heart_rate=80)
    )
    assert not run_purge(harness, 29) and run_purge(harness, 31) == {"messages": 1}
    with harness.database.read() as transaction:
        payloads = transaction.fetch_column(select(tables.inputs.c.payload).order_by(tables.inputs.c.id))
    assert payloads == [None, b"invalid", hl7.build_results(20 * DAY_MINUTES, heart_rate=80)]
    assert harness.send_inputs(hl7.build_results(0, heart_rate=70)).outcome_counts["duplicate"] == 1


def test_an_image_is_deleted_once_it_is_read_and_expired(create_harness, backbones):
    harness = create_harness(retention={"films_days": 10})
    read_path, unread_path = (send_image(harness, AccessionNumber=accession) for accession in ("ACC1", "ACC2"))
    quarantined_path = send_image(harness, PatientID="")
    harness.send_inputs(hl7.build_report("Clear lungs.", 60))
    assert not run_purge(harness, 9) and run_purge(harness, 11) == {"films": 1}
    assert [path.exists() for path in (read_path, unread_path, quarantined_path)] == [False, True, True]
    with harness.database.read() as transaction:
        assert transaction.fetch_column(select(tables.embeddings.c.sha256)) == [unread_path.stem]


def test_all_data_of_an_inactive_patient_is_deleted_and_the_audit_chain_still_verifies(
    create_harness, database_url, backbones
):
    harness = create_harness(database_url, retention={"state_days": 90})
    harness.send_inputs(
        *(hl7.build_results(60 * hour, "GONE2", potassium=7, **hl7.NORMAL_VITALS) for hour in range(7)),
        hl7.build_merge("GONE2", "GONE", 400),
        hl7.build_order("GONE", minutes=401),
        build_dicom(minutes=402, PatientID="GONE", AccessionNumber="ACC1"),
    ).send_inputs(hl7.build_report("Fever. Clear lungs.", 410, "GONE"), hl7.build_adt("A03", 420, "GONE"))
    harness.send_inputs(hl7.build_results(430, "alerting", potassium=7)).send_inputs(
        hl7.build_results(60 * DAY_MINUTES, "recent", **hl7.NORMAL_VITALS)
    )
    assert len(find_tables_containing(harness, "GONE")) >= 12
    max_version = max(event["version"] for event in harness.get_events("risk") if event["patient"] == "GH/GONE")
    assert not run_purge(harness, 89) and run_purge(harness, 91) == {"patients": 1}
    # Embedded-bus records expire with `messages_days`, not with `state_days`.
    assert find_tables_containing(harness, "GONE") == {"bus_records"} and harness.patients.keys() == {
        "GH/alerting",
        "GH/recent",
    }
    harness.send_inputs(hl7.build_results(92 * DAY_MINUTES, "GONE", **hl7.NORMAL_VITALS))
    assert harness.get_events("risk")[-1]["version"] > max_version and not verify_chain(harness.database).violations
