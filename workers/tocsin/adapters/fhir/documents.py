"""Reads a DocumentReference as a note, and a DiagnosticReport as a report."""

from itertools import groupby
from typing import NamedTuple

from tocsin.adapters.fhir.attachments import get_format, get_size, read_text
from tocsin.adapters.fhir.datatypes import Attachment
from tocsin.adapters.fhir.envelope import Context
from tocsin.adapters.fhir.observations import STATUSES
from tocsin.adapters.fhir.resources import DiagnosticReport, DocumentReference
from tocsin.adapters.hl7.tokenizer import replace_unstorable
from tocsin.adapters.results.types import Notice
from tocsin.adapters.text.conversion import DocumentConverter, convert_markup
from tocsin.adapters.text.sections import join_sections
from tocsin.domain.patients.facts import Status, UnreadReason

AnyDocument = DiagnosticReport | DocumentReference


class DocumentBody(NamedTuple):
    text: str
    attachment_sizes: tuple[int, ...] = ()
    unread_reasons: tuple[UnreadReason, ...] = ()


def list_attachments(document: AnyDocument) -> list[Attachment]:
    if isinstance(document, DiagnosticReport):
        return list(document.presented_form)
    return [content.attachment for content in document.content]


def list_time_texts(document: AnyDocument) -> tuple[list[str], str]:
    """Return the candidates for the time of the document's subject matter, best first, and its time of issue."""
    if isinstance(document, DiagnosticReport):
        return [document.effective], document.issued
    creation_times = [attachment.creation for attachment in list_attachments(document)]
    # `context.period` may be that of the whole stay, which would make a new note look old.
    return [*creation_times, document.date, document.context.period.end, document.context.period.start], document.date


def read_document_status(document: AnyDocument) -> Status:
    if isinstance(document, DocumentReference):
        is_withdrawn = document.status in ("entered-in-error", "superseded")
        return Status.WITHDRAWN if is_withdrawn else STATUSES.get(document.doc_status, Status.FINAL)
    status = STATUSES.get(document.status, Status.FINAL)
    return Status.WITHDRAWN if status is Status.NOT_OBTAINED else status


def _read_attachments(document: AnyDocument, context: Context, max_characters: int) -> DocumentBody:
    """Attachments in different formats are copies of one text. Those in the same format are its sections."""
    attachments = [item if item.data else context.binaries.get(item.url, item) for item in list_attachments(document)]
    converter = DocumentConverter(max_characters)
    sizes: list[int] = []
    reasons: list[UnreadReason] = []
    for _, group in groupby(sorted(attachments, key=get_format), get_format):
        sections = [(get_size(attachment), *read_text(attachment, converter)) for attachment in group]
        unread_sections = [(size, reason) for size, _, reason in sections if reason]
        if text := "\n".join(dict.fromkeys(text for _, text, _ in sections)).strip():
            sizes, reasons = [], []
        sizes += [size for size, _ in unread_sections]
        reasons += [reason for _, reason in unread_sections]
        if text:
            return DocumentBody(text, tuple(sizes), tuple(reasons))
    return DocumentBody("", tuple(sizes), tuple(reasons))


def _complete_report(report: DiagnosticReport, context: Context, body: DocumentBody) -> DocumentBody:
    headings = context.result_headings or [""] * len(context.result_texts)
    sources = [] if body.text else list(zip(headings, context.result_texts, strict=True))
    # A generated narrative only repeats the coded elements.
    if not body.text and not sources and report.text.status == "additional" and not report.result:
        sources = [("", report.text.div)]
    sections = [(heading, convert_markup(source)) for heading, source in sources]
    text = body.text or join_sections([(heading, section.text) for heading, section in sections])
    conclusion = convert_markup(report.conclusion.strip())
    if " ".join(conclusion.text.split()) not in " ".join(text.split()):
        text = join_sections([("", text), ("Conclusion" if text else "", conclusion.text)])
    reasons = filter(None, (conclusion.unread_reason, *(section.unread_reason for _, section in sections)))
    text = replace_unstorable("\n".join(text.strip().splitlines()))
    return DocumentBody(text, body.attachment_sizes, (*body.unread_reasons, *reasons))


def read_body(document: AnyDocument, context: Context, max_characters: int, notices: list[Notice]) -> DocumentBody:
    body = _read_attachments(document, context, max_characters)
    if isinstance(document, DiagnosticReport):
        body = _complete_report(document, context, body)
    notices += map(Notice, body.unread_reasons)
    return body._replace(unread_reasons=tuple(dict.fromkeys(body.unread_reasons)))
