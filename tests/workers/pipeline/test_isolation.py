"""One failing item is dead-lettered in each stage, the others proceed, and a replay finishes it."""

import json
import os
import secrets
import time
from itertools import chain, repeat

import pytest
from sqlalchemy import select, text, update

from tests.support import hl7
from tests.support.failures import fail_when
from tests.support.harness import FailableInference
from tests.support.images import build_dicom
from tests.support.views import get_audit_view, get_patient_view, get_worklist_view
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.inference.base import ModelTimeout, ModelUnavailable
from tocsin.pipeline import notes
from tocsin.pipeline.dead_letters import UnknownDeadLetterError, discard_dead_letters, replay_dead_letters
from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin.pipeline.imaging.loader import StudyLoader
from tocsin.pipeline.relay import RelayStage, TopicDestination
from tocsin.pipeline.risk import timers
from tocsin.pipeline.worklist import stage as worklist_stage
from tocsin.pipeline.worklist.commands import mark_study_read
from tocsin.store import tables
from tocsin.store.dead_letters import add_dead_letter
from tocsin.store.outbox import requeue_parked
from tocsin.store.studies import PROCESSING_FAILED
from tocsin_schemas.tensors import DIAGNOSIS, NOTES

YEAR_MINUTES = 365 * 24 * 60


def fail_notes():
    return fail_when(notes, "find_mentions", lambda _inference, texts, _rules: any("bad" in text for text in texts))


def fetch_column(harness, query):
    with harness.database.read() as transaction:
        return transaction.fetch_column(query)


def get_worklist(harness):
    return {study["study_uid"]: study for study in get_worklist_view(harness.context, 0)["studies"]}


def replay_all_dead_letters(harness):
    assert {resolution.outcome for resolution in replay_dead_letters(harness.context, None, "tester")} == {"replayed"}
    harness.replay.run_until_idle()
    assert not harness.list_dead_letters()


def test_a_failing_note_does_not_block_later_notes_and_can_be_replayed(create_harness, database_url, backbones):
    harness = create_harness(database_url)
    with fail_notes():
        harness.send_inputs(
            hl7.build_note("A bad pneumothorax.", 0, number="A"), hl7.build_note("Echo shows tamponade.", 1, number="B")
        )
    (dead_letter,) = harness.list_dead_letters()
    assert (dead_letter.stage, dead_letter.subject) == ("notes", "GH/1") and "MARKER" not in dead_letter.reason
    assert harness.get_alert_history() == [("raised", "GH/1", "tamponade")]
    assert harness.outcome_counts == {"used": 2, "dead_lettered": 1}
    assert [view["id"] for view in get_patient_view(harness.context, "GH/1")["dead_letters"]] == [dead_letter.id]
    replay_all_dead_letters(harness)
    assert harness.get_alert_transitions("pneumothorax") == ["raised"]
    replay_line, failure_line = (
        line["text"] for line in get_audit_view(harness.context, "GH/1", "dead letter", None)["lines"]
    )
    assert replay_line == f"tester: replay dead letter {dead_letter.id}" and failure_line.startswith(
        "not processed by notes"
    )


def test_discard_deletes_only_the_given_ids_and_an_unknown_id_changes_nothing(create_harness, database_url, backbones):
    harness = create_harness(database_url)
    with fail_notes():
        harness.send_inputs(*(hl7.build_note("A bad pneumothorax.", 0, number=document_id) for document_id in "AB"))
    discarded, retained = harness.list_dead_letters()
    with pytest.raises(UnknownDeadLetterError, match="999999"):
        discard_dead_letters(harness.context, [discarded.id, 999999], "tester")
    discard_dead_letters(harness.context, [discarded.id], "tester")
    assert harness.list_dead_letters() == [retained] and fetch_column(harness, select(tables.work.c.fact_id)) == [
        retained.id
    ]
    assert len(get_patient_view(harness.context, "GH/1")["notes"]) == 1


def test_a_dead_letter_of_intake_can_only_be_discarded(harness):
    with harness.database.write() as transaction:
        add_dead_letter(transaction, "intake", "hl7/0", "offsets 3 to 9 were deleted")
    assert [resolution.outcome for resolution in replay_dead_letters(harness.context, None, "tester")] == [
        "not_replayable"
    ]
    assert [resolution.outcome for resolution in discard_dead_letters(harness.context, None, "tester")] == ["discarded"]
    assert not harness.list_dead_letters()


@pytest.mark.parametrize(("slow_model", "stage"), [(NOTES, "notes"), (DIAGNOSIS, "digests")])
@pytest.mark.parametrize("outage_attempts", [0, 10])
def test_an_input_is_dead_lettered_only_after_eight_timeouts_of_its_own(
    create_harness, inference, backbones, slow_model, stage, outage_attempts
):
    errors = chain(
        repeat(ModelUnavailable("unreachable"), outage_attempts), repeat(ModelTimeout("timeout", slow_model))
    )

    class SlowForOneNote(FailableInference):
        def infer(self, model, inputs, extra_time_s=0, priority=None):
            if model is slow_model and b"bad" in inputs["request"].tobytes():
                raise next(errors)
            return super().infer(model, inputs)

    harness = create_harness(inference=SlowForOneNote(inference)).send_inputs(hl7.build_note("A bad night.", 0))
    for _ in range(outage_attempts + 7):
        harness.retry_pending_work()
    assert not harness.list_dead_letters()
    harness.retry_pending_work()
    assert [dead_letter.stage for dead_letter in harness.list_dead_letters()] == [stage]


def test_a_dead_lettered_image_stays_on_the_worklist_and_a_replay_scores_it(create_harness, database_url, backbones):
    harness = create_harness(database_url)

    def has_bad_image(_loader, _study, images):
        return any(image.prepared and image.header.study_uid == "1.1" for image in images)

    with fail_when(StudyLoader, "_attach_images", has_bad_image):
        harness.send_inputs(build_dicom(StudyInstanceUID="1.1"), build_dicom(StudyInstanceUID="1.2"))
    assert [dead_letter.stage for dead_letter in harness.list_dead_letters()] == ["imaging"]
    assert {uid: study["not_scored_because"] for uid, study in get_worklist(harness).items()} == {
        "1.1": PROCESSING_FAILED,
        "1.2": None,
    }
    (event,) = harness.get_events("study.not_scored")
    assert (event["patient"], event["study_uid"], event["will_retry"]) == ("GH/1", "1.1", False)
    replay_all_dead_letters(harness)
    assert len(harness.get_events("study.scored")) == 2 and get_worklist(harness)["1.1"]["not_scored_because"] is None


@pytest.mark.filterwarnings("ignore:The value length")
def test_an_image_whose_accession_postgres_rejects_is_still_listed(create_harness, postgres, backbones):
    harness = create_harness(postgres.create_database())
    with harness.database.write() as transaction:
        transaction.execute(text("ALTER TABLE images ADD CHECK (accession <> 'BAD')"))
    harness.send_inputs(build_dicom(StudyInstanceUID="1.1", AccessionNumber="BAD"), build_dicom(StudyInstanceUID="1.2"))
    harness.send_inputs(build_dicom(StudyInstanceUID="1.3", AccessionNumber=secrets.token_hex(8000)))
    assert get_worklist(harness).keys() == {"1.1", "1.2", "1.3"}
    assert get_worklist(harness)["1.1"]["not_scored_because"] == PROCESSING_FAILED


def test_a_study_that_cannot_be_ranked_is_listed_and_becomes_overdue(create_harness, database_url, backbones):
    harness = create_harness(database_url)
    with fail_when(worklist_stage, "assess_study", lambda study, *_: study.study_uid == "1.1"):
        harness.send_inputs(build_dicom(StudyInstanceUID="1.1"), build_dicom(StudyInstanceUID="1.2", PatientID="2"))
        assert get_worklist(harness).keys() == {"1.1", "1.2"}
        assert {event["study_uid"] for event in harness.worklist_events} == {"1.2"}
        assert get_worklist(harness.advance_to(3000))["1.1"]["tier"] == "overdue"
        mark_study_read(harness.context, "1.1", "radiologist", True)
        assert get_worklist(harness.advance_to(3001)).keys() == {"1.2"}
        mark_study_read(harness.context, "1.1", "radiologist", False)
        harness.advance_to(3002)
    assert [dead_letter.subject for dead_letter in harness.list_dead_letters()].count("1.1") == 1
    replay_all_dead_letters(harness)
    assert get_worklist(harness)["1.1"]["urgency"] is not None


def test_a_failing_digest_is_cleared_and_does_not_block_other_patients(create_harness, database_url, backbones):
    harness = create_harness(database_url).send_inputs(hl7.build_note("Marked ptosis.", 0, number="A"))
    with fail_when(PatientRecord, "load", lambda _transaction, chart, *_: chart.patient == "GH/1"):
        harness.send_inputs(hl7.build_note("Fever.", 1, number="B"), hl7.build_note("Marked ptosis.", 1, patient="2"))
    assert [(dead_letter.stage, dead_letter.subject) for dead_letter in harness.list_dead_letters()] == [
        ("digests", "GH/1")
    ]
    assert (
        get_patient_view(harness.context, "GH/1")["summary"] is None
        and get_patient_view(harness.context, "GH/2")["summary"]
    )
    replay_all_dead_letters(harness)
    assert get_patient_view(harness.context, "GH/1")["summary"]


def test_a_failing_timer_does_not_block_other_escalations(create_harness, database_url):
    harness = create_harness(database_url).send_inputs(
        *(hl7.build_results(0, patient, potassium=7.2) for patient in "12")
    )

    def get_escalated_patients():
        return {event["patient"] for event in harness.get_events("alert.") if event["cause"] == "not_acknowledged"}

    with fail_when(timers, "enqueue_ticks", lambda _transaction, patients, _now: "GH/1" in patients):
        harness.advance_to(60)
    assert get_escalated_patients() == {"GH/2"}
    assert [(dead_letter.stage, dead_letter.subject) for dead_letter in harness.list_dead_letters()] == [
        ("timers", "GH/1")
    ]
    replay_all_dead_letters(harness)
    assert get_escalated_patients() == {"GH/1", "GH/2"}


@pytest.mark.parametrize("failing_method", ["deliver", "group_rows"])
def test_a_relay_dead_letters_only_the_failing_event(create_harness, database_url, failing_method):
    harness = create_harness(database_url)
    context, bus = harness.context, DatabaseBus(harness.database)
    rows = [(1, "GH/1", b"bad"), (2, "GH/2", b"other"), (3, "GH/1", b"later")]
    with harness.database.write() as transaction:
        transaction.insert(
            tables.outbox,
            [
                (10**9 + key, "test", subject, str(key), payload, None, 0, None, None, None)
                for key, subject, payload in rows
            ],
        )
    relay = RelayStage(context.database, context.leases, context.audit_log, "test", TopicDestination(bus, "test"))
    published_query = (
        select(tables.bus_records.c.value).where(tables.bus_records.c.topic == "test").order_by("position")
    )
    with fail_when(
        TopicDestination, failing_method, lambda _topic, outbox_rows: any(row.payload == b"bad" for row in outbox_rows)
    ):
        while relay.process_batch():
            with harness.database.write() as transaction:
                transaction.execute(update(tables.outbox).values(due=None))
    assert fetch_column(harness, published_query) == [b"other", b"later"]
    assert [(dead_letter.stage, dead_letter.subject) for dead_letter in harness.list_dead_letters()] == [
        ("relay:test", "GH/1")
    ]
    if failing_method == "deliver":
        replay_all_dead_letters(harness)
    else:
        with harness.database.write() as transaction:
            assert requeue_parked(transaction, "test") == 1
    assert (
        relay.process_batch()
        and fetch_column(harness, published_query)[-1] == b"bad"
        and not harness.list_dead_letters()
    )


def test_a_patient_or_file_that_cannot_be_purged_does_not_block_the_others(create_harness, database_url):
    harness = create_harness(database_url, retention={"state_days": 30, "films_days": 30})
    harness.send_inputs(*(hl7.build_adt("A01", 0, patient) for patient in "12")).advance_to(YEAR_MINUTES // 4)
    with harness.database.write() as transaction:
        transaction.execute(update(tables.charts).where(tables.charts.c.patient == "GH/1").values(body=b"\xc1"))
    undeletable_path, expired_path = (harness.directory / "aa" / f"{digit * 64}.dcm" for digit in "ab")
    undeletable_path.mkdir(parents=True)
    expired_path.touch()
    for path in (undeletable_path, expired_path):
        os.utime(path, (0, 0))
    for _ in range(2):
        harness.purge_expired_data()
    assert fetch_column(harness, select(tables.charts.c.patient)) == ["GH/1"] and not expired_path.exists()
    assert sorted((dead_letter.stage, dead_letter.subject) for dead_letter in harness.list_dead_letters()) == [
        ("retention", "GH/1"),
        ("retention", "inbox directory aa"),
    ]


@pytest.mark.parametrize("has_chart", [True, False])
def test_a_dead_letter_does_not_keep_patient_data_past_retention(create_harness, database_url, has_chart):
    harness = create_harness(database_url, retention={"state_days": 30})
    with fail_notes():
        harness.send_inputs(*[hl7.build_adt("A01", 0)] * has_chart, hl7.build_note("A bad night.", 1))
    harness.purge_expired_data()
    assert len(harness.list_dead_letters()) == 1
    # Purging a patient discards their dead letters. Without a chart, the dead letter expires by its own age.
    harness.replay.clock.advance_to((hl7.get_time(1).timestamp() if has_chart else time.time()) + 31 * 86400)
    harness.purge_expired_data()
    for table in (tables.dead_letters, tables.work, tables.facts, tables.charts):
        assert not fetch_column(harness, select(table))
    assert not any(fetch_column(harness, select(tables.inputs.c.payload)))
    (action,) = fetch_column(harness, select(tables.audit.c.detail).where(tables.audit.c.kind == "action"))
    assert json.loads(action)["by"] == "retention"
