"""A note that a summary cites, with the citation's position in the note's current text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tocsin.common.clock import to_datetime
from tocsin.domain.patients.documents import get_effective_documents
from tocsin.domain.patients.facts import Document
from tocsin.pipeline.digests.patient_record import format_document_name, get_modification_time, join_document_text
from tocsin.store import charts
from tocsin.store.database import Database
from tocsin.web.response_models.digests import NoteView
from tocsin.web.views.common import NotFoundError, build_identity, load_chart_and_member_ids
from tocsin_models.summary.citations import compute_text_version, relocate_citation


class CitedSpan(NamedTuple):
    start: int
    end: int
    version: str | None
    """None for the current text."""


def _find_current_parts(versions: Sequence[Document], note_name: str) -> list[Document]:
    """Return the note named `note_name`, or else the note that replaced it or that it amends. Raises NotFoundError."""
    documents = {format_document_name(parts): parts for parts in get_effective_documents(versions)}
    successors = {
        f"note {version.heading.replaces}": format_document_name([version])
        for version in versions
        if version.heading.replaces
    }
    successors |= {
        format_document_name([version]): f"note {version.heading.amends}"
        for version in versions
        if version.heading.amends
    }
    while note_name not in documents and note_name in successors:
        note_name = successors.pop(note_name)
    if note_name not in documents:
        raise NotFoundError("This patient has no note with that name. It may have been withdrawn.")
    return documents[note_name]


def _iterate_past_texts(versions: Sequence[Document], note_name: str) -> Iterator[str]:
    """Yield the note's text after each of its versions, in order of arrival and in order of issue."""
    history = [
        version for version in versions if format_document_name([version]) == note_name or version.heading.amends
    ]
    for ordered in (history, sorted(history, key=lambda version: (version.heading.issued, version.sent))):
        for count in range(len(ordered), 0, -1):
            documents = get_effective_documents(ordered[:count])
            yield from (join_document_text(parts) for parts in documents if format_document_name(parts) == note_name)


def load_note_view(database: Database, now: float, patient: str, note_name: str, cited: CitedSpan) -> NoteView:
    with database.read() as transaction:
        chart, member_ids = load_chart_and_member_ids(transaction, patient)
        versions = charts.load_facts(transaction, member_ids, Document)
    parts = _find_current_parts(versions, note_name)
    text = join_document_text(parts)
    version, current_name = compute_text_version(text), format_document_name(parts)
    is_edited = cited.version not in (None, version) or current_name != note_name
    cited_text, span = text, (cited.start, cited.end) if cited.start < cited.end <= len(text) else None
    if is_edited:
        past_texts = _iterate_past_texts(versions, note_name)
        cited_text = next((past for past in past_texts if cited.version in (None, compute_text_version(past))), "")
        span = relocate_citation(cited_text, cited.start, cited.end, text)
    return {
        **build_identity(chart, now),
        "note": current_name,
        "time": to_datetime(max(map(get_modification_time, parts))),
        "text": text,
        "version": version,
        "is_edited": is_edited,
        "start": span[0] if span else None,
        "end": span[1] if span else None,
        "quote": cited_text[cited.start : cited.end] or None,
    }
