"""Resolves the patient of a CDS Hooks request to exactly one chart, or to the reason why there is none."""

from functools import partial
from typing import Literal, NamedTuple

from tocsin.adapters.fhir.entries import Container, Entry
from tocsin.adapters.fhir.identity import rank_identifiers, read_person
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.adapters.fhir.references import Resolver
from tocsin.adapters.fhir.resources import Patient
from tocsin.adapters.fhir.subjects import get_authority
from tocsin.common.errors import TocsinError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.chart import Chart
from tocsin.store import charts
from tocsin.store.board_queries import is_known_patient
from tocsin.store.database import Transaction
from tocsin.store.fhir_resources import load_resource_bodies
from tocsin.web.views.common import load_surviving_charts

Reason = Literal["unknown_patient", "ambiguous_patient", "birth_date_differs"]


class UnresolvedPatientError(TocsinError):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class PatientQuery(NamedTuple):
    resource_id: str
    resource: Patient | None
    source: str | None
    """The FHIR source in which `resource_id` may be looked up."""
    server_url: str


def _list_identifier_keys(patient: Patient, senders: SenderRegistry) -> list[str]:
    """Return the best current key of each authority. As in intake, a second one may be a relative's.

    An identifier without a system could be from any authority, so it is not used.
    """
    identifiers = tuple(identifier for identifier in patient.identifier if identifier.system.strip())
    keys_by_authority: dict[str, str] = {}
    for ranked_key in rank_identifiers(identifiers, Entry(Container(), "", b""), senders):
        if not ranked_key.is_retired:
            keys_by_authority.setdefault(get_authority(ranked_key.key), ranked_key.key)
    return list(keys_by_authority.values())


def _find_indexed_keys(transaction: Transaction, query: PatientQuery, senders: SenderRegistry) -> list[str]:
    if query.source is None:
        return []
    resolver = Resolver(ResourceIndex(partial(load_resource_bodies, transaction)), senders)
    record = resolver.index.get((senders.resolve_authority(query.source), "Patient", query.resource_id))
    if record is None or not resolver.is_same_server(query.server_url.rstrip("/"), record.base):
        return []
    if record.conflicts:
        raise UnresolvedPatientError("ambiguous_patient")
    return [record.patient]


def resolve_chart(transaction: Transaction, query: PatientQuery, senders: SenderRegistry) -> Chart:
    """Raises UnresolvedPatientError, or InvalidInputError for an identifier that no key can hold."""
    identifier_keys = _list_identifier_keys(query.resource, senders) if query.resource else []
    candidate_keys = {*identifier_keys, *_find_indexed_keys(transaction, query, senders)}
    known_keys = [key for key in candidate_keys if is_known_patient(transaction, key)]
    charts_by_patient = {chart.patient: chart for chart in load_surviving_charts(transaction, known_keys).values()}
    if len(charts_by_patient) != 1:
        raise UnresolvedPatientError("ambiguous_patient" if charts_by_patient else "unknown_patient")
    (chart,) = charts_by_patient.values()
    member_ids = charts.load_member_ids(transaction, chart.patient)
    member_authorities = set(map(get_authority, member_ids))
    if any(get_authority(key) in member_authorities and key not in member_ids for key in identifier_keys):
        raise UnresolvedPatientError("ambiguous_patient")
    stated_date, stored_date = (query.resource and read_person(query.resource).born) or "", chart.person.born or ""
    # Either date may be only a year, or a year and a month.
    if not (stated_date.startswith(stored_date) or stored_date.startswith(stated_date)):
        raise UnresolvedPatientError("birth_date_differs")
    return chart
