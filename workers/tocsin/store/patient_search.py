"""Finds patients by the terms in `charts.search_text`."""

from collections.abc import Sequence

from sqlalchemy import case, func, select

from tocsin.store.charts import build_on_ward_condition
from tocsin.store.database import Transaction
from tocsin.store.tables import charts

# Bed 4 must not match bed 40, or every id that starts with a 4.
_MIN_PREFIX_DIGITS = 3


def find_patient_ids(transaction: Transaction, terms: Sequence[str], limit: int) -> list[str]:
    """Return the surviving ids of patients who have a term that starts with each of `terms`.

    Those with exactly `terms`, in order, come first. Then come those on a ward.
    """
    search_text = charts.c.search_text
    matches = (
        search_text.contains(f" {term} " if term.isdigit() and len(term) < _MIN_PREFIX_DIGITS else f" {term}")
        for term in terms
    )
    order = (
        case((search_text.contains(f" {' '.join(terms)} "), 0), else_=1),
        case((build_on_ward_condition(transaction), 0), else_=1),
        charts.c.patient,
    )
    query = select(func.coalesce(charts.c.merged_into, charts.c.patient)).where(*matches).order_by(*order).limit(limit)
    return list(transaction.fetch_column(query))
