"""The index of patients by bed, and the inputs that were assigned to a patient through it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import func, select, update

from tocsin.common.clock import DAY_S
from tocsin.domain.patients.census import normalize_bed
from tocsin.domain.patients.facts import Visit
from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.tables import bed_inputs, bed_patients

_MAX_PATIENTS_PER_BED = 20


class BedInput(NamedTuple):
    input_id: int
    bed: str
    time: float
    patient: str
    is_named: bool
    """Whether the message has a name or birth date. It matched `patient`, so nobody else can get the values."""
    is_withdrawn: bool = False
    """Whether the values were withdrawn from `patient`, and no other patient has them."""


def get_day(time: float) -> int:
    return int(time // DAY_S)


def index_visits(transaction: Transaction, visits: Iterable[Visit]) -> None:
    keys = {(bed, get_day(visit.time), visit.patient) for visit in visits if (bed := normalize_bed(visit.location))}
    if keys:
        rows = [{"bed": bed, "day": day, "patient": patient} for bed, day, patient in sorted(keys)]
        transaction.execute_many(transaction.upsert(bed_patients).on_conflict_do_nothing(), rows)


def load_bed_patients(transaction: Transaction, bed: str, last_day: int) -> list[str]:
    """Return the patients that ADT most recently named with `bed`, up to `last_day`."""
    query = (
        select(bed_patients.c.patient)
        .where(bed_patients.c.bed == bed, bed_patients.c.day <= last_day)
        .group_by(bed_patients.c.patient)
        .order_by(func.max(bed_patients.c.day).desc(), bed_patients.c.patient)
    )
    return list(transaction.fetch_column(query.limit(_MAX_PATIENTS_PER_BED)))


def insert_bed_inputs(transaction: Transaction, rows: list[BedInput]) -> None:
    transaction.insert(bed_inputs, rows)


def update_bed_input(transaction: Transaction, row: BedInput) -> None:
    statement = update(bed_inputs).where(bed_inputs.c.input_id == row.input_id)
    transaction.execute(statement.values(patient=row.patient, is_withdrawn=row.is_withdrawn))


def has_bed_inputs(transaction: Transaction) -> bool:
    return bool(transaction.fetch_column(select(bed_inputs.c.input_id).limit(1)))


def load_bed_inputs(transaction: Transaction, beds: Collection[str], start_time: float) -> list[BedInput]:
    query = select(bed_inputs).where(build_in_clause(bed_inputs.c.bed, beds), bed_inputs.c.time >= start_time)
    return [BedInput(*row) for row in transaction.fetch_rows(query.order_by(bed_inputs.c.input_id))]
