"""Sorts one patient's OBX and NTE segments into results, reports and notes."""

from tocsin.adapters.hl7 import visits
from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.documents import DocumentBody, read_note_header, read_report_header
from tocsin.adapters.hl7.identity import PatientGroup
from tocsin.adapters.hl7.narrative import TEXT_TYPES, NarrativeClassifier
from tocsin.adapters.hl7.observations import ObservationRequest, build_observations, is_numeric, parse_obx_segments
from tocsin.adapters.hl7.orders import group_by_order, read_order_number
from tocsin.adapters.hl7.pumps import is_pump_report, read_pump_report
from tocsin.adapters.hl7.specimens import group_specimen_segments, read_specimen
from tocsin.adapters.hl7.tokenizer import Segment
from tocsin.adapters.results.selection import select_observations
from tocsin.adapters.results.types import ParsedResult
from tocsin.domain.patients.facts import AnyFact, Medication, Medications, Observation, Results, Status

RESULT_TYPES = ("ORU", "OUL")


class _PatientResultsReader:
    def __init__(self, context: ParseContext, message_type: str, patient_group: PatientGroup) -> None:
        self._context, self._message_type, self._patient_group = context, message_type, patient_group
        self._spms_by_obr: dict[int, list[Segment]] | None = None
        self.observations: list[Observation] = []
        self.medications: list[Medication] = []
        self.comments: list[str] = []
        self.documents: list[AnyFact] = []
        self.note_body = DocumentBody(context) if message_type == "MDM" else None

    def _parse_results(self, obr: Segment, segments: list[Segment], order_status: Status | None) -> list[ParsedResult]:
        """The specimen is read only if a result depends on it, which keeps it off the path of vital signs."""
        context = self._context
        results = parse_obx_segments(context, segments, order_status)
        if not [parsed for parsed in results if parsed.depends_on_specimen]:
            return results
        if self._spms_by_obr is None:
            self._spms_by_obr = group_specimen_segments(self._patient_group.segments)
        specimen = read_specimen(context.message, obr, self._spms_by_obr.get(id(obr), []), segments)
        return parse_obx_segments(context, segments, order_status, specimen) if specimen else results

    def _is_document_text(self, obx: Segment, parsed: ParsedResult, classifier: NarrativeClassifier) -> bool:
        if is_numeric(obx) and not parsed.is_report_text:
            return False
        if self._message_type == "MDM" or parsed.is_report_text:
            is_text = self._context.message.get_value(obx, 2).upper() in (*TEXT_TYPES, "ED")
            return is_text and self._message_type != "ADT"
        return self._message_type in RESULT_TYPES and classifier.is_narrative(obx)

    def add_order(self, order_segments: dict[str, Segment], content: list[Segment]) -> None:
        context, message, obr = self._context, self._context.message, order_segments.get("OBR", [])
        request = ObservationRequest(
            read_order_number(message, order_segments),
            context.read_timestamp(obr, 7),
            context.read_past_time((obr, 22)) or context.sent_at,
            context.read_order_status(obr),
        )
        obx_segments = [segment for segment in content if segment[0] == "OBX"]
        parsed_results = self._parse_results(obr, obx_segments, request.status)
        results = list(zip(obx_segments, parsed_results, strict=True))
        if content and len([parsed for parsed in parsed_results if parsed.is_mapped]) == len(content):
            self.observations += build_observations(context, results, request)
        elif is_pump_report(message, obx_segments):
            self.observations += build_observations(context, [item for item in results if item[1].is_mapped], request)
            for item in read_pump_report(context, obr, obx_segments, request):
                if isinstance(item, Medication):
                    self.medications.append(item)
                else:
                    self.observations.append(item)
        else:
            self._add_mixed_order(order_segments, content, results, request)

    def _add_mixed_order(
        self,
        order_segments: dict[str, Segment],
        content: list[Segment],
        results: list[tuple[Segment, ParsedResult]],
        request: ObservationRequest,
    ) -> None:
        """Add an order that has text, comments or unmapped codes, or no content at all."""
        context, message = self._context, self._context.message
        body = self.note_body or DocumentBody(context)
        classifier, other_results = NarrativeClassifier(message, order_segments, content), []
        for obx, parsed in results:
            if not parsed.is_mapped and self._is_document_text(obx, parsed, classifier):
                body.add_obx(obx)
            else:
                other_results.append((obx, parsed))
        self.observations += build_observations(context, other_results, request)
        body.comments += [message.get_text(nte, 3) for nte in content if nte[0] == "NTE"]
        if self._message_type not in RESULT_TYPES:
            return
        is_cancellation = not content and request.status in (Status.WITHDRAWN, Status.NOT_OBTAINED)
        has_values = classifier.is_flowsheet_order or any(
            parsed.is_mapped or is_numeric(obx) or (parsed.unread and message.get_value(obx, 2) in TEXT_TYPES)
            for obx, parsed in other_results
        )
        is_comment_report = body.comments and "OBR" in order_segments and not has_values
        if body.statuses or is_cancellation or is_comment_report:
            header = read_report_header(context, order_segments, request, body)
            self.documents.append(body.build_document(*self._patient_group[:2], header))
        else:
            self.comments += body.comments


def _read_cached_location(context: ParseContext, pv1: Segment) -> str | None:
    key = ("PV1", *pv1[3:4])
    return context.cache.get(key) or context.cache_value(key, visits.read_location(context.message, pv1))


def read_results_and_documents(
    context: ParseContext, message_type: str, trigger: str, patient_group: PatientGroup
) -> list[AnyFact]:
    message, (patient, person, segments) = context.message, patient_group
    reader = _PatientResultsReader(context, message_type, patient_group)
    for order_segments, content in group_by_order(segments):
        reader.add_order(order_segments, content)
    documents = reader.documents
    if reader.note_body:
        header = read_note_header(context, trigger, message.find_segment("TXA"), reader.note_body)
        documents.append(reader.note_body.build_document(patient, person, header))
    if reader.medications:
        documents.append(Medications(tuple(reader.medications), patient=patient, sent=context.sent_at, person=person))
    if not reader.observations and (documents or message_type not in RESULT_TYPES):
        return documents
    results = Results(
        select_observations(reader.observations, context.notices),
        tuple(reader.comments),
        _read_cached_location(context, visits.find_pv1(segments)),
        patient=patient,
        sent=context.sent_at,
        person=person,
    )
    return [results, *documents]
