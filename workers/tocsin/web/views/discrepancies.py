"""The discrepancy list, as the board and the API show it."""

from datetime import datetime
from typing import TypedDict

from tocsin.common.clock import to_datetime
from tocsin.store.board_queries import load_studies_by_uid
from tocsin.store.database import Database
from tocsin.store.discrepancies import DiscrepancyKind, ReviewOutcome, count_discrepancies, load_discrepancies
from tocsin.web.response_models.common import PatientIdentity
from tocsin.web.views.common import build_identity, load_surviving_charts, to_optional_datetime

_PAGE_SIZE = 40


class DiscrepancyView(PatientIdentity):
    """`kind` is what the final report did with the finding, and `outcome` is the reviewer's reading of it."""

    study_uid: str
    accession: str | None
    finding: str
    score: float
    kind: DiscrepancyKind
    report_id: str
    listed_at: datetime
    reviewed_at: datetime | None
    reviewed_by: str | None
    outcome: ReviewOutcome | None


class DiscrepanciesView(TypedDict):
    """`total` counts the reviewed entries or the unreviewed ones. `discrepancies` is the page at offset `start`."""

    reviewed: bool
    total: int
    start: int
    discrepancies: list[DiscrepancyView]


def load_discrepancies_view(database: Database, now: float, is_reviewed: bool, offset: int) -> DiscrepanciesView:
    with database.read() as transaction:
        total_count = sum(count_discrepancies(transaction, is_reviewed).values())
        rows = load_discrepancies(transaction, is_reviewed, offset, _PAGE_SIZE)
        studies = load_studies_by_uid(transaction, [row.study_uid for row in rows])
        charts = load_surviving_charts(transaction, {row.patient for row in rows})
    accessions = {study_uid: study.accession for study_uid, study in studies.items()}
    return {
        "reviewed": is_reviewed,
        "total": total_count,
        "start": offset,
        "discrepancies": [
            {
                **build_identity(charts[row.patient], now),
                "study_uid": row.study_uid,
                "accession": accessions.get(row.study_uid) or None,
                "finding": row.finding,
                "score": row.score,
                "kind": row.kind,
                "report_id": row.report_id,
                "listed_at": to_datetime(row.listed_at),
                "reviewed_at": to_optional_datetime(row.reviewed_at),
                "reviewed_by": row.reviewed_by,
                "outcome": row.outcome,
            }
            for row in rows
        ],
    }
