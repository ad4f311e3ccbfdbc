"""Resolves conflicts between the name, birth date, sex and phone number of different facts."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.facts import AnyFact, ImageScores, Person

_EMPTY_PERSON = Person()
Demographics = tuple[Person, float]
"""The values of `Chart.person` and `Chart.person_sent`."""


class DemographicsRecord(NamedTuple):
    """One fact's demographics."""

    patient: str
    person: Person
    sent: float
    is_from_image: bool = False


def _merge_persons(existing: Person, incoming: Person, is_newer: bool) -> Person:
    if incoming.born and existing.born and existing.born.startswith(incoming.born):
        incoming = replace(incoming, born=existing.born)
    preferred, fallback = (incoming, existing) if is_newer else (existing, incoming)
    pairs = zip(astuple(preferred), astuple(fallback), strict=True)
    return Person(*(fallback_value if value is None else value for value, fallback_value in pairs))


def update_demographics(chart: Chart, fact: AnyFact) -> Demographics:
    # An image header is typed at the modality, so it only fills in fields that no HL7 message has set.
    is_newer = fact.sent >= chart.person_sent and not isinstance(fact, ImageScores)
    person = chart.person if fact.person == chart.person else _merge_persons(chart.person, fact.person, is_newer)
    return person, fact.sent if is_newer and fact.person != _EMPTY_PERSON else chart.person_sent


def merge_demographics(surviving: Chart, retired: Chart) -> Demographics:
    """HL7 messages under the surviving identifier take precedence over those under the retired one."""
    person = _merge_persons(retired.person, surviving.person, is_newer=surviving.person_sent > MIN_TIMESTAMP)
    return person, max(surviving.person_sent, retired.person_sent)


def fold_demographics(patient: str, records: Iterable[DemographicsRecord]) -> Demographics:
    """HL7 messages take precedence over images, then those under `patient`, then later ones."""
    person, person_sent = _EMPTY_PERSON, MIN_TIMESTAMP
    for record in sorted(
        records, key=lambda record: (not record.is_from_image, record.patient == patient, record.sent)
    ):
        person = _merge_persons(person, record.person, is_newer=True)
        if not record.is_from_image:
            person_sent = max(person_sent, record.sent)
    return person, person_sent
