"""The worklist stage's reads and updates of the studies table."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, or_, select, update

from tocsin.store.array_parameters import build_in_clause
from tocsin.store.database import Transaction
from tocsin.store.studies import WorklistRow
from tocsin.store.tables import studies

_RANKING_COLUMNS = [name for name in WorklistRow._fields if name != "study_uid"]
_UPDATE_RANKING = (
    update(studies)
    .where(studies.c.study_uid == bindparam("uid"))
    .values({name: bindparam(f"new_{name}") for name in _RANKING_COLUMNS})
)


def load_affected_studies(
    transaction: Transaction, references: Collection[str], patients: Collection[str]
) -> list[WorklistRow]:
    """Return the studies whose UID or accession number is in `references`, and the unread studies of `patients`."""
    is_affected = or_(
        build_in_clause(studies.c.study_uid, references),
        build_in_clause(studies.c.accession, references),
        build_in_clause(studies.c.patient, patients) & studies.c.is_unread,
    )
    query = select(studies).where(is_affected).order_by(studies.c.arrived, studies.c.study_uid)
    return [WorklistRow(*row) for row in transaction.fetch_rows(query)]


def save_rankings(transaction: Transaction, rows: Sequence[WorklistRow]) -> None:
    parameters = [
        {"uid": row.study_uid, **{f"new_{name}": getattr(row, name) for name in _RANKING_COLUMNS}} for row in rows
    ]
    transaction.execute_many(_UPDATE_RANKING, parameters)
