"""Assigns bed-only results to a patient, and assigns them again when a late ADT message changes who was in the bed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from tocsin.adapters.results.types import Notice
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.census import (
    HANDOVER_MARGIN_S,
    Stay,
    assign_results,
    build_stays,
    find_stay,
    get_bed_time,
    is_bed_only,
    normalize_bed,
    order_visits,
)
from tocsin.domain.patients.facts import AnyFact, PatientMerge, Results, Status, StoredFact, Visit
from tocsin.domain.patients.merges import compute_surviving_ids
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.store import census
from tocsin.store.audit_log import AuditLog
from tocsin.store.census import BedInput
from tocsin.store.charts import load_any_facts, load_merge_groups
from tocsin.store.database import Transaction
from tocsin.store.inputs import load_input_facts
from tocsin.store.work_queue import NewFact, add_facts


def get_bed_results(parsed_input: ParsedInput) -> Results | None:
    """Return the results of `parsed_input` if they still need a patient."""
    fact = parsed_input.facts[0] if parsed_input.facts else None
    return fact if isinstance(fact, Results) and is_bed_only(fact) else None


def _load_adt_facts(transaction: Transaction, patients: Collection[str]) -> list[AnyFact]:
    members = frozenset().union(*load_merge_groups(transaction, patients).values())
    return list(load_any_facts(transaction, members, Visit, PatientMerge)) if members else []


class Census:
    """The ADT facts as they are when first needed. Create it after the transaction's own have been inserted."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._stays: dict[tuple[str, int], list[Stay]] = {}
        self._surviving_ids: dict[str, str] = {}

    def get_surviving_id(self, patient: str) -> str:
        """Valid for the patients of the beds that `find_stay` has been called for."""
        return self._surviving_ids.get(patient, patient)

    def find_stay(self, results: Results) -> Stay:
        """Raises InvalidInputError unless exactly one patient was certainly in the bed of `results`."""
        key = normalize_bed(results.location), census.get_day(get_bed_time(results) + HANDOVER_MARGIN_S)
        if key not in self._stays:
            facts = _load_adt_facts(self._transaction, census.load_bed_patients(self._transaction, *key))
            self._surviving_ids |= compute_surviving_ids(fact for fact in facts if isinstance(fact, PatientMerge))
            self._stays[key] = build_stays(facts)
        return find_stay(self._stays[key], results)

    def resolve_input(self, parsed_input: ParsedInput) -> ParsedInput:
        """Return a copy of a bed-only input that has its patient or is quarantined. Others are returned unchanged."""
        if not (results := get_bed_results(parsed_input)):
            return parsed_input
        try:
            assigned = assign_results(results, self.find_stay(results))
        except InvalidInputError as error:
            return parsed_input.to_quarantined(str(error))
        earlier = [item for item in results.observations if item not in assigned.observations]
        notices = [Notice("patient_from_bed"), *(Notice("before_bed_stay", item.name) for item in earlier)]
        return replace_fields(parsed_input, facts=[assigned], notices=[*parsed_input.notices, *notices])


def record_assignments(transaction: Transaction, assignments: Iterable[tuple[int, ParsedInput, ParsedInput]]) -> None:
    """`assignments` has the id of each bed-only input, with the input as it was parsed and as it was stored."""
    rows = []
    for input_id, parsed, stored in assignments:
        if stored.outcome == "used" and (results := get_bed_results(parsed)):
            bed, is_named = normalize_bed(results.location), bool(results.person.name or results.person.born)
            rows.append(BedInput(input_id, bed, get_bed_time(results), stored.facts[0].patient, is_named))
    census.insert_bed_inputs(transaction, rows)


def _build_withdrawals(stored_facts: Sequence[StoredFact], patient: str) -> Iterator[Results]:
    for results in (stored.fact for stored in stored_facts):
        if isinstance(results, Results) and results.patient == patient:
            values = (item for item in results.observations if item.value is not None)
            if versions := tuple(replace(item, value=None, status=Status.WITHDRAWN) for item in values):
                yield replace(results, observations=versions, comments=(), location=None)


def _find_assignable_stay(bed_census: Census, row: BedInput) -> Stay | None:
    authority = row.patient.partition("/")[0]
    try:
        stay = bed_census.find_stay(Results((), location=row.bed, patient=f"{authority}/", sent=row.time))
    except InvalidInputError:
        return None
    return None if row.is_named and stay.patient != bed_census.get_surviving_id(row.patient) else stay


def _build_corrections(row: BedInput, stay: Stay | None, stored_facts: Sequence[StoredFact]) -> list[Results]:
    """Return the facts that move the values of `row` to `stay`, or only withdraw them if it is None."""
    facts = [] if row.is_withdrawn else list(_build_withdrawals(stored_facts, row.patient))
    if stay and isinstance(original := stored_facts[0].fact, Results):
        # A withdrawn result cannot be restored, so each assignment has its own sub-ids.
        suffix = f"#bed{len(stored_facts)}"
        versions = tuple(replace(item, sub_id=item.sub_id + suffix) for item in original.observations)
        facts.append(assign_results(replace(original, observations=versions), stay))
    return facts


def _find_affected_inputs(transaction: Transaction, visits: Sequence[Visit]) -> list[BedInput]:
    """Return the inputs from the beds that the patient of each visit has had, from the time that it takes effect."""
    rows: dict[int, BedInput] = {}
    for patient in dict.fromkeys(visit.patient for visit in visits):
        history = order_visits(fact for fact in _load_adt_facts(transaction, [patient]) if isinstance(fact, Visit))
        sent_times = {visit.sent for visit in visits if visit.patient == patient}
        start_time = min(visit.time for visit in history if visit.sent in sent_times) - HANDOVER_MARGIN_S
        beds = {normalize_bed(visit.location) for visit in history}
        rows |= {row.input_id: row for row in census.load_bed_inputs(transaction, beds, start_time)}
    return [rows[input_id] for input_id in sorted(rows)]


def apply_visits(transaction: Transaction, audit_log: AuditLog, new_facts: Sequence[NewFact]) -> None:
    """Index the visits among `new_facts`, which are inserted already, and correct the assignments that they affect."""
    visits = [item.fact for item in new_facts if isinstance(item.fact, Visit)]
    census.index_visits(transaction, visits)
    if not visits or not census.has_bed_inputs(transaction):
        return
    bed_census, changes = Census(transaction), []
    for row in _find_affected_inputs(transaction, visits):
        stay = _find_assignable_stay(bed_census, row)
        if (stay.patient if stay else None) != (None if row.is_withdrawn else bed_census.get_surviving_id(row.patient)):
            changes.append((row, stay))
    facts_by_input = load_input_facts(transaction, [row.input_id for row, _ in changes]) if changes else {}
    received_at = max(item.received for item in new_facts)
    corrections, entries = [], []
    for row, stay in changes:
        if not (stored_facts := facts_by_input[row.input_id]):
            continue
        patient = stay.patient if stay else row.patient
        census.update_bed_input(transaction, row._replace(patient=patient, is_withdrawn=stay is None))
        for index, fact in enumerate(_build_corrections(row, stay, stored_facts), len(stored_facts)):
            corrections.append(
                NewFact(row.input_id, f"{stored_facts[0].key}-reprocessed-bed{index}", received_at, fact)
            )
            entries.append(AuditEntry("action", row.input_id, fact.patient, {"verb": "reassign", "by": "the census"}))
    if corrections:
        add_facts(transaction, corrections)
        audit_log.append(transaction, entries)
