"""Claims risk work by merge group: all identifiers of a patient are leased together."""

from collections import defaultdict
from dataclasses import dataclass, field

from tocsin.domain.alerts.alert import Alert
from tocsin.domain.patients.facts import AnyFact, Movement, PatientMerge, Visit
from tocsin.domain.patients.merges import Members
from tocsin.store import charts, work_queue
from tocsin.store.charts import ChartRow
from tocsin.store.database import Transaction
from tocsin.store.leases import Lease
from tocsin.store.pending_notes import load_first_pending_notes
from tocsin.store.watermarks import load_initial_version
from tocsin.store.work_queue import Lane, WorkItem

_MAX_NOTES_WAIT_S = 30
_BACKLOG_LOOKAHEAD_FACTOR = 4


@dataclass
class PatientClaim:
    items: dict[Members, list[WorkItem]] = field(default_factory=dict)
    chart_rows: dict[str, ChartRow] = field(default_factory=dict)
    open_alerts: list[Alert] = field(default_factory=list)
    first_version: int = 0
    blocked_subjects: set[str] = field(default_factory=set)
    """Identifiers whose next item is a merge or discharge that waits for an earlier note to be scored."""


def _is_merge_or_discharge(fact: AnyFact) -> bool:
    return isinstance(fact, PatientMerge) or (
        isinstance(fact, Visit) and bool(fact.dead or fact.movement is Movement.DISCHARGE)
    )


def claim_patients(transaction: Transaction, lease: Lease, limit: int, max_patients: int | None) -> PatientClaim:
    claim = PatientClaim()
    last_input_id = work_queue.lease_queue_head(transaction, lease, Lane.RISK, limit, max_patients)
    if last_input_id is None:
        return claim
    if len(lease.subjects) == max_patients:
        # Under a backlog, more items for each patient share the cost of loading and saving the chart.
        lookahead_id = work_queue.load_last_input_id(transaction, Lane.RISK, _BACKLOG_LOOKAHEAD_FACTOR * limit)
        last_input_id = max(last_input_id, lookahead_id)
    while True:
        # Keep this read order: a note scored or a merge stored between two reads is then seen by one of them.
        first_note_ids = load_first_pending_notes(transaction, lease.subjects, last_input_id, _MAX_NOTES_WAIT_S)
        items = work_queue.load_leased_items(transaction, lease, Lane.RISK, last_input_id, limit)
        merge_groups = charts.load_merge_groups(transaction, lease.subjects)
        leased_count = len(lease.subjects)
        if unleased_members := merge_groups.keys() - lease.subjects:
            lease.acquire(transaction, unleased_members)
        if len(lease.subjects) == leased_count:
            break
    items_by_group: dict[Members, list[WorkItem]] = defaultdict(list)
    for item in items:
        members = merge_groups[item.subject]
        if item.subject in claim.blocked_subjects or not members <= lease.subjects:
            continue
        # A discharge or merge waits for the notes sent before it, so that alerts do not depend on stage speed.
        if _is_merge_or_discharge(item.stored_fact.fact) and any(
            first_note_ids.get(member, last_input_id) < item.stored_fact.input_id for member in members
        ):
            claim.blocked_subjects |= members
        else:
            items_by_group[members].append(item)
    claim.items = dict(items_by_group)
    claim.chart_rows = charts.load_charts(transaction, lease.subjects)
    if len(claim.chart_rows) < len(lease.subjects):
        claim.first_version = load_initial_version(transaction)
    claim.open_alerts = charts.load_open_alerts(transaction, lease.subjects)
    return claim
