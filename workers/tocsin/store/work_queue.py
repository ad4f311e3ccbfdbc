"""Inserts facts, and manages the work queue of facts that a stage has not processed yet."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Integer, Text, bindparam, case, delete, func, select, update

from tocsin.common.clock import get_hour_index
from tocsin.common.retry import RetryPolicy
from tocsin.domain.patients.abnormal_labs import has_labs
from tocsin.domain.patients.facts import (
    AnyFact,
    Document,
    ImageScores,
    NoteScores,
    Order,
    PatientMerge,
    Results,
    StoredFact,
    StudyPointer,
    decode_fact,
    encode_fact,
    get_fact_kind,
)
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.dead_letters import DeadLetter
from tocsin.store.leases import NOW, Lease, build_leased_condition
from tocsin.store.studies import enqueue_study_changes
from tocsin.store.tables import dead_letters, fact_hours, facts, links, orders, work

STORED_COLUMNS = (facts.c.id, facts.c.input_id, facts.c.key, facts.c.received, facts.c.body)
LAB_KIND = "lab_results"
"""The kind of a results fact with a laboratory value, so that queries for those skip bedside monitor rows."""
URGENT, ROUTINE, BACKGROUND = 0, 1, 2
"""A lower priority number is claimed first."""
DEAD_LETTER_LANE = "dead_letter"
"""No stage claims this lane. Its rows stay in the queue, which keeps their facts out of each patient's history."""
RISK_SCORES_QUEUE = "risk_scores"
"""The name under which the risk lane's BACKGROUND work is reported. Rules do not wait for it."""
_RETRY_POLICY = RetryPolicy(delays_s=(1, 2, 4, 8, 16, 30))


class Lane(StrEnum):
    RISK = "risk"
    IMAGING = "imaging"
    NOTES = "notes"


class NewFact(NamedTuple):
    input_id: int
    key: str
    received: float
    fact: AnyFact
    priority: int = ROUTINE
    delay_s: float = 0.0


class WorkItem(NamedTuple):
    stored_fact: StoredFact
    subject: str
    queued_at: float
    attempts: int
    priority: int = ROUTINE


class Backlog(NamedTuple):
    item_count: int = 0
    retried_count: int = 0
    oldest_s: float = 0.0


class _FactRow(NamedTuple):
    id: int
    input_id: int
    patient: str
    kind: str
    latest_time: float
    key: str
    received: float
    body: bytes


class _WorkRow(NamedTuple):
    fact_id: int
    lane: str
    priority: int
    input_id: int
    subject: str
    queued: float
    due: float
    attempts: int = 0


def decode_stored_fact(row: Sequence[Any]) -> StoredFact:
    """Decode a `row` of STORED_COLUMNS."""
    fact_id, input_id, key, received_at, body = row
    return StoredFact(fact_id, input_id, key, received_at, decode_fact(body))


def _get_lane_and_subject(new_fact: NewFact) -> tuple[Lane, str]:
    if isinstance(new_fact.fact, StudyPointer):
        return Lane.IMAGING, new_fact.key
    if isinstance(new_fact.fact, Order):
        return Lane.IMAGING, new_fact.fact.patient
    return Lane.NOTES if isinstance(new_fact.fact, Document) else Lane.RISK, new_fact.fact.patient


def _get_latest_time(fact: AnyFact) -> float:
    if isinstance(fact, Results) and fact.observations:
        return max(observation.time for observation in fact.observations)
    return fact.sent


def _get_study_references(fact: AnyFact) -> tuple[str, ...]:
    """Return the studies that `fact` affects. An order includes its patient, as a cancellation may name no study."""
    if isinstance(fact, Order):
        return fact.study_uid, fact.accession, fact.patient
    if isinstance(fact, Document | NoteScores) and fact.heading.is_report:
        return fact.heading.study_uid, fact.heading.accession
    return (fact.study_uid,) if isinstance(fact, ImageScores) else ()


def add_facts(transaction: Transaction, new_facts: Sequence[NewFact]) -> None:
    """Insert each of `new_facts` with its index rows, and enqueue it on its lane."""
    now = transaction.now()
    fact_rows, work_rows = [], []
    hour_rows: list[tuple[str, int, int]] = []
    link_rows: list[tuple[str, str]] = []
    order_rows: list[tuple[str, str, int]] = []
    for fact_id, new_fact in zip(transaction.allocate_ids(len(new_facts)), new_facts, strict=True):
        input_id, key, received_at, fact, priority, delay_s = new_fact
        kind = LAB_KIND if has_labs(fact) else get_fact_kind(fact)
        fact_rows.append(
            _FactRow(fact_id, input_id, fact.patient, kind, _get_latest_time(fact), key, received_at, encode_fact(fact))
        )
        lane, subject = _get_lane_and_subject(new_fact)
        due_at = now + delay_s if delay_s else 0.0
        work_rows.append(_WorkRow(fact_id, lane.value, priority, input_id, subject, now, due_at))
        if isinstance(fact, Results):
            hours = set(map(get_hour_index, {observation.time for observation in fact.observations}))
            hour_rows += [(fact.patient, hour, fact_id) for hour in sorted(hours)[:-1]]
        elif isinstance(fact, PatientMerge):
            link_rows += [(fact.patient, fact.retired), (fact.retired, fact.patient)]
        elif isinstance(fact, Order):
            order_rows += [
                (reference, fact.patient, fact_id) for reference in {fact.study_uid, fact.accession} if reference
            ]
    transaction.insert(facts, fact_rows)
    transaction.insert(fact_hours, hour_rows)
    transaction.insert(work, work_rows)
    transaction.insert(links, link_rows)
    transaction.insert(orders, order_rows)
    enqueue_study_changes(
        transaction, (reference for new_fact in new_facts for reference in _get_study_references(new_fact.fact))
    )


_LANE, _LIMIT = bindparam("of_lane", type_=Text), bindparam("limit", type_=Integer)
_due_work = select(work).where(work.c.lane == _LANE, work.c.due <= NOW).limit(_LIMIT)
_SELECT_QUEUE_HEAD = (
    _due_work.with_only_columns(work.c.subject, work.c.input_id)
    .where(~build_leased_condition(_LANE, work.c.subject))
    .order_by(work.c.priority, work.c.input_id)
    .with_for_update(skip_locked=True, of=work)
)
_next_work = _due_work.with_only_columns(work.c.input_id).order_by(work.c.priority, work.c.input_id).subquery()
_SELECT_LAST_INPUT_ID = select(func.coalesce(func.max(_next_work.c.input_id), 0))
_leased_work = (
    _due_work.where(build_bound_in_clause(work.c.subject, "subjects"), work.c.input_id <= bindparam("last_input"))
    .order_by(work.c.priority, work.c.input_id, work.c.fact_id)
    .subquery()
)
_SELECT_LEASED_ITEMS = (
    select(
        _leased_work.c.subject, _leased_work.c.queued, _leased_work.c.attempts, _leased_work.c.priority, *STORED_COLUMNS
    )
    .join_from(_leased_work, facts, facts.c.id == _leased_work.c.fact_id)
    .order_by(_leased_work.c.priority, _leased_work.c.input_id, _leased_work.c.fact_id)
    .execution_options(has_binary_results=True)
)
_DELETE_ITEMS = delete(work).where(build_bound_in_clause(work.c.fact_id, "facts"))


def lease_queue_head(
    transaction: Transaction, lease: Lease, lane: Lane, limit: int, max_subjects: int | None = None
) -> int | None:
    """Lease the subjects of the first `limit` due items. Return their highest input id, or None if there are none."""
    head = transaction.fetch_rows(_SELECT_QUEUE_HEAD, of_lane=lane.value, limit=limit, now=transaction.now())
    if not head:
        return None
    lease.acquire(transaction, list(dict.fromkeys(subject for subject, _ in head))[:max_subjects])
    return int(max(input_id for _, input_id in head))


def load_last_input_id(transaction: Transaction, lane: Lane, limit: int) -> int:
    """Return the highest input id among the first `limit` due items, leased or not, or 0 if there are none."""
    return int(
        transaction.fetch_column(_SELECT_LAST_INPUT_ID, of_lane=lane.value, limit=limit, now=transaction.now())[0]
    )


def claim_items(transaction: Transaction, lease: Lease, lane: Lane, limit: int) -> list[WorkItem]:
    """Lease and return items by priority, then arrival. They are read after leasing, to exclude completed items."""
    last_input_id = lease_queue_head(transaction, lease, lane, limit)
    return [] if last_input_id is None else load_leased_items(transaction, lease, lane, last_input_id, limit)


def load_leased_items(
    transaction: Transaction, lease: Lease, lane: Lane, last_input_id: int, limit: int
) -> list[WorkItem]:
    rows = transaction.fetch_rows(
        _SELECT_LEASED_ITEMS,
        of_lane=lane.value,
        subjects=lease.subjects,
        last_input=last_input_id,
        limit=limit,
        now=transaction.now(),
    )
    items = []
    for row in rows:
        subject, queued_at, attempts, priority, *fact_columns = row
        try:
            items.append(WorkItem(decode_stored_fact(fact_columns), subject, queued_at, attempts, priority))
        except msgspec.DecodeError:
            move_to_dead_letters(transaction, row.id, "the stored fact cannot be decoded")
    return items


def load_routine_studies(transaction: Transaction, limit: int) -> list[StoredFact]:
    """Return the oldest queued study references that have not been prioritized."""
    query = (
        select(*STORED_COLUMNS)
        .join_from(work, facts, facts.c.id == work.c.fact_id)
        .where(work.c.lane == Lane.IMAGING.value, work.c.priority == ROUTINE)
        .where(facts.c.kind == get_fact_kind(StudyPointer))
    )
    return list(map(decode_stored_fact, transaction.fetch_rows(query.order_by(work.c.input_id).limit(limit))))


def set_priority(transaction: Transaction, fact_ids: Collection[int], priority: int) -> None:
    """Skips the items that another transaction has locked."""
    unlocked = select(work.c.fact_id).where(build_in_clause(work.c.fact_id, fact_ids)).with_for_update(skip_locked=True)
    transaction.execute(update(work).where(work.c.fact_id.in_(unlocked)).values(priority=priority))


def move_to_dead_letters(transaction: Transaction, fact_id: int, reason: str) -> None:
    is_item = work.c.fact_id == fact_id
    for lane, subject, input_id in transaction.fetch_rows(
        select(work.c.lane, work.c.subject, work.c.input_id).where(is_item)
    ):
        transaction.insert(dead_letters, [DeadLetter(fact_id, lane, subject, input_id, transaction.now(), reason)])
    transaction.execute(update(work).where(is_item).values(lane=DEAD_LETTER_LANE))


def delete_items(transaction: Transaction, items: Collection[WorkItem]) -> None:
    if items:
        transaction.execute(_DELETE_ITEMS, facts=[item.stored_fact.id for item in items])


def move_to_risk_lane(transaction: Transaction, items: Collection[WorkItem]) -> None:
    if items:
        is_selected = build_in_clause(work.c.fact_id, [item.stored_fact.id for item in items])
        transaction.execute(update(work).where(is_selected).values(lane=Lane.RISK.value, priority=ROUTINE))


def postpone_items(transaction: Transaction, items: Collection[WorkItem], *, wait: bool = True) -> None:
    """Increment `attempts`. If `wait` is false the items stay due, and so precede their subject's later items."""
    for attempts in {item.attempts for item in items}:
        fact_ids = [item.stored_fact.id for item in items if item.attempts == attempts]
        due = transaction.now() + _RETRY_POLICY.get_delay_s(attempts + 1) if wait else 0.0
        transaction.execute(
            update(work).where(build_in_clause(work.c.fact_id, fact_ids)).values(due=due, attempts=attempts + 1)
        )


def count_pending(transaction: Transaction, *, only_unattempted: bool = False) -> dict[str, int]:
    counts_query = select(work.c.lane, func.count()).where(work.c.lane != DEAD_LETTER_LANE).group_by(work.c.lane)
    return dict(transaction.fetch_rows(counts_query.where(work.c.attempts == 0) if only_unattempted else counts_query))


def load_backlogs(transaction: Transaction) -> dict[str, Backlog]:
    """Return the backlog of each lane and of RISK_SCORES_QUEUE. Retried items count towards `oldest_s`."""
    is_deferred = (work.c.lane == Lane.RISK.value) & (work.c.priority >= BACKGROUND)
    queue = case((is_deferred, RISK_SCORES_QUEUE), else_=work.c.lane).label("queue")
    query = select(queue, func.count(), func.count().filter(work.c.attempts > 0), func.min(work.c.queued))
    backlogs = dict.fromkeys((*(lane.value for lane in Lane), RISK_SCORES_QUEUE), Backlog())
    rows = transaction.fetch_rows(query.where(work.c.lane != DEAD_LETTER_LANE).group_by("queue"))
    for name, item_count, retried_count, oldest_queued_at in rows:
        backlogs[name] = Backlog(item_count, retried_count, max(0, transaction.now() - oldest_queued_at))
    return backlogs


def get_oldest_item_ages(transaction: Transaction) -> dict[str, float]:
    """Return the age in seconds of the oldest item of each non-empty queue."""
    return {name: backlog.oldest_s for name, backlog in load_backlogs(transaction).items() if backlog.item_count}
