"""Selects the primary encounter when two patient records are merged."""

from collections.abc import Iterable
from enum import IntEnum, auto

from msgspec.structs import replace

from tocsin.common.clock import DAY_S
from tocsin.domain.patients.encounter import Encounter, apply_visit
from tocsin.domain.patients.facts import PatientMerge, Visit
from tocsin.domain.patients.merges import AliasForest, get_effective_links

_NO_ADT = Encounter()
# An open visit that began this long before the other is assumed to have missed its discharge message.
_STALE_AFTER_S = 90 * DAY_S


class _Precedence(IntEnum):
    """OPEN outranks ENDED, because wrongly selecting an ended visit would suppress an inpatient's alerts."""

    CANCELLED = auto()
    UNKNOWN = auto()
    ENDED = auto()
    OPEN = auto()
    CONFIRMED_END = auto()
    DIED = auto()


def _is_stale(encounter: Encounter, other: Encounter) -> bool:
    return bool(encounter.admitted and other.admitted and other.admitted - encounter.admitted > _STALE_AFTER_S)


def _is_admitted_after(encounter: Encounter, time: float | None) -> bool:
    return encounter.admitted is not None and time is not None and encounter.admitted > time


def _get_precedence(encounter: Encounter, other: Encounter, link: PatientMerge, is_surviving: bool) -> _Precedence:
    if encounter.status == "cancelled":
        return _Precedence.CANCELLED
    if encounter == _NO_ADT:
        is_referenced_by_link = link.number is not None and other.ended is not None and link.number != other.number
        return _Precedence.OPEN if is_referenced_by_link else _Precedence.UNKNOWN
    if encounter.ended is None:
        is_registration = encounter.admitted is not None and not encounter.is_inpatient
        is_expired = other.ended is not None and is_registration and not _is_admitted_after(encounter, other.ended)
        return _Precedence.UNKNOWN if is_expired or _is_stale(encounter, other) else _Precedence.OPEN
    if _is_admitted_after(other, encounter.ended):
        return _Precedence.ENDED
    if encounter.status == "died":
        return _Precedence.DIED
    is_confirmed = is_surviving and link.number is not None and link.number == encounter.number
    return _Precedence.CONFIRMED_END if is_confirmed and other.ended is None else _Precedence.ENDED


def _compute_rank(
    encounter: Encounter, other: Encounter, link: PatientMerge, *, is_surviving: bool
) -> tuple[float, ...]:
    return (
        _get_precedence(encounter, other, link, is_surviving),
        encounter.ended or 0,
        link.number is not None and link.number == encounter.number,
        link.location is not None and link.location == encounter.location,
        encounter.is_inpatient,
        is_surviving,
    )


def merge_encounters(surviving: Encounter, retired: Encounter, link: PatientMerge) -> Encounter:
    is_surviving_primary = _compute_rank(surviving, retired, link, is_surviving=True) > _compute_rank(
        retired, surviving, link, is_surviving=False
    )
    primary, other = (surviving, retired) if is_surviving_primary else (retired, surviving)
    if other != _NO_ADT and other.ended is None and primary.ended is None and not _is_stale(other, primary):
        is_same_visit = primary.number is not None and primary.number == other.number
        primary = replace(
            primary,
            since=primary.since if other.admitted is None else min(primary.since, other.since),
            location=primary.location or other.location,
            procedures=tuple(dict.fromkeys(primary.procedures + other.procedures)),
            duplicate=primary.duplicate if is_same_visit else replace(other, duplicate=None),
            duplicate_patient=link.retired if is_surviving_primary and not is_same_visit else None,
        )
    targets_primary = link.number in (None, primary.number) or (primary.number is None and link.number != other.number)
    if primary.ended is None and targets_primary:
        return replace(primary, number=primary.number or link.number, location=link.location or primary.location)
    return primary


def fold_encounter(facts: Iterable[Visit | PatientMerge], patient: str) -> Encounter:
    """Applies `facts` in order of `sent`, so the result does not depend on their order of arrival."""
    facts = sorted(facts, key=lambda fact: fact.sent)
    effective_links = set(map(id, get_effective_links(fact for fact in facts if isinstance(fact, PatientMerge))))
    forest, encounters = AliasForest(), dict[str, Encounter]()
    for fact in facts:
        survivor = forest.find_survivor(fact.patient)
        if isinstance(fact, Visit):
            encounters[survivor] = apply_visit(encounters.get(survivor, _NO_ADT), fact)
        elif id(fact) in effective_links and (roots := forest.apply_link(fact)):
            retired = encounters.pop(roots[1], _NO_ADT)
            is_reversal = roots[0] != survivor
            encounters[roots[0]] = (
                retired if is_reversal else merge_encounters(encounters.get(survivor, _NO_ADT), retired, fact)
            )
    return encounters.get(forest.find_survivor(patient), _NO_ADT)
