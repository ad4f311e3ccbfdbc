"""A patient's stored notes, laboratory results and alerts, as input for the diagnosis and summary models."""

from bisect import bisect
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from tocsin.common.clock import to_datetime
from tocsin.config.summary import SummarySettings
from tocsin.domain.patients.abnormal_labs import build_abnormal_lab_notes
from tocsin.domain.patients.chart import Chart, compute_age_years
from tocsin.domain.patients.documents import get_effective_documents
from tocsin.domain.patients.facts import Document
from tocsin.store import charts
from tocsin.store.database import Transaction
from tocsin_schemas.records import MAX_RECORD_CHARACTERS, Addendum, DiagnosisRequest, Note, SummaryRequest

_TimedNotes = list[tuple[float, Note]]


def format_document_name(parts: list[Document]) -> str:
    return f"{'report' if parts[0].heading.is_report else 'note'} {parts[0].heading.id}"


def join_document_text(parts: list[Document]) -> str:
    return "\n\n".join(part.full_text for part in parts).strip()


def get_modification_time(part: Document) -> float:
    return max(part.heading.time, part.heading.issued)


def _build_timed_note(parts: list[Document]) -> tuple[float, Note]:
    modified_at = max(map(get_modification_time, parts))
    written_at = to_datetime(parts[0].heading.time)
    text = join_document_text(parts)
    addenda = [
        Addendum(start=len(join_document_text(parts[:index])), written=to_datetime(get_modification_time(part)))
        for index, part in enumerate(parts)
        if index
    ]
    return modified_at, Note(name=format_document_name(parts), text=text, written=written_at, addenda=addenda)


class PatientRecord(NamedTuple):
    notes: _TimedNotes
    """Each note with its last modification time, oldest first."""
    labs: _TimedNotes
    alerts: list[str]
    age_years: float | None
    alerts_raised: datetime | None = None

    @classmethod
    def load(cls, transaction: Transaction, chart: Chart, members: Collection[str], now: float) -> "PatientRecord":
        documents = get_effective_documents(charts.load_facts(transaction, members, Document))
        notes = sorted(map(_build_timed_note, documents), key=itemgetter(0))
        # Keep the newest notes whose total length is within MAX_RECORD_CHARACTERS.
        retained_count = bisect(list(accumulate(len(note.text) for _, note in notes[::-1])), MAX_RECORD_CHARACTERS)
        alerts = sorted(charts.load_open_alerts(transaction, [chart.patient]), key=lambda alert: -alert.priority.level)
        alert_labels = [
            f"{alert.condition.replace('_', ' ')} ({alert.priority})" for alert in alerts if alert.is_published
        ]
        age_years = compute_age_years(chart.person.born, now)
        return cls(
            notes[len(notes) - retained_count :],
            build_abnormal_lab_notes(charts.load_labs(transaction, members), age_years),
            [f"Open alerts: {', '.join(alert_labels)}."] if alert_labels else [],
            age_years,
            max((to_datetime(alert.raised) for alert in alerts if alert.is_published), default=None),
        )

    def build_diagnosis_request(self, top: int = 10) -> DiagnosisRequest:
        notes = [note for _, note in sorted(self.notes + self.labs, key=itemgetter(0))]
        return DiagnosisRequest(notes=notes, age_years=self.age_years, top=top)

    def build_summary_request(
        self,
        summary_settings: SummarySettings,
        weights: Mapping[str, float],
        word_limit: int | None,
        since: float | None,
    ) -> SummaryRequest:
        return SummaryRequest(
            notes=[note for _, note in self.notes],
            known=0 if since is None else sum(modified_at <= since for modified_at, _ in self.notes),
            words=word_limit or summary_settings.words,
            topics=summary_settings.topics,
            weights=dict(weights),
            alerts=self.alerts,
            alerts_raised=self.alerts_raised,
        )
