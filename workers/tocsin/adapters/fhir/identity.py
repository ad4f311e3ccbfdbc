"""Builds patient keys and demographics from identifiers and Patient resources."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from tocsin.adapters.fhir.datatypes import MAX_VALUE_LENGTH, Identifier
from tocsin.adapters.fhir.entries import Entry
from tocsin.adapters.fhir.resources import Patient
from tocsin.adapters.hl7.identity import rank_identifier_type
from tocsin.adapters.hl7.times import parse_date
from tocsin.adapters.hl7.tokenizer import SUBSTITUTE
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry, build_patient_key, is_placeholder
from tocsin.domain.patients.facts import Person

_MAX_IDENTIFIERS = 100
_TYPE_SUFFIXES = ("0203", "/identifier-type")
_INSURANCE_TYPES = ("MB", "SN")
# The OIDs are those of US social security numbers, and of each state's driver's licences.
_SHARED_NUMBER = re.compile(
    r"2\.16\.840\.1\.113883\.4\.(?:1(?![\d.])|3\.)|\bssn\b|social security|member.?(?:id|n[ou])|subscriber", re.I
)
_RECORD_NUMBER = re.compile(r"MRN\b|^MR$|medical record", re.I)
_OWN_SYSTEM_PREFIX = "urn:tocsin:authority:"
_USE_RANKS = {"usual": 0, "official": 0, "temp": 2, "secondary": 2}
_SEXES = {"female": "F", "male": "M"}


class RankedKey(NamedTuple):
    """Sorts the best identifier first."""

    is_retired: bool
    is_other_system: bool
    """Whether no setting names the identifier's system."""
    type_rank: int
    is_other_authority: bool
    use_rank: int
    position: int
    key: str


def _rank_type(identifier: Identifier) -> int | None:
    """Rank as for PID-3. None for a number that may be shared, as a family shares its insurance member number."""
    concept = identifier.type
    codes = [item.code.upper() for item in concept.coding if not item.system or item.system.endswith(_TYPE_SUFFIXES)]
    description = " ".join((identifier.system, *concept.texts))
    if _SHARED_NUMBER.search(description) or not set(codes).isdisjoint(_INSURANCE_TYPES):
        return None
    # Without a standard code, the type is only a local name, such as `EPI` or `Hospital MRN`.
    return rank_identifier_type(codes[0] if codes else "MR" if _RECORD_NUMBER.search(concept.text) else "")


def _resolve_system(system: str, registry: SenderRegistry) -> tuple[str, bool]:
    """Return the authority, and whether a setting named it. An OID is written as in CX.4, without `urn:oid:`."""
    if system.startswith(_OWN_SYSTEM_PREFIX):
        return unquote(system.removeprefix(_OWN_SYSTEM_PREFIX)), True
    universal_id = system.removeprefix("urn:oid:")
    authority = registry.resolve_authority(universal_id, system)
    return authority, authority != universal_id


def rank_identifiers(identifiers: tuple[Identifier, ...], entry: Entry, registry: SenderRegistry) -> list[RankedKey]:
    """Return the key of each identifier that is unique to a patient, best first. Raises InvalidInputError."""
    if len(identifiers) > _MAX_IDENTIFIERS:
        raise InvalidInputError(f"the Patient has more than {_MAX_IDENTIFIERS} identifiers")
    sender = entry.container.sender
    default_authority = registry.get_sender(sender).default_authority
    ranked_keys = []
    for position, identifier in enumerate(identifiers):
        value, type_rank = identifier.value.strip(), _rank_type(identifier)
        if type_rank is None or is_placeholder(value):
            continue
        authority, is_configured = _resolve_system(identifier.system.strip(), registry)
        # The suffix keeps an identifier apart from a resource id of the same source.
        authority = (
            authority
            or registry.resolve_authority(identifier.assigner.display)
            or default_authority
            or registry.resolve_authority(f"{sender}-ID")
        )
        ranked_keys.append(
            RankedKey(
                identifier.use == "old" or bool(identifier.period.end),
                not is_configured,
                type_rank,
                authority != default_authority,
                _USE_RANKS.get(identifier.use, 1),
                position,
                build_checked_key(authority, value),
            )
        )
    return sorted(ranked_keys)


def build_checked_key(authority: str, identifier: str) -> str:
    if SUBSTITUTE in authority + identifier:
        raise InvalidInputError("the patient is ambiguous: an id has a NUL or a lone surrogate")
    return build_patient_key(authority, identifier)


def read_person(patient: Patient) -> Person:
    names = sorted(patient.name, key=lambda name: (name.use in ("old", "maiden", "nickname"), name.use != "official"))
    name = next((", ".join(filter(None, (name.family, *name.given[:1]))) or name.text for name in names), "")
    phones = (contact.value for contact in patient.telecom if contact.system == "phone" and contact.value)
    return Person(
        name[:MAX_VALUE_LENGTH] or None,
        parse_date(patient.birth_date.replace("-", "")[:8]),
        _SEXES.get(patient.gender.strip().lower()),
        next(phones, None),
    )
