"""Parses one stored FHIR input into facts. The result depends only on the envelope, the settings and the time."""

import hashlib
from dataclasses import dataclass

from msgspec.structs import replace

from tocsin.adapters.fhir.documents import AnyDocument, DocumentBody, list_time_texts, read_body, read_document_status
from tocsin.adapters.fhir.envelope import Context, Header, Retraction, split_body
from tocsin.adapters.fhir.observations import read_results, read_status
from tocsin.adapters.fhir.resources import AnyResource, DiagnosticReport, DocumentReference, Observation, decode_json
from tocsin.adapters.fhir.times import EPSILON_S
from tocsin.adapters.hl7.parser import ParseResult
from tocsin.adapters.hl7.times import Timestamp, parse_timestamp
from tocsin.adapters.results.selection import select_observations
from tocsin.adapters.results.types import Notice
from tocsin.adapters.text.sections import is_addendum
from tocsin.common.clock import ArrivalTime
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients import facts
from tocsin.domain.patients.facts import Document, DocumentHeader, Results, Status


@dataclass(slots=True)
class _Parser:
    registry: SenderRegistry
    sender: str
    result: ParseResult
    sent: float
    max_time: float
    """A later time is in the future."""

    def read_timestamp(self, text: str) -> Timestamp | None:
        timestamp = parse_timestamp(text, self.registry.get_sender(self.sender).timezone) if text else None
        if text and timestamp is None:
            self.result.notices.append(Notice("unreadable_time"))
        return timestamp

    def read_past_time(self, *texts: str) -> float | None:
        timestamps = filter(None, map(self.read_timestamp, texts))
        return next((timestamp.time for timestamp in timestamps if timestamp.time <= self.max_time), None)

    def read_issue_time(self, text: str, context: Context) -> float:
        issued = self.read_past_time(text) or self.sent
        return issued if context.min_issued is None else max(issued, context.min_issued)

    def read_values(self, observation: Observation, context: Context, issued: float) -> list[facts.Observation]:
        status = read_status(context.status or observation.status, observation)
        results = read_results(observation, status, context.specimen, self.sender, self.registry)
        effective = observation.effective or context.default_effective
        timestamp = self.read_timestamp(effective)
        time, flags = (timestamp.time, timestamp.flags) if timestamp else (issued, ("time_assumed",))
        values = []
        for result in results:
            # A time such as `2016` is long past, so the time of issue must not stand in for it.
            if result.values and (time > self.max_time or (effective and timestamp is None)):
                self.result.notices += [Notice("future_time", result.values[0].name)] if timestamp else []
                continue
            self.result.notices += result.notices
            self.result.unmapped += result.unread
            values += result.build_observations(time, issued, context.order, flags)
        return values

    def read_withdrawals(self, retraction: Retraction, issued: float) -> list[facts.Observation]:
        assert isinstance(retraction.resource, Observation)
        results = read_results(retraction.resource, Status.WITHDRAWN, retraction.specimen, self.sender, self.registry)
        time = retraction.observed
        if time is None or time > self.max_time:
            return []
        return [
            value
            for result in results
            for value in result.build_observations(time, issued - EPSILON_S, retraction.order)
        ]

    def add_results(self, items: list[tuple[Context, Observation]]) -> None:
        """Add one fact for all of `items`, which have one patient, so that rules assess their values together."""
        values: list[facts.Observation] = []
        moved_results = []
        for context, observation in items:
            issued, retraction = self.read_issue_time(observation.issued, context), context.retraction
            new_values = self.read_values(observation, context, issued)
            withdrawals = self.read_withdrawals(retraction, issued) if retraction else []
            if retraction and retraction.patient != context.patient:
                # If the two patients are merged, a correction that is issued after the withdrawal keeps the value.
                new_values = [
                    value if value.value is None else replace(value, status=Status.CORRECTED) for value in new_values
                ]
                moved_results.append(Results(tuple(withdrawals), patient=retraction.patient, sent=self.sent))
            elif withdrawals:
                keys = {value.result_key for value in new_values if value.value is not None}
                withdrawals = [value for value in withdrawals if value.result_key not in keys]
                keys = {value.result_key for value in withdrawals}
                new_values = [value for value in new_values if value.result_key not in keys] + withdrawals
            values += new_values
        context = items[0][0]
        results = Results(
            select_observations(values, self.result.notices),
            tuple(note.text for _, observation in items for note in observation.note if note.text),
            patient=context.patient,
            sent=self.sent,
            person=context.person,
        )
        self.result.facts += [results, *moved_results]

    def add_document(self, context: Context, document: AnyDocument) -> None:
        is_report, (time_texts, issued_text) = isinstance(document, DiagnosticReport), list_time_texts(document)
        status = Status.WITHDRAWN if context.is_deletion else read_document_status(document)
        max_characters = self.registry.limits.note_characters
        body = DocumentBody("")
        if status is not Status.WITHDRAWN:
            body = read_body(document, context, max_characters, self.result.notices)
        text, sizes, unread_reasons = body
        if len(text) > max_characters:
            raise InvalidInputError(f"the text is over {max_characters} characters long (limits.note_characters)")
        # A note that appends to itself is a further version of the same resource.
        is_appended = bool(context.amends) and context.amends == context.order and status is not Status.CORRECTED
        header = DocumentHeader(
            id=context.order or hashlib.sha256(text.encode()).hexdigest()[:16],
            time=self.read_past_time(*time_texts) or self.sent,
            issued=self.read_issue_time(issued_text, context),
            status=status,
            is_report=is_report,
            is_empty=not text,
            is_addendum=is_addendum(text) if is_report else is_appended,
            amends=context.amends,
            replaces="" if status is Status.WITHDRAWN else context.replaces,
            accession=context.accession,
            study_uid=context.study_uid,
        )
        # A laboratory report without text only lists results, which are resources of their own.
        if not is_report or text or unread_reasons or status is Status.WITHDRAWN or context.study_uid:
            self.result.facts.append(
                Document(
                    header,
                    text,
                    (),
                    sizes,
                    unread_reasons,
                    patient=context.patient,
                    sent=self.sent,
                    person=context.person,
                )
            )
        retraction = context.retraction
        if retraction and retraction.order and (retraction.patient, retraction.order) != (context.patient, header.id):
            time = retraction.observed or header.time
            withdrawn = DocumentHeader(
                retraction.order, time, header.issued - EPSILON_S, Status.WITHDRAWN, is_report, True
            )
            self.result.facts.append(Document(withdrawn, "", patient=retraction.patient, sent=self.sent))


def parse_envelope(header: Header, body: bytes, registry: SenderRegistry, arrival_time: ArrivalTime) -> ParseResult:
    """Raises InvalidInputError if the content is unusable."""
    contexts = header.contexts
    sent = max((context.sent for context in contexts if context.sent is not None), default=None)
    clock_time = max((context.clock_time for context in contexts if context.clock_time is not None), default=None)
    result = ParseResult(header.digest, arrival_time.get_arrival_time(sent), clock_time)
    result.ignore_reason = header.ignore_reason
    if header.is_test and "T" not in registry.accept_processing_ids:
        result.ignore_reason = "the security label is HTEST, and accept_processing_ids does not list T"
    if result.ignore_reason:
        return result
    max_time = arrival_time.get_reference_time() + registry.limits.clock_skew_s
    if sent is not None and sent > max_time and clock_time is not None:
        result.notices.append(Notice("unusable_message_time"))
    parser = _Parser(
        registry, header.sender, result, result.received_at if sent is None or sent > max_time else sent, max_time
    )
    result.notices += map(Notice, dict.fromkeys(reason for context in contexts for reason in context.notices))
    observations = []
    for context, raw in split_body(header, body):
        if context.facts is not None:
            result.facts += context.facts
            continue
        if context.is_deletion:
            assert context.retraction is not None
            resource = type(context.retraction.resource)()
        else:
            resource = decode_json(raw, AnyResource)  # type: ignore[arg-type]
        if isinstance(resource, Observation):
            observations.append((context, resource))
        elif isinstance(resource, DiagnosticReport | DocumentReference):
            parser.add_document(context, resource)
    if observations:
        parser.add_results(observations)
    return result
