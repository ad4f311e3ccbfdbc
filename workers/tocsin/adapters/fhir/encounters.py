"""Derives ADT events from an Encounter: those in its history that no earlier version has reported."""

import re
from functools import partial

from msgspec.structs import replace

from tocsin.adapters.fhir.datatypes import MAX_VALUE_LENGTH, Period, find_identifier
from tocsin.adapters.fhir.entries import Entry
from tocsin.adapters.fhir.envelope import Context
from tocsin.adapters.fhir.index import Name, Record, VisitState, append_digest
from tocsin.adapters.fhir.locations import LocationHistory, read_locations
from tocsin.adapters.fhir.parts import (
    EARLIER_VERSION_TAG,
    SUPERSEDED_REASON,
    Part,
    Phase,
    ResourceIgnoredError,
    compute_digest,
    tag_resource,
)
from tocsin.adapters.fhir.references import Resolver
from tocsin.adapters.fhir.resources import Encounter, Hospitalization
from tocsin.adapters.fhir.subjects import Subject, SubjectResolver
from tocsin.adapters.fhir.times import EPSILON_S, TimeReader
from tocsin.common.clock import MAX_TIMESTAMP, MIN_TIMESTAMP
from tocsin.domain.patients.facts import Movement, Visit
from tocsin.store.fhir_resources import ResourceRow

# Codes of v3 ActEncounterCode, and of HL7 table 0004.
_INPATIENT_CLASSES = ("IMP", "ACUTE", "NONAC", "OBSENC", "SS", "I")
_OUTPATIENT_CLASSES = ("AMB", "EMER", "O", "E")
_REMOTE_CLASSES = ("VR", "HH", "FLD", "PRENC", "P")
_CLASS_WORDS = {
    "IMP": re.compile(r"inpatient|(?<!pre)(?<!pre-)admission", re.I),
    "EMER": re.compile(r"emergency", re.I),
    "OBSENC": re.compile(r"observation", re.I),
}
_EXPIRED_DISPOSITIONS = ("20", "40", "41", "42", "EXP", "EXPIRED", "DIED", "DECEASED")
_ENDED_STATUSES = ("finished", "completed", "discharged")
_CANCELLED_STATUSES = ("cancelled", "entered-in-error")
_DATE_LENGTH = len("YYYY-MM-DD")


def _read_class(encounter: Encounter) -> str:
    """Return a standard class code, inferred from the type or the wording if the class is local. Empty if unknown."""
    coding = encounter.encounter_class
    type_codes = (item.code for concept in encounter.type for item in concept.coding if item.system.endswith("0004"))
    for code in (coding.code.upper(), *type_codes):
        if code in (*_INPATIENT_CLASSES, *_OUTPATIENT_CLASSES, *_REMOTE_CLASSES):
            return code
    text = " ".join((coding.code, coding.display, *(text for concept in encounter.type for text in concept.texts)))
    return next((code for code, pattern in _CLASS_WORDS.items() if pattern.search(text)), "" if coding.code else "AMB")


def _is_inpatient(encounter: Encounter) -> bool:
    return _read_class(encounter) in _INPATIENT_CLASSES


def _has_died(encounter: Encounter) -> bool:
    disposition = (encounter.hospitalization or Hospitalization()).discharge_disposition
    return any(text.upper() in _EXPIRED_DISPOSITIONS for text in (*disposition.codes, *disposition.texts))


def _read_attending(encounter: Encounter) -> str | None:
    names = [
        participant.individual.display
        for participant in encounter.participant
        if any("ATND" in concept.codes for concept in participant.type)
        and (not participant.period.end or encounter.status in _ENDED_STATUSES)
    ]
    return next((name[:MAX_VALUE_LENGTH] for name in reversed(names) if name), None)


def _check_is_stay(encounter: Encounter) -> None:
    """The end of a phone call must not discharge a patient whose admission was never seen."""
    code = _read_class(encounter)
    is_contact = code not in ("EMER", "E") and (encounter.part_of or 0 < len(encounter.period.start) <= _DATE_LENGTH)
    if code not in _INPATIENT_CLASSES and (is_contact or code not in _OUTPATIENT_CLASSES):
        raise ResourceIgnoredError("the Encounter is not a stay in the hospital")


class EncounterLinker:
    def __init__(self, resolver: Resolver, subjects: SubjectResolver, times: TimeReader) -> None:
        self._resolver, self._index, self._subjects, self._times = resolver, resolver.index, subjects, times

    def _list_names(self, entry: Entry, subject: Subject | None, number: str) -> list[Name]:
        """A converter from HL7 v2 gives each message a new id, so the visit number is a name too."""
        names = [self._resolver.build_name(entry, "Encounter", entry.server_id)] if entry.server_id else []
        return [*names, ("", "Encounter", subject.key, number)] if subject and number else names

    def _find_previous(
        self, entry: Entry, encounter: Encounter, subject: Subject | None, names: list[Name]
    ) -> Record | None:
        for record in filter(None, map(self._index.get, names)):
            assert record.resource is not None
            is_same_reference = record.is_provisional and record.resource.subject == encounter.subject
            is_same_patient = subject is None or subject.key == record.patient or is_same_reference
            if is_same_patient and self._resolver.is_same_server(entry.base, record.base):
                return record
        return None

    def link_encounter(self, entry: Entry, encounter: Encounter) -> list[Part]:
        rows: list[ResourceRow] = []
        is_cancelled = entry.is_deletion or encounter.status in _CANCELLED_STATUSES
        subject = (
            None
            if is_cancelled and encounter.subject is None
            else self._subjects.resolve_subject(entry, encounter.subject, rows)
        )
        number = find_identifier(encounter.identifier, "VN") or find_identifier(encounter.identifier)
        names = self._list_names(entry, subject, number)
        previous = self._find_previous(entry, encounter, subject, names)
        if subject is None and previous is None:
            raise ResourceIgnoredError("it withdraws a resource that Tocsin has not stored")
        subject = subject or Subject(previous.patient if previous else "")
        clock_time = self._times.read_clock_time(entry)
        digest = compute_digest(encounter, subject.key, is_cancelled, clock_time)
        if previous and digest in previous.digests:
            return [Part(entry, digest, outcome="duplicate")]
        if previous and self._times.compare_versions(entry, previous) < 0:
            raise ResourceIgnoredError(SUPERSEDED_REASON)
        number = (previous and previous.order) or number or encounter.id
        template = Visit(
            Movement.UPDATE,
            MAX_TIMESTAMP,
            # A stay that is part of another has no number of its own, so it only moves the patient.
            None if encounter.part_of else number or None,
            attending=_read_attending(encounter),
            patient=subject.key,
            sent=MAX_TIMESTAMP,
            person=subject.person,
        )
        state = previous.visit if previous else None
        if is_cancelled or encounter.status == "planned":
            # Cancelling a booking must not end the stay that the patient is in.
            has_begun = state is not None and not state.is_cancelled and not encounter.part_of
            visits = [replace(template, movement=Movement.CANCEL_ADMIT)] if has_begun else []
            state = VisitState(is_cancelled=True)
        else:
            _check_is_stay(encounter)
            visits, state = self._derive_visits(entry, encounter, template, state)
        parts = self._build_parts(entry, encounter, visits, digest, previous)
        last_facts = parts[-1].context.facts
        sent = last_facts[0].sent if last_facts else previous.sent if previous else None
        digests = append_digest(previous, digest)
        record = Record(encounter, entry.base, subject.key, digests, clock_time, sent, number)
        record = replace(record, is_provisional=subject.is_provisional, visit=state)
        parts[-1].rows = rows + [self._index.put(name, record) for name in names]
        parts[-1].context.notices = ("patient_not_resolved",) if subject.is_provisional else ()
        return parts

    def _derive_visits(
        self, entry: Entry, encounter: Encounter, template: Visit, state: VisitState | None
    ) -> tuple[list[Visit], VisitState]:
        """An event whose time is not stated has the time MAX_TIMESTAMP."""
        start = self._times.read_past_time(entry, encounter.period.start)
        end = self._times.read_past_time(entry, encounter.period.end, is_end=True)
        has_ended = encounter.status in _ENDED_STATUSES or (encounter.status in ("unknown", "") and end is not None)
        history = read_locations(self._resolver, self._times, entry, encounter)
        is_inpatient, is_new = _is_inpatient(encounter), state is None or state.is_cancelled
        state = VisitState() if state is None or is_new else state
        visits = _list_transfers(template, history, state)
        if encounter.part_of:
            visits = [
                replace(visit, time=min(visit.time, start or visit.time))
                if is_new and visit.time == MAX_TIMESTAMP
                else visit
                for visit in visits
            ]
        elif is_new:
            visits = _prepend_admission(template, visits, is_inpatient, start or (end if has_ended else None))
        elif is_inpatient and not state.is_inpatient:
            first = visits[0] if visits else template
            visits = [replace(first, movement=Movement.ADMIT), *visits[1:]]
        if not encounter.part_of and state.has_ended and not has_ended:
            visits.insert(0, replace(template, movement=Movement.CANCEL_DISCHARGE))
        if not encounter.part_of and has_ended and (not state.has_ended or _has_died(encounter)):
            time, dead = end or MAX_TIMESTAMP, _has_died(encounter) or None
            visits = [replace(visit, time=min(visit.time, time)) for visit in visits]
            visits.append(replace(template, movement=Movement.DISCHARGE, time=time, dead=dead))
        location = next((visit.location for visit in reversed(visits) if visit.location), state.location)
        location_time = history.changes[-1][0] if history.changes else state.location_time
        visits = visits or ([] if encounter.part_of else [template])
        return visits, VisitState(is_inpatient, has_ended, False, location, location_time)

    def _build_parts(
        self, entry: Entry, encounter: Encounter, visits: list[Visit], digest: bytes, previous: Record | None
    ) -> list[Part]:
        """Each event is sent at its own time, so that it sorts among the results, and after the events before it."""
        sending_time = self._times.compute_past_sending_time(entry)
        is_update = bool(previous and previous.resource and EARLIER_VERSION_TAG not in previous.resource.meta.tag)
        min_sent = previous.sent + EPSILON_S if previous and previous.sent is not None else MIN_TIMESTAMP
        parts = []
        for index, visit in enumerate(visits):
            is_last, is_dated = index == len(visits) - 1, visit.time != MAX_TIMESTAMP
            is_reported_now = not is_dated or (is_last and (is_update or entry.container.message is not None))
            known_sent = sending_time if is_reported_now and sending_time else visit.time if is_dated else None
            default_sent = self._times.arrival.bus_time or (min_sent if min_sent > MIN_TIMESTAMP else None)
            min_sent = sent = max(known_sent or default_sent or self._times.get_current_time(), min_sent)
            visit = replace(visit, time=visit.time if is_dated else sent, sent=sent)
            part = Part(entry, digest, Context(patient=visit.patient, sent=known_sent, facts=[visit]))
            part.time = None if known_sent is None else sent
            is_start = visit.movement in (Movement.ADMIT, Movement.REGISTER, Movement.TRANSFER) and is_dated
            part.phase = Phase.ADMISSION if is_start else Phase.DISCHARGE
            if not is_last:
                part.digest, part.event_index = compute_digest(digest, visit.movement, index), index
                part.build_snapshot = partial(self._build_snapshot, entry, encounter, visit.time)
            parts.append(part)
        reason = (
            "the Encounter is part of another, with no new location"
            if encounter.part_of
            else "the Encounter has not begun"
        )
        return parts or [Part(entry, digest, outcome="ignored", reason=reason)]

    def _build_snapshot(self, entry: Entry, encounter: Encounter, time: float) -> Encounter:
        locations = (
            item for item in encounter.location if (self._times.read_time(entry, item.period.start) or time) <= time
        )
        snapshot = replace(
            encounter,
            status="in-progress",
            period=Period(encounter.period.start),
            hospitalization=encounter.hospitalization and Hospitalization(),
            location=tuple(locations),
        )
        return tag_resource(snapshot, EARLIER_VERSION_TAG)


def _list_transfers(template: Visit, history: LocationHistory, state: VisitState) -> list[Visit]:
    """The last location is always reported if it differs, so that a corrected or cancelled transfer takes effect."""
    reported_until = MIN_TIMESTAMP if state.location_time is None else state.location_time
    changes = [change for change in history.changes if change[0] > reported_until]
    current = history.undated or (history.changes[-1][1] if history.changes else None)
    if current and current != (changes[-1][1] if changes else state.location):
        changes.append((MAX_TIMESTAMP, current))
    return [replace(template, movement=Movement.TRANSFER, time=time, location=location) for time, location in changes]


def _prepend_admission(template: Visit, transfers: list[Visit], is_inpatient: bool, start: float | None) -> list[Visit]:
    """The admission has the location at its own time, or else the first one."""
    time = start or (transfers[0].time if transfers else MAX_TIMESTAMP)
    initial_count = max(1, sum(transfer.time <= time for transfer in transfers))
    location = transfers[initial_count - 1].location if transfers else None
    movement = Movement.ADMIT if is_inpatient else Movement.REGISTER
    return [replace(template, movement=movement, time=time, location=location), *transfers[initial_count:]]
