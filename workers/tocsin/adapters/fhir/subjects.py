"""Resolves a reference to a patient key."""

from collections.abc import Hashable
from typing import NamedTuple

from tocsin.adapters.fhir.datatypes import Reference
from tocsin.adapters.fhir.entries import Entry, parse_resource_url
from tocsin.adapters.fhir.identity import build_checked_key, rank_identifiers, read_person
from tocsin.adapters.fhir.index import Name, Record
from tocsin.adapters.fhir.parts import ResourceIgnoredError
from tocsin.adapters.fhir.references import Resolver, read_identifier, read_target_type
from tocsin.adapters.fhir.resources import Patient
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import is_placeholder
from tocsin.domain.patients.facts import Person
from tocsin.store.fhir_resources import ResourceRow

_UUID_PREFIX = "urn:uuid:"
_AMBIGUOUS_REASON = (
    "the patient is ambiguous: different Patients have used the id or identifier in the reference; "
    "give each FHIR server its own entry in topics.fhir, or send Bundles with fullUrl"
)


class Subject(NamedTuple):
    key: str
    person: Person = Person()
    keys: tuple[str, ...] = ()
    """The keys of all of the Patient's identifiers."""
    is_provisional: bool = False
    """Whether `key` was made from a resource id. It becomes an alias when the Patient arrives."""


def build_identifier_name(key: str) -> Name:
    return "", "Patient", key


def build_marker_name(name: Name) -> Name:
    """The name of the record which says that facts were stored under the provisional key of `name`."""
    return (*name, "unresolved")


def read_patient_id(reference: Reference) -> tuple[str, str]:
    """Return the base URL and the resource id that `reference` states. Either may be empty."""
    if reference.reference.startswith(_UUID_PREFIX):
        return "", reference.reference.removeprefix(_UUID_PREFIX)
    url = parse_resource_url(reference.reference)
    return (url.base, url.id) if url and url.type == "Patient" else ("", "")


class SubjectResolver:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._index = resolver, resolver.index
        self._local_subjects: dict[tuple[Entry, ...], tuple[Subject | None, Entry]] = {}
        self._resolutions: dict[Hashable, tuple[Subject, list[ResourceRow], dict[Entry, None]]] = {}
        self._indexed_subjects: dict[Name, tuple[Record, Subject]] = {}

    def list_id_names(self, entry: Entry, base: str, patient_id: str) -> list[Name]:
        """Return the names of a Patient id: on the server at `base` if that is known, then within `entry`'s source."""
        namespaces = (self._resolver.get_namespace(entry, base), self._resolver.get_namespace(entry))
        return [(namespace, "Patient", patient_id) for namespace in dict.fromkeys(namespaces)]

    def read_subject(self, entry: Entry, patient: Patient) -> Subject | None:
        """Return None if `patient` has no usable identifier."""
        keys = tuple(item.key for item in rank_identifiers(patient.identifier, entry, self._resolver.registry))
        return Subject(keys[0], read_person(patient), keys) if keys else None

    def resolve_subject(self, entry: Entry, reference: Reference | None, rows: list[ResourceRow]) -> Subject:
        """Appends any index change to `rows`. Raises InvalidInputError if the patient is unidentified or ambiguous."""
        if reference is None:
            raise InvalidInputError(f"the patient is unidentified: the {entry.resource_type} has no subject")
        # Patients are linked first, so the answer cannot change between one result and the next.
        if entry.resource_type == "Patient" or entry.owner or entry.contained:
            return self._resolve_reference(entry, reference, rows, entry.targets)
        if (cache_key := (entry.container, entry.base, reference)) not in self._resolutions:
            new_rows, targets = list[ResourceRow](), dict[Entry, None]()
            self._resolutions[cache_key] = (
                self._resolve_reference(entry, reference, new_rows, targets),
                new_rows,
                targets,
            )
        subject, new_rows, targets = self._resolutions[cache_key]
        rows += new_rows
        entry.targets |= targets
        return subject

    def _resolve_reference(
        self, entry: Entry, reference: Reference, rows: list[ResourceRow], targets: dict[Entry, None]
    ) -> Subject:
        if read_target_type(reference) in ("Group", "Device", "Location", "Practitioner"):
            raise ResourceIgnoredError("the subject is not a patient")
        identifier, (base, patient_id) = read_identifier(reference), read_patient_id(reference)
        ranked_keys = rank_identifiers((identifier,), entry, self._resolver.registry) if identifier else []
        identifier_key = ranked_keys[0].key if ranked_keys else None
        subject, person = None, Person()
        if matches := self._resolver.find_local(entry, reference, "Patient"):
            subject, target = self._read_local_subject(matches)
            assert isinstance(target.resource, Patient)
            targets[target] = None
            if subject is None:
                person = read_person(target.resource)
                base, patient_id = target.base, target.server_id or read_patient_id(Reference(target.full_url))[1]
        id_names = [] if is_placeholder(patient_id) else self.list_id_names(entry, base or entry.base, patient_id)
        subject = subject or self._find_by_id(entry, id_names, base or entry.base)
        if subject and identifier_key:
            _check_agreement(subject, identifier_key)
        if identifier_key and (subject is None or not subject.keys):
            subject = self._find_by_identifier(entry, identifier_key, rows)
        if subject is None and id_names:
            subject = Subject(build_checked_key(id_names[0][0], patient_id), is_provisional=True)
            self._mark_unresolved(id_names[0], subject.key, rows)
        if subject is None:
            raise InvalidInputError("the patient is unidentified: the reference has no usable id or identifier")
        return subject if person == Person() else subject._replace(person=person)

    def _read_local_subject(self, matches: list[Entry]) -> tuple[Subject | None, Entry]:
        """The subject is None if the Patient has no usable identifier, or if `matches` disagree on its key."""
        cache_key = tuple(matches)
        if cache_key not in self._local_subjects:
            subjects = [
                self.read_subject(item, item.resource) for item in matches if isinstance(item.resource, Patient)
            ]
            is_consistent = len({subject and subject.key for subject in subjects}) == 1
            if not is_consistent and not all(item.server_id == matches[0].server_id != "" for item in matches):
                raise InvalidInputError("the patient is ambiguous: the reference matches different Patients")
            self._local_subjects[cache_key] = subjects[-1] if is_consistent else None, matches[-1]
        return self._local_subjects[cache_key]

    def _read_indexed_subject(self, entry: Entry, name: Name, record: Record) -> Subject:
        """Has no `person`: the Patient's own fact set that, and HL7 v2 may have updated it since."""
        cached = self._indexed_subjects.get(name)
        if cached is None or cached[0] is not record:
            assert isinstance(record.resource, Patient)
            subject = self.read_subject(entry, record.resource)
            # An identifier without a system took its authority from the Patient's sender, which may not be `entry`'s.
            has_systems = all(identifier.system for identifier in record.resource.identifier)
            key = subject.key if subject and has_systems else record.patient
            cached = self._indexed_subjects[name] = record, Subject(key, keys=subject.keys if subject else ())
        return cached[1]

    def _find_by_id(self, entry: Entry, names: list[Name], base: str) -> Subject | None:
        for name in names:
            if (record := self._index.get(name)) and self._resolver.is_same_server(base, record.base):
                if record.conflicts:
                    raise InvalidInputError(_AMBIGUOUS_REASON)
                return self._read_indexed_subject(entry, name, record)
        return None

    def _find_by_identifier(self, entry: Entry, key: str, rows: list[ResourceRow]) -> Subject:
        name = build_identifier_name(key)
        record = self._index.get(name)
        if record is None:
            self._mark_unresolved(name, key, rows)
        if record is None or key in (record.patient, *record.conflicts):
            return Subject(key)
        if record.conflicts:
            raise InvalidInputError(_AMBIGUOUS_REASON)
        return self._read_indexed_subject(entry, name, record)

    def _mark_unresolved(self, name: Name, key: str, rows: list[ResourceRow]) -> None:
        """Every input writes the marker, because the first may end in quarantine and store nothing."""
        rows.append(self._index.put(build_marker_name(name), Record(patient=key)))


def get_authority(key: str) -> str:
    return key.partition("/")[0]


def _check_agreement(subject: Subject, identifier_key: str) -> None:
    keys = [key for key in subject.keys if get_authority(key) == get_authority(identifier_key)]
    if keys and identifier_key not in keys:
        raise InvalidInputError("the patient is ambiguous: the subject's reference and identifier disagree")
