"""Determines which patient was in a bed at a given time, from ADT movements. Any doubt gives no patient."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.common.clock import MAX_TIMESTAMP
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.encounter import Encounter, apply_visit
from tocsin.domain.patients.facts import AnyFact, Movement, PatientMerge, Person, Results, Visit
from tocsin.domain.patients.merges import compute_surviving_ids

HANDOVER_MARGIN_S = 60
"""A value this close to another patient's stay in the bed is not assigned, since ADT times have minute precision."""
_PLACING_MOVEMENTS = (Movement.ADMIT, Movement.REGISTER, Movement.TRANSFER)
_CANCELLED_MOVEMENTS = {
    Movement.CANCEL_ADMIT: (Movement.ADMIT, Movement.REGISTER),
    Movement.CANCEL_TRANSFER: (Movement.TRANSFER,),
    Movement.CANCEL_DISCHARGE: (Movement.DISCHARGE,),
}


class Stay(NamedTuple):
    """One patient's uninterrupted time in one bed."""

    patient: str
    person: Person
    bed: str
    start: float
    confirmations: list[float]
    """The times of the movements and updates that state this bed."""
    end: float = MAX_TIMESTAMP


def normalize_bed(location: str | None) -> str:
    """Return the comparable form of `location`, or an empty string if it has no room or bed."""
    return location.casefold() if location and location.partition("^")[2].strip("^") else ""


def is_bed_only(fact: AnyFact) -> bool:
    """Whether `fact` still needs a patient. Its key is then `AUTHORITY/`, or `/` if any authority will do."""
    return fact.patient.endswith("/") and fact.patient.count("/") == 1


def get_bed_time(results: Results) -> float:
    """The time, on Tocsin's clock, at which `results` show who was in the bed."""
    return max((item.time for item in results.observations), default=results.sent) - results.clock_offset_s


def order_visits(visits: Iterable[Visit]) -> list[Visit]:
    """Sort by event time. A cancellation takes effect at the time of the movement that it cancels."""
    ordered: list[Visit] = []
    uncancelled: list[Visit] = []
    for visit in sorted(visits, key=lambda visit: visit.sent):
        movements = _CANCELLED_MOVEMENTS.get(visit.movement, ())
        candidates = (item for item in reversed(uncancelled) if item.movement in movements) if movements else ()
        target = next((item for item in candidates if visit.number in (None, item.number)), None)
        if target:
            uncancelled.remove(target)
        else:
            uncancelled.append(visit)
        ordered.append(replace(visit, time=target.time) if target else visit)
    return sorted(ordered, key=lambda visit: visit.time)


def _build_patient_stays(patient: str, visits: Iterable[Visit]) -> list[Stay]:
    stays: list[Stay] = []
    encounter, person, is_placed, current_bed = Encounter(), Person(), False, ""
    for visit in order_visits(visits):
        encounter = apply_visit(encounter, visit)
        person = Person(visit.person.name or person.name, visit.person.born or person.born)
        # An update may repeat the last bed of a stay that ended before Tocsin was installed.
        is_placed = is_placed or visit.movement in _PLACING_MOVEMENTS
        bed = normalize_bed(encounter.location) if is_placed and encounter.ended is None else ""
        if bed != current_bed:
            if current_bed:
                stays[-1] = stays[-1]._replace(end=visit.time)
            # A movement that was cancelled leaves an empty stay, and does not interrupt the one before it.
            if stays and stays[-1].start == stays[-1].end:
                stays.pop()
            if stays and (stays[-1].bed, stays[-1].end) == (bed, visit.time):
                stays[-1] = stays[-1]._replace(end=MAX_TIMESTAMP)
            elif bed:
                stays.append(Stay(patient, person, bed, visit.time, [visit.time]))
            current_bed = bed
        elif bed and bed == normalize_bed(visit.location):
            stays[-1].confirmations.append(visit.time)
    return [stay._replace(person=person) for stay in stays]


def build_stays(facts: Sequence[AnyFact]) -> list[Stay]:
    """Return the stays that the visits in `facts` give, under the identifiers that survive its merges."""
    surviving_ids = compute_surviving_ids(fact for fact in facts if isinstance(fact, PatientMerge))
    visits_by_patient: dict[str, list[Visit]] = {}
    for fact in facts:
        if isinstance(fact, Visit):
            visits_by_patient.setdefault(surviving_ids.get(fact.patient, fact.patient), []).append(fact)
    return [stay for patient, visits in visits_by_patient.items() for stay in _build_patient_stays(patient, visits)]


def _is_contradicted(stated: Person, admitted: Person) -> bool:
    stated_name, admitted_name = ((person.name or "").partition(",")[0].casefold() for person in (stated, admitted))
    precision = min(len(stated.born or ""), len(admitted.born or ""))
    has_other_birth_date = (stated.born or "")[:precision] != (admitted.born or "")[:precision]
    return has_other_birth_date or bool(stated_name and admitted_name and stated_name != admitted_name)


def find_stay(stays: Iterable[Stay], results: Results) -> Stay:
    """Return the stay that the bed-only `results` belong to. Raises InvalidInputError unless it is certain."""
    bed, time = normalize_bed(results.location), get_bed_time(results)
    authority = results.patient.lstrip("/")
    bed_stays = [stay for stay in stays if stay.bed == bed and stay.patient.startswith(authority)]
    current = [stay for stay in bed_stays if stay.start <= time < stay.end]
    if len(current) != 1:
        raise _build_error("several patients in the bed" if current else "no patient in the bed")
    stay = current[0]
    others = [other for other in bed_stays if other.patient != stay.patient]
    if any(other.start - HANDOVER_MARGIN_S <= time < other.end + HANDOVER_MARGIN_S for other in others):
        raise _build_error(f"a change of patient in the bed within {HANDOVER_MARGIN_S} s")
    confirmed_at = max(confirmation for confirmation in stay.confirmations if confirmation <= time)
    if any(confirmed_at < other.start <= time for other in others):
        raise _build_error("a patient in the bed who was neither moved nor confirmed when another came")
    if _is_contradicted(results.person, stay.person):
        raise _build_error("a patient in the bed whose name or birth date differs from the PID segment's")
    return stay


def _build_error(finding: str) -> InvalidInputError:
    return InvalidInputError(f"the patient is unidentified: at the time of the values, ADT has {finding}")


def assign_results(results: Results, stay: Stay) -> Results:
    """Monitors repeat an old cuff pressure or weight, so the values from before `stay` are left out."""
    start_time = stay.start + results.clock_offset_s
    observations = tuple(item for item in results.observations if item.time >= start_time)
    return replace(results, observations=observations, patient=stay.patient, person=Person())
