"""Keeps the discrepancy list current with each study's scores and reports, and records the radiologist's review."""

from collections.abc import Mapping, Sequence

from tocsin.domain.alerts.report_comparison import compare_with_reports, is_discrepancy
from tocsin.domain.patients.facts import AnyFact
from tocsin.domain.policy.model import Policy
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import CommandContext
from tocsin.store import discrepancies
from tocsin.store.database import Transaction
from tocsin.store.discrepancies import DiscrepancyRow, ReviewOutcome
from tocsin.store.image_registry import acquire_imaging_lock


def _find_discrepancies(study_uid: str, facts: Sequence[AnyFact], policy: Policy, now: float) -> list[DiscrepancyRow]:
    """Return one row for each finding, from the image with its highest score."""
    rows = [
        DiscrepancyRow(
            study_uid, finding.name, finding.image.patient, finding.verdict, finding.score, finding.report_id, now
        )
        for finding in compare_with_reports(facts, policy, study_uid)
        if finding.verdict != "mentioned" and is_discrepancy(finding, policy)
    ]
    return list({row.finding: row for row in sorted(rows, key=lambda row: row.score)}.values())


def _build_audit_entry(row: DiscrepancyRow, state: str) -> AuditEntry:
    detail = {"finding": row.finding, "discrepancy": row.kind, "score": row.score, "state": state}
    return AuditEntry("discrepancy", None, row.patient, detail)


def update_discrepancies(
    transaction: Transaction, facts_by_study: Mapping[str, Sequence[AnyFact]], policy: Policy, now: float
) -> list[AuditEntry]:
    """Add, update and remove the entries of these studies. A review stands unless the image changes its patient."""
    current_rows = {
        (row.study_uid, row.finding): row
        for study_uid, facts in facts_by_study.items()
        for row in _find_discrepancies(study_uid, facts, policy, now)
    }
    deleted_rows, inserted_rows, audit_entries = [], [], []
    for stored in discrepancies.load_study_discrepancies(transaction, facts_by_study):
        key = stored.study_uid, stored.finding
        if key in current_rows and current_rows[key].patient == stored.patient:
            row = current_rows.pop(key)._replace(listed_at=stored.listed_at)
            if stored.reviewed_at is None and row != stored:
                deleted_rows.append(stored)
                inserted_rows.append(row)
        elif stored.reviewed_at is None or key in current_rows:
            deleted_rows.append(stored)
            audit_entries.append(_build_audit_entry(stored, "cleared"))
    discrepancies.replace_discrepancies(transaction, deleted_rows, [*inserted_rows, *current_rows.values()])
    return [*audit_entries, *(_build_audit_entry(row, "listed") for row in current_rows.values())]


def review_discrepancy(
    context: CommandContext, study_uid: str, finding: str, outcome: ReviewOutcome, username: str
) -> bool:
    """Return False if there is no such entry. A second review replaces the first, and both are audited."""
    with context.database.write() as transaction:
        acquire_imaging_lock(transaction)
        rows = discrepancies.load_study_discrepancies(transaction, [study_uid])
        if (row := next((row for row in rows if row.finding == finding), None)) is None:
            return False
        review = row._replace(reviewed_at=context.clock.now(), reviewed_by=username, outcome=outcome)
        discrepancies.save_review(transaction, review)
        detail = {"verb": "reviewed_discrepancy", "by": username, "finding": finding, "outcome": outcome}
        context.audit_log.append(transaction, [AuditEntry("action", None, row.patient, detail)])
    return True
