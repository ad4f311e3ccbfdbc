"""Turns entries into groups of parts, in order of time. Each group becomes one input."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tocsin.adapters.fhir.documents import list_time_texts
from tocsin.adapters.fhir.encounters import EncounterLinker
from tocsin.adapters.fhir.entries import Entry, parse_resource_url
from tocsin.adapters.fhir.envelope import Context
from tocsin.adapters.fhir.grouping import group_parts
from tocsin.adapters.fhir.index import Name, Record, ResourceIndex
from tocsin.adapters.fhir.parts import SUPERSEDED_REASON, Part, Phase, ResourceIgnoredError, compute_digest
from tocsin.adapters.fhir.patients import PatientLinker, drop_redundant_updates
from tocsin.adapters.fhir.references import Resolver
from tocsin.adapters.fhir.resources import (
    DiagnosticReport,
    DocumentReference,
    Encounter,
    ImagingStudy,
    Location,
    Observation,
    Patient,
    Specimen,
)
from tocsin.adapters.fhir.results import ResultLinker
from tocsin.adapters.fhir.subjects import SubjectResolver, build_marker_name, read_patient_id
from tocsin.adapters.fhir.times import Arrival, TimeReader
from tocsin.common.clock import MIN_TIMESTAMP
from tocsin.common.errors import InvalidInputError, SetupError, UnavailableError
from tocsin.common.logging import format_error
from tocsin.config.senders import SenderRegistry

_CLINICAL_TYPES = ("Observation", "Encounter", "DiagnosticReport", "DocumentReference")
# A resource is linked after those that it may refer to. The clinical types keep their order.
_LINK_ORDER = {"Location": 0, "Specimen": 0, "ImagingStudy": 0, "Patient": 1, "Binary": 3, "ServiceRequest": 3}


class Linker:
    """Links the entries of one bus record, or of one run of files."""

    def __init__(self, index: ResourceIndex, registry: SenderRegistry, arrival: Arrival) -> None:
        self._index, self._registry = index, registry
        self._resolver = resolver = Resolver(index, registry)
        self._times = times = TimeReader(registry, arrival)
        self._subjects = subjects = SubjectResolver(resolver)
        self._patients = PatientLinker(resolver, subjects, times)
        self._encounters = EncounterLinker(resolver, subjects, times)
        self._results = ResultLinker(resolver, subjects, times)
        self._referenced: set[Entry] = set()
        self._start_time: float | None = None

    def list_names(self, entries: Iterable[Entry]) -> Iterator[Name]:
        """Yield the names that linking `entries` is likely to look up, so that one query can load them."""
        for entry in entries:
            resource, names = entry.resource, []
            if isinstance(resource, Patient):
                with suppress(InvalidInputError):
                    names = self._patients.list_names(entry, resource)
                    yield from map(build_marker_name, names)
            elif resource is not None:
                yield self._resolver.build_name(entry, entry.resource_type, entry.server_id)
            if resource is not None and resource.subject:
                base, patient_id = read_patient_id(resource.subject)
                names = self._subjects.list_id_names(entry, base or entry.base, patient_id)
            yield from names
            specimen = resource.specimen if isinstance(resource, Observation) else None
            for reference in resource.result if isinstance(resource, DiagnosticReport) else filter(None, [specimen]):
                if url := parse_resource_url(reference.reference):
                    yield self._resolver.build_name(entry, url.type, url.id)

    def _survey_entries(self, entries: Sequence[Entry]) -> None:
        """Find the Patients that clinical resources refer to, and the earliest time among those resources."""
        has_patients, times = any(entry.resource_type == "Patient" for entry in entries), []
        for container in dict.fromkeys(entry.container for entry in entries):
            for entry in container.entries:
                if isinstance(entry.resource, DiagnosticReport):
                    self._results.register_report(entry, entry.resource)
        for entry in entries:
            resource = entry.resource
            if not has_patients or resource is None or entry.resource_type not in _CLINICAL_TYPES:
                continue
            if resource.subject:
                self._referenced.update(self._resolver.find_local(entry, resource.subject, "Patient")[:1])
            if isinstance(resource, DiagnosticReport | DocumentReference):
                times.append(self._times.read_time(entry, *list_time_texts(resource)[0]))
            elif isinstance(resource, Observation | Encounter):
                text = resource.effective if isinstance(resource, Observation) else resource.period.start
                times.append(self._times.read_time(entry, text))
        self._start_time = min(filter(None, times), default=None)

    def _link_supporting(self, entry: Entry, resource: Location | Specimen | ImagingStudy) -> Part:
        digest = compute_digest(resource, entry.base, entry.container.source)
        part = Part(entry, digest, Context(facts=[]), time=MIN_TIMESTAMP, phase=Phase.ADMISSION)
        if entry.server_id:
            name = self._resolver.build_name(entry, entry.resource_type, entry.server_id)
            previous = self._index.get(name)
            if previous and previous.resource == resource:
                part.outcome = "duplicate"
            elif previous and previous.base == entry.base and self._times.compare_versions(entry, previous) < 0:
                raise ResourceIgnoredError(SUPERSEDED_REASON)
            else:
                record = Record(resource, entry.base, updated=self._times.read_clock_time(entry))
                received = None if isinstance(resource, Location) else self._times.get_current_time()
                part.rows.append(self._index.put(name, record, received))
        return part

    def _link_resource(self, entry: Entry) -> list[Part]:
        resource, max_bytes = entry.resource, self._registry.limits.message_bytes
        if entry.error:
            raise InvalidInputError(entry.error)
        if resource is None or (entry.is_deletion and entry.resource_type not in _CLINICAL_TYPES):
            is_empty = entry.resource_type == "Bundle"
            raise ResourceIgnoredError(
                "the Bundle has no resource" if is_empty else "Tocsin does not read this resource type"
            )
        if len(entry.raw) > max_bytes:
            raise InvalidInputError(f"the resource is over {max_bytes} bytes long (limits.message_bytes)")
        if resource.modifier_extension:
            raise InvalidInputError("the resource has a modifierExtension, which may reverse its meaning")
        if isinstance(resource, Patient):
            return self._patients.link_patient(entry, resource, entry in self._referenced, self._start_time)
        if isinstance(resource, Encounter):
            return self._encounters.link_encounter(entry, resource)
        if isinstance(resource, Observation | DiagnosticReport | DocumentReference):
            return [self._results.link_result(entry, resource)]
        if isinstance(resource, Location | Specimen | ImagingStudy):
            return [self._link_supporting(entry, resource)]
        if entry not in self._referenced:
            raise ResourceIgnoredError(f"a {entry.resource_type} is read only with a document that refers to it")
        return [Part(entry, compute_digest(resource), Context(facts=[]))]

    def _link_entry(self, entry: Entry) -> list[Part]:
        """A bug quarantines the entry too, so that it does not block its partition. An outage propagates."""
        try:
            parts = self._link_resource(entry)
            self._referenced.update(entry.targets)
        except ResourceIgnoredError as reason:
            parts = [Part(entry, compute_digest(entry.raw, entry.base), outcome="ignored", reason=str(reason))]
        except InvalidInputError as error:
            parts = [Part(entry, outcome="quarantined", reason=str(error))]
        except (UnavailableError, SetupError):
            raise
        except Exception as error:
            parts = [
                Part(entry, outcome="quarantined", reason=f"Tocsin failed to read the resource ({format_error(error)})")
            ]
        if parts[0].outcome == "quarantined":
            self._resolver.collect_targets(entry)
        return parts

    def _link_all(self, entries: Sequence[Entry]) -> dict[Entry, list[Part]]:
        self._index.prefetch(self.list_names(entries))
        self._survey_entries(entries)
        ordered_entries = sorted(entries, key=lambda entry: _LINK_ORDER.get(entry.resource_type, 2))
        parts = {entry: self._link_entry(entry) for entry in ordered_entries}
        drop_redundant_updates(parts)
        return parts

    def link_entries(self, entries: Sequence[Entry]) -> list[list[Part]]:
        """Raises UnavailableError if the index cannot be read."""
        is_test_ignored = "T" not in self._registry.accept_processing_ids
        test_entries = dict.fromkeys(entry for entry in entries if is_test_ignored and entry.is_test)
        parts = self._link_all([entry for entry in entries if entry not in test_entries])
        if test_entries:
            # Test data must not change what a real resource's id refers to.
            parts |= Linker(ResourceIndex(), self._registry, self._times.arrival)._link_all(list(test_entries))
            for entry in test_entries:
                parts[entry][-1].rows = []
        return group_parts([part for entry in entries for part in parts[entry]])
