"""The current encounter, as a pure function of a patient's ADT facts."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tocsin.common.clock import HOUR_S, MIN_TIMESTAMP
from tocsin.domain.patients.facts import Movement, Procedure, Visit

# Results from the emergency department belong to the admission that follows them.
_PRE_ADMISSION_LOOKBACK_S = 24 * HOUR_S
# Monitors and charting continue after a discharge. A result after this period implies an admission that was missed.
POST_DISCHARGE_GRACE_S = 6 * HOUR_S
_MIN_ENCOUNTER_GAP_S = HOUR_S


class Encounter(Struct, frozen=True, omit_defaults=True):
    status: Literal["active", "discharged", "died", "cancelled"] = "active"
    since: float = MIN_TIMESTAMP
    """Earlier facts belong to earlier encounters."""
    admitted: float | None = None
    ended: float | None = None
    is_inpatient: bool = False
    number: str | None = None
    location: str | None = None
    previous_location: str | None = None
    attending: str | None = None
    procedures: tuple[Procedure, ...] = ()
    duplicate: "Encounter | None" = None
    """After a merge: the other record's encounter, if that was also open."""
    duplicate_patient: str | None = None
    """The retired identifier of `duplicate`, which identifies that visit in messages without a visit number."""
    service: str | None = None
    service_unit: str = ""
    """The unit that the patient was in when `service` last changed."""


def _begin_encounter(current: Encounter, visit: Visit, is_other_visit: bool) -> Encounter:
    is_inpatient = visit.movement is not Movement.REGISTER
    since = visit.time - _PRE_ADMISSION_LOOKBACK_S
    if current.ended is not None:
        since = max(since, min(current.ended + _MIN_ENCOUNTER_GAP_S, visit.time))
    elif current.admitted is not None and not (is_other_visit and current.is_inpatient):
        return replace(current, is_inpatient=is_inpatient or current.is_inpatient)
    return Encounter(since=max(since, current.since), admitted=visit.time, is_inpatient=is_inpatient)


def _apply_visit_details(current: Encounter, visit: Visit) -> Encounter:
    location = current.location if visit.location is None else visit.location or None
    if visit.movement is Movement.CANCEL_TRANSFER and not visit.location:
        location = current.previous_location
    procedures = {(procedure.code, procedure.started): procedure for procedure in current.procedures + visit.procedures}
    service = current.service if visit.service is None else visit.service or None
    has_same_service = service == current.service and current.service_unit
    return replace(
        current,
        service=service,
        service_unit=current.service_unit if has_same_service else get_unit(location) if service else "",
        number=visit.number or current.number,
        location=location,
        previous_location=current.previous_location if location == current.location else current.location,
        attending=current.attending if visit.attending is None else visit.attending or None,
        procedures=tuple(procedures.values()),
    )


def _apply_movement(current: Encounter, visit: Visit) -> Encounter:
    movement = visit.movement
    is_other_visit = bool(visit.number and current.number and visit.number != current.number)
    has_ended = current.ended is not None
    if movement in (Movement.ADMIT, Movement.REGISTER) or (
        movement is Movement.TRANSFER and has_ended and is_other_visit
    ):
        is_clinic_visit = movement is Movement.REGISTER and current.is_inpatient and not has_ended
        is_resend = (
            current.status != "cancelled"
            and current.ended is not None
            and visit.time < current.ended
            and not is_other_visit
        )
        if is_clinic_visit or is_resend:
            return current
        current = _begin_encounter(current, visit, is_other_visit)
    elif is_other_visit and movement is not Movement.TRANSFER:
        return current  # A message about another visit, such as a clinic discharge, must not change the inpatient stay.
    elif movement is Movement.DISCHARGE and current.status != "died":
        current = replace(current, status="discharged", ended=visit.time)
    elif movement is Movement.CANCEL_ADMIT:
        current = replace(current, status="cancelled", ended=visit.time)
    elif movement is Movement.CANCEL_DISCHARGE:
        current = replace(current, status="active", ended=None)
    return _apply_visit_details(current, visit)


def _apply_with_duplicate(current: Encounter, duplicate: Encounter, visit: Visit) -> Encounter:
    """Ending `duplicate` does not end `current`. Cancelling `current` promotes `duplicate`."""
    is_ending = visit.movement in (Movement.DISCHARGE, Movement.CANCEL_ADMIT)
    if visit.number:
        targets_duplicate = visit.number == duplicate.number
    else:
        targets_duplicate = is_ending and visit.patient == current.duplicate_patient
    without_duplicate = replace(current, duplicate=None, duplicate_patient=None)
    if not targets_duplicate:
        updated = _apply_movement(current, visit)
        return replace(duplicate, since=current.since) if updated.status == "cancelled" else updated
    if visit.movement is Movement.TRANSFER and current.ended is None:
        return _apply_visit_details(replace(without_duplicate, duplicate=without_duplicate), visit)
    return without_duplicate if is_ending else current


def apply_visit(current: Encounter, visit: Visit) -> Encounter:
    current = (
        _apply_with_duplicate(current, current.duplicate, visit)
        if current.duplicate
        else _apply_movement(current, visit)
    )
    if visit.dead and current.status != "died":
        return replace(current, status="died", ended=current.ended or visit.time)
    if visit.dead is False and current.status == "died" and visit.movement is Movement.UPDATE:
        return replace(current, status="active", ended=None)
    return current


def open_implicit_encounter(current: Encounter, time: float) -> Encounter:
    if current.ended is not None and current.status != "died" and time > current.ended + POST_DISCHARGE_GRACE_S:
        return Encounter(since=current.ended + _MIN_ENCOUNTER_GAP_S)
    return current


def get_unit(location: str | None) -> str:
    return (location or "").partition("^")[0]
