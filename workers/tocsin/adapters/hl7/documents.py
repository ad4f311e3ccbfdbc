"""Assembles notes (MDM) and reports (ORU) from their OBX segments."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.narrative import read_section_heading
from tocsin.adapters.hl7.observations import ObservationRequest, record_unread
from tocsin.adapters.hl7.obx_text import Attachment, read_contents
from tocsin.adapters.hl7.orders import read_accession, read_imaging_filler_number, read_study_uid
from tocsin.adapters.hl7.tokenizer import Segment, replace_unstorable
from tocsin.adapters.text.conversion import ConvertedText, DocumentConverter, convert_markup
from tocsin.adapters.text.sections import is_addendum, join_sections
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.facts import Document, DocumentHeader, Person, Status, UnreadReason

_ABSENT_STATUSES = (Status.WITHDRAWN, Status.NOT_OBTAINED)


@dataclass
class DocumentBody:
    """Add every OBX before reading `text`."""

    context: ParseContext
    comments: list[str] = field(default_factory=list)
    statuses: list[Status | None] = field(default_factory=list)
    _obx_segments: list[Segment] = field(default_factory=list)
    _attachment_sizes: list[int] = field(default_factory=list)
    _unread_reasons: list[UnreadReason] = field(default_factory=list)

    def add_obx(self, obx: Segment) -> None:
        """Add an OBX whose value is text or encapsulated data."""
        status = self.context.read_status(obx, 11)
        if status is Status.NOT_OBTAINED and not self.context.message.get_value(obx, 5):
            return
        self.statuses.append(status)
        if status is not Status.WITHDRAWN:
            self._obx_segments.append(obx)

    def _convert_attachment(self, attachment: Attachment) -> ConvertedText:
        context = self.context
        try:
            content = attachment.decode(context.message.charset)
        except ValueError:
            return ConvertedText("", UnreadReason.DAMAGED)
        context.converter = context.converter or DocumentConverter(context.registry.limits.note_characters)
        charset = attachment.charset or context.message.charset
        text, reason = context.converter.convert(content, attachment.declared_format, charset)
        self._attachment_sizes += [len(content)] * bool(reason)
        return ConvertedText("\n".join(text.splitlines()), reason)

    @cached_property
    def text(self) -> str:
        message, sections = self.context.message, []
        known_texts = {""}
        for heading, group in groupby(self._obx_segments, lambda obx: read_section_heading(message, obx)):
            obx_segments = list(group)
            for content in read_contents(message, obx_segments):
                is_inline = isinstance(content, str)
                text, reason = (
                    convert_markup(content) if isinstance(content, str) else self._convert_attachment(content)
                )
                if reason:
                    self._unread_reasons.append(reason)
                    record_unread(self.context, obx_segments[0], reason)
                # A report often comes both as text and as an attachment.
                compact_text = " ".join(text.split())
                if is_inline or compact_text not in known_texts:
                    sections.append((heading, replace_unstorable(text)))
                known_texts.add(compact_text)
        return join_sections(sections)

    def build_document(self, patient: str, person: Person, header: DocumentHeader) -> Document:
        max_characters = self.context.registry.limits.note_characters
        if len(self.text) + sum(map(len, self.comments)) > max_characters:
            raise InvalidInputError(f"the text is over {max_characters} characters long (limits.note_characters)")
        return Document(
            header,
            self.text,
            tuple(self.comments),
            tuple(self._attachment_sizes),
            tuple(dict.fromkeys(self._unread_reasons)),
            patient=patient,
            sent=self.context.sent_at,
            person=person,
        )


def _hash_content(body: DocumentBody) -> str:
    return hashlib.sha256(body.text.encode(errors="replace")).hexdigest()[:16]


def read_note_header(context: ParseContext, trigger: str, txa: Segment, body: DocumentBody) -> DocumentHeader:
    message = context.message
    time = context.read_past_time((txa, 4), (txa, 6), (txa, 7)) or context.sent_at
    document_id, parent_id = (message.get_value(txa, field) or message.get_value(txa, field, 3) for field in (12, 13))
    if trigger == "T11" or message.get_value(txa, 19) in ("CA", "OB"):
        status = Status.WITHDRAWN
    else:
        status = Status.FINAL if message.get_value(txa, 17) in ("AU", "LA", "") else Status.PRELIMINARY
    parent_id = "" if parent_id == document_id else parent_id
    is_replacement = trigger in ("T09", "T10")
    has_addendum_trigger = trigger in ("T05", "T06")
    return DocumentHeader(
        id=document_id or _hash_content(body),
        time=time,
        issued=context.read_past_time((txa, 8)) or context.sent_at,
        status=Status.CORRECTED if trigger in ("T07", "T08") and status is not Status.WITHDRAWN else status,
        is_empty=not body.text,
        is_addendum=has_addendum_trigger,
        replaces=parent_id if is_replacement else "",
        amends=parent_id if has_addendum_trigger or (not is_replacement and is_addendum(body.text)) else "",
    )


def _resolve_report_status(order_status: Status | None, line_statuses: list[Status | None]) -> Status:
    effective_statuses = [status for status in line_statuses if status not in _ABSENT_STATUSES]
    is_empty = not effective_statuses and (line_statuses or order_status in _ABSENT_STATUSES)
    if order_status is Status.WITHDRAWN or is_empty:
        return Status.WITHDRAWN
    candidates = (order_status, *effective_statuses)
    if Status.CORRECTED in candidates:
        return Status.CORRECTED
    if order_status is Status.FINAL and set(effective_statuses) == {Status.MADE_FINAL}:
        return Status.MADE_FINAL
    return next((status for status in candidates if status and status not in _ABSENT_STATUSES), Status.FINAL)


def read_report_header(
    context: ParseContext, segments: dict[str, Segment], request: ObservationRequest, body: DocumentBody
) -> DocumentHeader:
    message = context.message
    accession = read_accession(message, segments)
    time = request.time.time if request.time and not context.is_future(request.time.time) else context.sent_at
    # Devices reuse one order number, so a report without an accession number is identified by its time.
    service = message.get_value(segments.get("OBR", []), 4)
    document_id = (
        f"{request.order_number} {service} {accession or int(time)}" if request.order_number or accession else ""
    )
    return DocumentHeader(
        id=document_id.strip() or _hash_content(body),
        time=time,
        issued=request.issued_at,
        status=_resolve_report_status(request.status, body.statuses),
        is_report=True,
        is_empty=not (body.text or body.comments),
        is_addendum=is_addendum(body.text) or "ADDENDUM" in message.get_value(segments.get("OBR", []), 25).upper(),
        accession=accession or read_imaging_filler_number(message, segments),
        study_uid=read_study_uid(message, segments),
    )
