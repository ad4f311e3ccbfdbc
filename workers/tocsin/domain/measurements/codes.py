"""Looks up standard observation codes: LOINC, IEEE 11073 MDC, Philips MDIL and SNOMED CT."""

import re

from tocsin_schemas.terminology import TERMS, Term

BLOOD_PRESSURE = "blood_pressure"
"""Systolic and diastolic in one value, or under one code with a sub-id for each."""

LOINC = {term.code: term.measure for term in TERMS if term.system == "LOINC"}
_TERMS_BY_CODE = {(term.system, term.code): term for term in TERMS if term.code}
_TERMS_BY_REFERENCE_ID = {term.name: term for term in TERMS if term.system == "MDC"}
_SYSTEMS = {
    spelling: system
    for system, spellings in {
        # A code with no system is looked up as LOINC, whose check digit makes a chance match unlikely.
        "LOINC": ("", "LN", "LOINC", "2.16.840.1.113883.6.1", "LOINC.ORG"),
        "MDC": ("MDC", "2.16.840.1.113883.6.24", "1.2.840.10004.1.1.1.0.0.1", "URN:ISO:STD:ISO:11073:10101", "99MNDRY"),
        "MDIL": ("MDIL",),
        "SNOMED": ("SCT", "SNM", "SNOMED", "SNOMEDCT", "SNOMED-CT", "2.16.840.1.113883.6.96", "SNOMED.INFO/SCT"),
    }.items()
    for spelling in spellings
}
_SYSTEM_PREFIX = re.compile(r"^(?:URN:OID:|HTTPS?://)")
_MDIL_CODE = re.compile(r"([0-9a-f]{4})-?([0-9a-f]{4})", re.I)
_FIRST_PRIVATE_TERM_CODE = 0xF000


def normalize_system(system: str) -> str | None:
    """Return the terminology table's name for the HL7 v2 name, OID or URI `system`, or None for a local system."""
    return _SYSTEMS.get(_SYSTEM_PREFIX.sub("", system.upper()).rstrip("/"))


def convert_mdil_to_mdc(code: str) -> str | None:
    """MDIL is an MDC partition and term code in hexadecimal. A private term code has no MDC equivalent."""
    match = _MDIL_CODE.fullmatch(code)
    return str(int(match[1] + match[2], 16)) if match and int(match[2], 16) < _FIRST_PRIVATE_TERM_CODE else None


def find_term(code: str, system: str, text: str = "") -> Term | None:
    """Match by code or MDC reference id, never by display text: "fetal heart rate" is not the patient's."""
    standard_system = normalize_system(system)
    if (standard_system == "MDIL" or (not system and code.startswith("0002-"))) and _MDIL_CODE.fullmatch(code):
        private_term = _TERMS_BY_CODE.get(("MDIL", _MDIL_CODE.sub(r"\1-\2", code.lower())))
        return private_term or _TERMS_BY_CODE.get(("MDC", convert_mdil_to_mdc(code) or ""))
    is_mdc = standard_system in ("MDC", "MDIL")
    term = _TERMS_BY_CODE.get(("MDC" if is_mdc else standard_system or "", code))
    if term is None and (is_mdc or not system):
        return _TERMS_BY_REFERENCE_ID.get(code.upper()) or _TERMS_BY_REFERENCE_ID.get(text.upper())
    return term
