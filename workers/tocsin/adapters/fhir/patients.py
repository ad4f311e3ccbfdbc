"""Reads a Patient: binds its id and identifiers to its key, and derives merges, demographics and death."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tocsin.adapters.fhir.datatypes import Reference
from tocsin.adapters.fhir.entries import DEFAULT_SOURCE, Entry
from tocsin.adapters.fhir.envelope import Context
from tocsin.adapters.fhir.identity import build_checked_key, rank_identifiers, read_person
from tocsin.adapters.fhir.index import Name, Record, append_digest
from tocsin.adapters.fhir.parts import (
    EARLIER_VERSION_TAG,
    SUPERSEDED_REASON,
    Part,
    Phase,
    ResourceIgnoredError,
    compute_digest,
    tag_resource,
)
from tocsin.adapters.fhir.references import Resolver
from tocsin.adapters.fhir.resources import DiagnosticReport, Patient
from tocsin.adapters.fhir.subjects import (
    SubjectResolver,
    build_identifier_name,
    build_marker_name,
    get_authority,
    read_patient_id,
)
from tocsin.adapters.fhir.times import EPSILON_S, TimeReader
from tocsin.common.clock import MAX_TIMESTAMP, MIN_TIMESTAMP
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import is_placeholder
from tocsin.domain.patients.facts import AnyFact, Movement, PatientMerge, Visit
from tocsin.store.fhir_resources import ResourceRow

_MAX_CONFLICTS = 8
_MAX_LINKS = 100


@dataclass(slots=True)
class _Binding:
    """One version of a Patient, and the changes that follow from it."""

    entry: Entry
    patient: Patient
    key: str
    keys: list[str]
    """Of all its identifiers, including retired ones."""
    is_referenced: bool
    merges: dict[tuple[str, str], bool] = field(default_factory=dict)
    """For each surviving and retired key, whether the merge is undone."""
    notices: list[str] = field(default_factory=list)
    rows: list[ResourceRow] = field(default_factory=list)


def _is_deceased(patient: Patient) -> bool:
    return bool(patient.deceased_boolean or patient.deceased_date_time)


def _compare_demographics(first: Patient, second: Patient) -> list[bool]:
    """Return whether the names, and the birth dates, are equal. One that either Patient lacks is omitted."""
    one, other = read_person(first), read_person(second)
    pairs = ((one.name, other.name), (one.born, other.born))
    return [left.casefold() == right.casefold() for left, right in pairs if left and right]


def drop_redundant_updates(parts: Mapping[Entry, list[Part]]) -> None:
    """Drop the demographic update of each Patient whose demographics are on another fact, as a PID's are."""
    carried_entries: set[Entry] = set()
    for entry, (part, *_) in parts.items():
        resource = entry.resource
        is_textless = isinstance(resource, DiagnosticReport) and not (resource.presented_form or resource.conclusion)
        if part.outcome == "used" and part.context.patient and not (isinstance(resource, Patient) or is_textless):
            carried_entries.update(entry.targets)
    for entry in carried_entries & parts.keys():
        context = parts[entry][0].context
        if isinstance(entry.resource, Patient) and context.facts:
            context.facts = [fact for fact in context.facts if not isinstance(fact, Visit) or fact.dead is not None]


class PatientLinker:
    def __init__(self, resolver: Resolver, subjects: SubjectResolver, times: TimeReader) -> None:
        self._resolver, self._index, self._subjects, self._times = resolver, resolver.index, subjects, times

    def _list_keys(self, entry: Entry, patient: Patient) -> list[str]:
        return [item.key for item in rank_identifiers(patient.identifier, entry, self._resolver.registry)]

    def _list_id_names(self, entry: Entry) -> list[Name]:
        patient_id = entry.server_id
        return [] if is_placeholder(patient_id) else self._subjects.list_id_names(entry, entry.base, patient_id)

    def _list_identifier_names(self, entry: Entry, patient: Patient) -> list[Name]:
        """Omits a second number from the authority of the patient's key: it may be a relative's."""
        ranked_keys = rank_identifiers(patient.identifier, entry, self._resolver.registry)
        other_keys = [
            item.key
            for item in ranked_keys[1:]
            if not item.is_retired and get_authority(item.key) != get_authority(ranked_keys[0].key)
        ]
        return list(map(build_identifier_name, dict.fromkeys([item.key for item in ranked_keys[:1]] + other_keys)))

    def list_names(self, entry: Entry, patient: Patient) -> list[Name]:
        return self._list_id_names(entry) + self._list_identifier_names(entry, patient)

    def _is_same_patient(self, entry: Entry, patient: Patient, name: Name, record: Record) -> bool:
        assert isinstance(record.resource, Patient)
        keys, previous_keys = self._list_keys(entry, patient), self._list_keys(entry, record.resource)
        matches = _compare_demographics(patient, record.resource)
        if keys[:1] == [record.patient]:
            return True
        if not name[0]:
            # Relatives may share an identifier, and newborn twins a name and a birth date as well.
            is_listed = record.patient in keys or not set(keys[:1]).isdisjoint(previous_keys)
            return is_listed and (matches == [True, True] or patient.id == record.resource.id != "")
        if not set(keys).isdisjoint(previous_keys):
            return True
        if not self._resolver.is_same_server(entry.base, record.base):
            return False
        if not (keys and previous_keys):
            return matches != [False, False]
        # On one server an id is one patient. Without a server name, only the demographics can show that.
        return name[0] != DEFAULT_SOURCE or matches == [True, True]

    def _find_previous(self, entry: Entry, patient: Patient, names: list[Name]) -> Record | None:
        for name in names:
            record = self._index.get(name)
            if record and self._is_same_patient(entry, patient, name, record):
                return record
        return None

    def _bind_name(self, binding: _Binding, name: Name, record: Record, is_first_name: bool) -> None:
        existing, key, is_id = self._index.get(name), binding.key, bool(name[0])
        if existing and not self._is_same_patient(binding.entry, binding.patient, name, existing):
            conflicts = tuple(dict.fromkeys((*existing.conflicts, key)))[:_MAX_CONFLICTS]
            if conflicts != existing.conflicts:
                binding.rows.append(self._index.put(name, replace(existing, conflicts=conflicts)))
            binding.notices += ["patient_id_reused"] if is_id and is_first_name else []
            return
        provisional_key = build_checked_key(name[0], name[2]) if is_id else name[2]
        is_alias = bool(existing and existing.is_alias)
        if existing and existing.patient != key:
            if existing.patient in (*binding.keys, provisional_key):
                binding.merges[key, existing.patient] = False
            elif is_id:
                # The previous identifier is not listed, so it may have been a typing error for another patient's.
                binding.notices += ["patient_key_changed"] if is_first_name else []
                if is_alias:
                    binding.merges |= {(existing.patient, provisional_key): True, (key, provisional_key): False}
        conflicts = tuple(item for item in existing.conflicts if item not in binding.keys[1:]) if existing else ()
        # Another worker may be storing a result under the provisional key now, and its marker is not yet visible.
        may_race = is_id and is_first_name and not binding.is_referenced and self._times.arrival.bus_time is not None
        needs_alias = may_race or self._index.get(build_marker_name(name)) is not None
        if needs_alias and not is_alias and not conflicts and get_authority(provisional_key) != get_authority(key):
            binding.merges[key, provisional_key], is_alias = False, True
        binding.rows.append(self._index.put(name, replace(record, is_alias=is_alias, conflicts=conflicts)))

    def _read_links(self, binding: _Binding) -> tuple[tuple[str, str], ...]:
        if len(binding.patient.link) > _MAX_LINKS:
            raise InvalidInputError(f"the Patient has more than {_MAX_LINKS} links")
        merges = []
        for link in binding.patient.link:
            if link.type in ("replaced-by", "replaces"):
                other_key = self._subjects.resolve_subject(binding.entry, link.other, binding.rows).key
                merges.append((other_key, binding.key) if link.type == "replaced-by" else (binding.key, other_key))
        return tuple(merges)

    def _create_binding(self, entry: Entry, patient: Patient, previous: Record | None, is_referenced: bool) -> _Binding:
        keys = self._list_keys(entry, patient)
        if keys:
            return _Binding(entry, patient, keys[0], keys, is_referenced)
        if previous and previous.resource:
            # Some servers strip the identifiers from a Patient that has been merged into another.
            patient = replace(patient, identifier=previous.resource.identifier)
            return _Binding(entry, patient, previous.patient, self._list_keys(entry, patient), is_referenced)
        patient_id = entry.server_id or read_patient_id(Reference(entry.full_url))[1]
        if is_placeholder(patient_id):
            raise InvalidInputError("the patient is unidentified: the Patient has no usable identifier or id")
        key = build_checked_key(self._resolver.get_namespace(entry, entry.base), patient_id)
        return _Binding(entry, patient, key, [], is_referenced)

    def link_patient(self, entry: Entry, patient: Patient, is_referenced: bool, start_time: float | None) -> list[Part]:
        """`is_referenced` says that it came with resources which refer to it. `start_time` is their earliest time."""
        names = self.list_names(entry, patient)
        previous = self._find_previous(entry, patient, self._list_id_names(entry) or names[:1])
        digest = compute_digest(patient, entry.base, self._list_keys(entry, patient)[:1], entry.container.source)
        if previous and digest in previous.digests:
            return [Part(entry, digest, outcome="duplicate")]
        version_order = self._times.compare_versions(entry, previous) if previous else 0
        if version_order < 0:
            raise ResourceIgnoredError(SUPERSEDED_REASON)
        binding = self._create_binding(entry, patient, previous, is_referenced)
        if patient.birth_date and read_person(patient).born is None:
            binding.notices.append("unreadable_time")
        links, previous_links = self._read_links(binding), previous.merges if previous else ()
        binding.merges |= {pair: True for pair in previous_links if pair not in links and version_order > 0}
        binding.merges |= {pair: False for pair in links if pair not in previous_links}
        sending_time = self._times.compute_past_sending_time(entry)
        if previous and previous.sent is not None:
            sent = max(sending_time or self._times.arrival.bus_time or MIN_TIMESTAMP, previous.sent + EPSILON_S)
        else:
            if start_time is not None and not links and not self._times.arrival.is_live:
                sending_time = min(start_time, sending_time or start_time)
            sent = sending_time or self._times.get_current_time()
        parts = self._build_parts(binding, previous, digest, sent, version_order > 0)
        record = Record(
            binding.patient,
            entry.base,
            binding.key,
            append_digest(previous, digest),
            self._times.read_clock_time(entry),
            max((sent, *(fact.sent for fact in parts[-1].context.facts or ()))),
            merges=links if version_order > 0 else tuple(dict.fromkeys(previous_links + links)),
        )
        for name in names:
            self._bind_name(binding, name, record, name is names[0])
        merges: list[AnyFact] = [
            PatientMerge(retired, undo=is_undone, patient=survivor, sent=sent)
            for (survivor, retired), is_undone in binding.merges.items()
            if survivor != retired
        ]
        first_context = parts[0].context
        first_context.facts, first_context.notices = merges + (first_context.facts or []), tuple(binding.notices)
        first_context.sent = sending_time
        parts[0].time = MIN_TIMESTAMP if previous is None and not links else sending_time
        parts[-1].rows = binding.rows
        return parts

    def _build_parts(
        self, binding: _Binding, previous: Record | None, digest: bytes, sent: float, is_newer: bool
    ) -> list[Part]:
        """A death is a part of its own, so that it does not precede the results of the stay in the same input."""
        entry, patient, key = binding.entry, binding.patient, binding.key
        was_deceased = bool(previous and isinstance(previous.resource, Patient) and _is_deceased(previous.resource))
        # Servers state `false` for everyone, so it only corrects a death that this Patient itself reported.
        is_revoked = was_deceased and not _is_deceased(patient) and (is_newer or patient.deceased_boolean is False)
        person = read_person(patient)
        update = Visit(Movement.UPDATE, sent, dead=False if is_revoked else None, patient=key, sent=sent, person=person)
        part = Part(entry, digest, Context(patient=key, facts=[update]), phase=Phase.ADMISSION)
        if was_deceased or not _is_deceased(patient):
            return [part]
        died_at = self._times.read_past_time(entry, patient.deceased_date_time, is_end=True)
        reported_at = died_at or self._times.compute_past_sending_time(entry)
        death_sent = max(reported_at or self._times.get_current_time(), sent if previous else MIN_TIMESTAMP)
        death = replace(update, time=died_at or death_sent, dead=True, sent=death_sent)
        part.digest, part.event_index = compute_digest(digest), 0
        part.build_snapshot = lambda: tag_resource(
            replace(patient, deceased_boolean=None, deceased_date_time=""), EARLIER_VERSION_TAG
        )
        context = Context(patient=key, sent=reported_at, facts=[death])
        return [part, Part(entry, digest, context, time=reported_at or MAX_TIMESTAMP, phase=Phase.DISCHARGE)]
