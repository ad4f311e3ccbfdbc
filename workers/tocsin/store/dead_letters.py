"""Items that a stage gave up on. They stay until they are replayed, discarded or past retention."""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, exists, func, select, true, update

from tocsin.store.database import Transaction
from tocsin.store.sets import among
from tocsin.store.tables import dead_letters, fact_hours, facts, orders, outbox, studies, work

INTAKE_STAGE = "intake"
RANKER_STAGE = "worklist"
DIGEST_STAGE = "digests"
TIMER_STAGE = "timers"
RETENTION_STAGE = "retention"
RELAY_STAGE_PREFIX = "relay:"


class DeadLetter(NamedTuple):
    id: int
    """For a lane, the fact id. For a relay, the id of the outbox row."""
    stage: str
    subject: str
    input_id: int | None
    time: float
    reason: str

    @property
    def is_replayable(self) -> bool:
        """Intake has no copy of a record that it lost or could not decode."""
        return self.stage != INTAKE_STAGE


def add_dead_letter(
    transaction: Transaction, stage: str, subject: str, reason: str, row_id: int | None = None
) -> DeadLetter:
    """Without `row_id`, a subject that fails again in `stage` keeps its one dead letter and its id."""
    if row_id is None:
        transaction.take_turns("dead letters")
        existing = select(dead_letters.c.id).where(dead_letters.c.stage == stage, dead_letters.c.subject == subject)
        row_id = (transaction.column(existing) or transaction.new_ids(1))[0]
    letter = DeadLetter(row_id, stage, subject, None, time.time(), reason)
    insert = transaction.upsert(dead_letters).values(letter._asdict())
    transaction.execute(insert.on_conflict_do_update(index_elements=[dead_letters.c.id], set_={"reason": reason}))
    return letter


def _load(transaction: Transaction, condition: ColumnElement[bool], limit: int | None = None) -> list[DeadLetter]:
    query = select(dead_letters).where(condition).order_by(dead_letters.c.time.desc(), dead_letters.c.id.desc())
    return [DeadLetter(*row) for row in transaction.rows(query.limit(limit))]


def load_dead_letters(
    transaction: Transaction, ids: Collection[int] | None = None, limit: int | None = None
) -> list[DeadLetter]:
    """Newest first. Without `ids`, all of them."""
    return _load(transaction, true() if ids is None else among(dead_letters.c.id, ids), limit)


def load_for_subjects(transaction: Transaction, subjects: Collection[str]) -> list[DeadLetter]:
    return _load(transaction, among(dead_letters.c.subject, subjects))


def load_older_than(transaction: Transaction, before: float, limit: int) -> list[DeadLetter]:
    return _load(transaction, dead_letters.c.time < before, limit)


def load_patients(transaction: Transaction, subjects: Collection[str]) -> dict[str, str]:
    """The patient of each subject that is a patient's id or a study UID."""
    subject = dead_letters.c.subject
    patients = select(subject, subject).where(among(subject, subjects), exists().where(facts.c.patient == subject))
    owners = select(studies.c.study_uid, studies.c.patient).where(among(studies.c.study_uid, subjects))
    return dict((*transaction.rows(owners), *transaction.rows(patients)))


def count_dead_letters(transaction: Transaction) -> dict[str, int]:
    """By stage."""
    stage = dead_letters.c.stage
    return dict(transaction.rows(select(stage, func.count()).group_by(stage).order_by(stage)))


def delete_dead_letter(transaction: Transaction, letter_id: int) -> bool:
    """False if another transaction deleted it first."""
    return bool(transaction.execute(delete(dead_letters).where(dead_letters.c.id == letter_id)).rowcount)


def delete_for_stage(transaction: Transaction, stage: str) -> None:
    transaction.execute(delete(dead_letters).where(dead_letters.c.stage == stage))


def requeue_fact(transaction: Transaction, letter: DeadLetter) -> None:
    values = {"lane": letter.stage, "queued": time.time(), "due": 0.0, "attempts": 0}
    transaction.execute(update(work).where(work.c.fact_id == letter.id).values(values))


def requeue_event(transaction: Transaction, letter: DeadLetter) -> None:
    values = {"destination": letter.stage.removeprefix(RELAY_STAGE_PREFIX), "attempts": 0, "due": None, "reason": None}
    transaction.execute(update(outbox).where(outbox.c.id == letter.id).values(values))


def delete_fact(transaction: Transaction, letter: DeadLetter) -> None:
    """Without its row in the queue, the fact would enter the patient's history, so it is deleted too."""
    transaction.execute(delete(work).where(work.c.fact_id == letter.id))
    transaction.execute(delete(facts).where(facts.c.id == letter.id))
    for table in (fact_hours, orders):
        transaction.execute(delete(table).where(table.c.patient == letter.subject, table.c.fact_id == letter.id))


def delete_event(transaction: Transaction, letter: DeadLetter) -> None:
    transaction.execute(delete(outbox).where(outbox.c.id == letter.id))
