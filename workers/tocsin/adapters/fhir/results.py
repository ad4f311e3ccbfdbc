"""Resolves the references and the earlier versions of an Observation, a DiagnosticReport or a DocumentReference."""

from msgspec.structs import replace

from tocsin.adapters.fhir.attachments import get_size, may_have_text
from tocsin.adapters.fhir.datatypes import Attachment, Identifier, Reference, find_identifier
from tocsin.adapters.fhir.documents import AnyDocument, list_attachments, list_time_texts, read_document_status
from tocsin.adapters.fhir.entries import Entry, parse_resource_url
from tocsin.adapters.fhir.envelope import Context, Retraction
from tocsin.adapters.fhir.index import Name, Record, append_digest
from tocsin.adapters.fhir.observations import STATUSES
from tocsin.adapters.fhir.parts import SUPERSEDED_REASON, Part, ResourceIgnoredError, compute_digest
from tocsin.adapters.fhir.references import Resolver, read_identifier, read_target_type
from tocsin.adapters.fhir.resources import (
    OWN_CODE_SYSTEM,
    Binary,
    DiagnosticReport,
    DocumentReference,
    Observation,
    Specimen,
)
from tocsin.adapters.fhir.subjects import SubjectResolver
from tocsin.adapters.fhir.times import EPSILON_S, TimeReader
from tocsin.adapters.text.sections import find_section_heading
from tocsin.common.clock import DAY_S
from tocsin.domain.measurements import specimens
from tocsin.domain.patients.facts import Status

AnyResult = Observation | AnyDocument
_REVISION_STATUSES = (Status.CORRECTED, Status.WITHDRAWN, Status.NOT_OBTAINED)
_MAX_EARLY_ISSUE_S = 7 * DAY_S
_DICOM_UID_SYSTEM = "urn:dicom:uid"


def _read_status(resource: AnyResult) -> Status:
    if isinstance(resource, Observation):
        return STATUSES.get(resource.status, Status.FINAL)
    return read_document_status(resource)


def _list_time_texts(resource: AnyResult, default_effective: str) -> tuple[list[str], str]:
    if isinstance(resource, Observation):
        return [resource.effective or default_effective], resource.issued
    return list_time_texts(resource)


def _is_other_subject(focus: Reference, observation: Observation) -> bool:
    """Whether `focus` may be another person, such as a fetus. A device or a note as focus is still the patient's."""
    is_subject = observation.subject is not None and focus.reference == observation.subject.reference != ""
    return not is_subject and read_target_type(focus) in ("", "Patient", "RelatedPerson", "Group", "BodyStructure")


def _find_accession(identifiers: list[Identifier]) -> str:
    matches = (
        item.value
        for item in identifiers
        if "ACSN" in item.type.codes or item.system.lower().endswith(("/acsn", "accession", "accession-number"))
    )
    return next(matches, "")


def _strip_text(resource: AnyResult) -> AnyResult:
    """Return what a later version or a reference needs of `resource`."""
    if isinstance(resource, Observation):
        return replace(resource, note=()) if resource.note else resource
    if isinstance(resource, DocumentReference):
        return replace(resource, content=())
    return DiagnosticReport(resource.id, resource.meta, status=resource.status, issued=resource.issued)


class ResultLinker:
    def __init__(self, resolver: Resolver, subjects: SubjectResolver, times: TimeReader) -> None:
        self._resolver, self._index, self._subjects, self._times = resolver, resolver.index, subjects, times
        self._reports: dict[Entry, tuple[Entry, DiagnosticReport]] = {}

    def register_report(self, entry: Entry, report: DiagnosticReport) -> None:
        """Call it before the report's results are linked, which may inherit its time and specimen."""
        for reference in report.result:
            for target in self._resolver.find_local(entry, reference, "Observation")[-1:]:
                self._reports[target] = entry, report

    def _resolve_observation(self, entry: Entry, observation: Observation, context: Context) -> None:
        if any(coding.system == OWN_CODE_SYSTEM for coding in observation.code.coding):
            raise ResourceIgnoredError("the resource is Tocsin's own output")
        if any(_is_other_subject(focus, observation) for focus in observation.focus):
            raise ResourceIgnoredError("the Observation has a focus other than its subject")
        referrer, reference, times = entry, observation.specimen, []
        if entry in self._reports:
            report_entry, report = self._reports[entry]
            times.append(report.effective)
            if reference is None and len(report.specimen) == 1:
                referrer, reference = report_entry, report.specimen[0]
            if referrer is report_entry or not (observation.effective and observation.subject):
                entry.targets[report_entry] = None
        texts = [reference.display] if reference else []
        if (target := self._resolver.find(referrer, reference, "Specimen")) and isinstance(target.resource, Specimen):
            collection = target.resource.collection
            concepts = (target.resource.type, collection.body_site, collection.method)
            texts = [text for concept in concepts for text in (*concept.codes, *concept.texts)] or texts
            times.insert(0, collection.collected_date_time or collection.collected_period.end)
        elif reference and not reference.display:
            context.notices += ("specimen_not_resolved",)
        is_laboratory = any("laboratory" in concept.codes for concept in observation.category)
        context.specimen = specimens.classify_specimen(*texts) or (specimens.Specimen.BLOOD if is_laboratory else None)
        context.default_effective = "" if observation.effective else next(filter(None, times), "")
        owner_id = f"{entry.owner.resource.id}#" if entry.owner and entry.owner.resource else ""
        context.order = owner_id + (observation.id or find_identifier(observation.identifier))

    def _resolve_binaries(self, entry: Entry, document: AnyDocument, context: Context) -> None:
        for attachment in list_attachments(document):
            target = None if attachment.data else self._resolver.find(entry, Reference(attachment.url), "Binary")
            if target and isinstance(binary := target.resource, Binary):
                resolved = Attachment(binary.content_type or attachment.content_type, binary.data)
                if not may_have_text(resolved):
                    resolved = Attachment(resolved.content_type, size=get_size(resolved))
                context.binaries[attachment.url] = resolved

    def _resolve_report(self, entry: Entry, report: DiagnosticReport, context: Context) -> None:
        identifiers = list(report.identifier)
        for references, resource_type in ((report.based_on, "ServiceRequest"), (report.imaging_study, "ImagingStudy")):
            for reference in references:
                target = self._resolver.find(entry, reference, resource_type)
                identifiers += filter(None, [read_identifier(reference)])
                identifiers += target.resource.identifier if target and target.resource else ()
        context.accession = _find_accession(identifiers)
        study_uids = (item.value.removeprefix("urn:oid:") for item in identifiers if item.system == _DICOM_UID_SYSTEM)
        context.study_uid = next(study_uids, "")
        targets = (self._resolver.find(entry, reference, "Observation") for reference in report.result)
        results = [item.resource for item in dict.fromkeys(targets) if item and isinstance(item.resource, Observation)]
        # In a laboratory panel, a string is one analyte's answer. Elsewhere it is a section of the report.
        if not any(result.value_quantity for result in results):
            sections = [
                result
                for result in results
                if result.value_string and _read_status(result) not in (Status.WITHDRAWN, Status.NOT_OBTAINED)
            ]
            context.result_texts = tuple(result.value_string for result in sections)
            context.result_headings = tuple(find_section_heading(*item.code.codes, item.code.text) for item in sections)
        # The same form as for HL7 v2, so that a report which arrives in both formats is one document.
        number = find_identifier(report.identifier, "FILL") or report.id or find_identifier(report.identifier)
        qualifier = context.accession or int(self._times.read_time(entry, report.effective) or 0)
        service = next(iter(report.code.codes), "")
        context.order = f"{number} {service} {qualifier}".strip() if number or context.accession else ""

    def _resolve_note(self, entry: Entry, note: DocumentReference, context: Context) -> None:
        context.order = _get_note_id(note)
        for relation in (relation for relation in note.relates_to if relation.code in ("replaces", "appends")):
            target = self._resolver.find(entry, relation.target, "DocumentReference")
            identifier, url = read_identifier(relation.target), parse_resource_url(relation.target.reference)
            if target and isinstance(target.resource, DocumentReference):
                target_id = _get_note_id(target.resource)
            else:
                target_id = identifier.value if identifier else url.id if url else ""
            if relation.code == "appends":
                context.amends = target_id
            elif target_id != context.order:
                context.replaces = target_id

    def _list_names(self, entry: Entry, resource: AnyResult, context: Context) -> list[Name]:
        names = [self._resolver.build_name(entry, entry.resource_type, entry.server_id)] if entry.server_id else []
        # A converter from HL7 v2 gives each version a new id, or none.
        if isinstance(resource, Observation) and (not names or entry.full_url.startswith("urn:")):
            qualifier = find_identifier(resource.identifier) or resource.effective or context.default_effective
            names.append(("", "Observation", context.patient, qualifier, *resource.code.codes[:1], resource.code.text))
        return names

    def _find_previous(self, entry: Entry, resource: AnyResult, part: Part, names: list[Name]) -> Record | None:
        """Senders reuse ids such as `bp`, so a record matches only with the same patient or the same time."""
        for name in names:
            record = self._index.get(name)
            if record is None or not self._resolver.is_same_server(entry.base, record.base):
                continue
            is_same_patient = part.context.patient in ("", record.patient)
            is_same_time = part.observed is not None and part.observed == record.observed
            is_revision = entry.is_deletion or _read_status(resource) in _REVISION_STATUSES
            if part.digest in record.digests:
                return record
            if not name[0]:
                was_preliminary = (
                    record.resource is not None and STATUSES.get(record.resource.status) is not Status.FINAL
                )
                is_match = is_revision or (is_same_time and (was_preliminary or bool(resource.identifier)))
            elif is_same_patient:
                is_match = is_same_time or is_revision or part.observed is None or record.is_revision
            else:
                is_newer = self._times.compare_versions(entry, record) > 0 and bool(resource.meta.version_id)
                is_match = is_same_time and (is_revision or is_newer)
            if is_match:
                return record
        return None

    def _resolve_references(self, entry: Entry, resource: AnyResult, part: Part) -> None:
        context, owner = part.context, entry.owner.resource if entry.owner else None
        if isinstance(resource, Observation):
            self._resolve_observation(entry, resource, context)
        else:
            self._resolve_binaries(entry, resource, context)
            if isinstance(resource, DiagnosticReport):
                self._resolve_report(entry, resource, context)
            else:
                self._resolve_note(entry, resource, context)
        # A contained resource does not exist apart from its container.
        if owner and owner.status == "entered-in-error":
            context.status = owner.status
        referrer, parent = self._reports.get(entry, (entry, owner))
        reference = resource.subject or (parent.subject if parent else None)
        if reference or not (entry.is_deletion or _read_status(resource) in (Status.WITHDRAWN, Status.NOT_OBTAINED)):
            subject = self._subjects.resolve_subject(entry if resource.subject else referrer, reference, part.rows)
            context.patient, context.person = subject.key, subject.person
            context.notices += ("patient_not_resolved",) if subject.is_provisional else ()

    def link_result(self, entry: Entry, resource: AnyResult) -> Part:
        context = Context(is_deletion=entry.is_deletion)
        part, times = Part(entry, context=context), self._times
        self._resolve_references(entry, resource, part)
        is_revision = entry.is_deletion or bool(context.status) or _read_status(resource) in _REVISION_STATUSES
        time_texts, issued_text = _list_time_texts(resource, context.default_effective)
        part.observed, issued = times.read_time(entry, *time_texts), times.read_time(entry, issued_text)
        # A value may be charted ahead of its time.
        is_issued_early = issued is not None and 0 < (part.observed or issued) - issued < _MAX_EARLY_ISSUE_S
        own_time = part.observed if issued is None or is_issued_early else issued
        context.sent = part.time = times.compute_sending_time(entry, own_time, is_revision)
        clock_time = times.read_clock_time(entry)
        context.clock_time = clock_time if clock_time == context.sent else None
        part.digest = compute_digest(
            resource, context.patient, context.is_deletion, context.status, context.default_effective
        )
        names = self._list_names(entry, resource, context)
        previous = self._find_previous(entry, resource, part, names)
        if previous and part.digest in previous.digests:
            part.outcome = "duplicate"
            return part
        issued = issued or context.sent or times.arrival.bus_time
        if previous:
            part.has_earlier_version = True
            issued = self._apply_previous(part, previous, issued, is_revision)
        elif not context.patient:
            raise ResourceIgnoredError("it withdraws a resource that Tocsin has not stored")
        record = Record(
            _strip_text(resource),
            entry.base,
            context.patient,
            append_digest(previous, part.digest),
            clock_time,
            issued,
            context.order,
            part.observed or (previous.observed if previous else issued),
            context.specimen,
            is_revision,
        )
        received = times.arrival.bus_time or context.sent or times.get_current_time()
        part.rows += [self._index.put(name, record, received) for name in names]
        return part

    def _apply_previous(self, part: Part, previous: Record, issued: float | None, is_revision: bool) -> float | None:
        """Make `part` follow `previous`, whatever their times say. Return its time of issue."""
        context, version_order = part.context, self._times.compare_versions(part.entry, previous)
        is_same_time = part.observed in (None, previous.observed)
        if version_order < 0 or (version_order == 0 and previous.is_revision and not is_revision and is_same_time):
            raise ResourceIgnoredError(SUPERSEDED_REASON)
        assert previous.resource is not None
        context.patient = context.patient or previous.patient
        if isinstance(previous.resource, Observation) or not context.order or context.is_deletion:
            context.order = previous.order
        if is_revision or (version_order > 0 and is_same_time):
            context.retraction = Retraction(
                previous.resource, previous.patient, previous.order, previous.observed, previous.specimen
            )
        if previous.sent is not None and (issued is None or issued <= previous.sent + EPSILON_S):
            # The retraction is issued between the two versions.
            issued = context.min_issued = previous.sent + 2 * EPSILON_S
            part.time = context.clock_time
        return issued


def _get_note_id(note: DocumentReference) -> str:
    return note.master_identifier.value or note.id or find_identifier(note.identifier)
