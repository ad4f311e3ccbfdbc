"""Reads coded and text answers: ACVPU, the Glasgow Coma Scale, RASS, the oxygen device, ventilation and dialysis."""

import re
from typing import NamedTuple

from tocsin_schemas.vocabulary import GCS_COMPONENTS

INTUBATED = "intubated"
"""The observation flag of a GCS whose verbal response could not be tested, or of a device that is a ventilator."""
_MAX_ANSWER_LENGTH = 200


class Answer(NamedTuple):
    value: float
    flags: tuple[str, ...] = ()


# LOINC answer codes and SNOMED CT concepts. Each item has the codes of one value, from `first_value` on.
_ANSWER_CODES = {
    name: {code: value for value, codes in enumerate(codes_by_value, first_value) for code in codes.split()}
    for name, first_value, codes_by_value in (
        (
            "acvpu",
            0,
            (
                "LA9340-6 248234008",
                "LA6560-2 130987000",
                "LA17108-4 LA25161-3 LA25162-1 300202002",
                "LA17107-6 LA25163-9 450847001",
                "LA9343-0 422768004",
            ),
        ),
        ("gcs_eye", 1, ("LA6553-7", "LA6554-5", "LA6555-2", "LA6556-0")),
        ("gcs_verbal", 1, ("LA6557-8", "LA6558-6", "LA6559-4", "LA6560-2", "LA6561-0")),
        ("gcs_motor", 1, ("LA6562-8", "LA6563-6", "LA6564-4", "LA6565-1", "LA6566-9", "LA6567-7")),
        ("supplemental_oxygen", 0, ("LA11849-9 722742002 373067005", "371825009 373066001")),
    )
}

_NO_RESPONSE = r"none|nil\b|absent|no (?:\w+ )?(?:response|opening|movement)|unrespons"
_ROOM_AIR = r"(?:on |breathing )?(?:room |ambient )?air$|r\.?/?a\.?$|.*room air"
_OFF = r"^(?:none|no?|false|off|stopped|ended|discontinued)$"
# The first pattern that matches gives the value.
_ANSWER_PATTERNS = {
    name: [(re.compile(rf"\b(?:{pattern})", re.I), value) for pattern, value in patterns]
    for name, patterns in {
        "acvpu": (
            (r"^u$|unrespons|unconscious|unarous|coma|no response|(?:not|non).?respon", 4),
            (r"^p$|pain|stupor", 3),
            (r"^v$|voice|verbal|speech|letharg|drows|somnol|obtund", 2),
            (r"^c$|confus|disorient|deliri", 1),
            (r"^a$|alert|awake", 0),
        ),
        "gcs_eye": (
            (rf"{_NO_RESPONSE}|(?:does not|doesn't) open", 1),
            ("pain|pressure", 2),
            ("speech|voice|verbal|sound|command", 3),
            ("spontan", 4),
        ),
        "gcs_verbal": (
            (_NO_RESPONSE, 1),
            ("incomp|sounds", 2),
            ("inapp|words", 3),
            ("confus|disorient", 4),
            ("orient", 5),
        ),
        "gcs_motor": (
            (rf"{_NO_RESPONSE}|flaccid", 1),
            ("extens|decerebr", 2),
            ("withdr|normal flex", 4),
            ("flex|decortic", 3),
            ("locali[sz]", 5),
            ("obey|follows", 6),
        ),
        "supplemental_oxygen": (
            (rf"^(?:{_ROOM_AIR}|none$|no?$|false$|off$|no (?:supplemental )?(?:oxygen|o2|device)$)", 0),
            (
                r"cannula|prong|nasal|mask|venturi|rebreath|reservoir|high.?flow|optiflow|airvo|ventilat|vent\b|tent\b"
                r"|trach|t.piece|oxymi[sz]er|hood|neb|(?:c|bi?|bi.)pap|(?:nc|nrb|hfn[co]|niv|ett|o2|oxygen)\b"
                r"|^(?:y|yes|true)$|[1-9]\d? ?l(?:pm|nc)?\b",
                1,
            ),
        ),
        "ventilation": (
            (_OFF + r"|extubated|stand.?by|room air|not ventilated|high.?flow|hfn[co]\b|nasal cannula|o2 therapy", 0),
            (r"non.?invasi|ni?p?pv\b|niv\b|mask|bi.?pap|^n?cpap$|^s/t$|avaps", 1),
            (
                r"^(?:y|yes|true)$|invasi|intubat|mechanical|ventilat|assist|control|support|spont|bi.?level|cpap"
                r"|(?:[a-z]{0,2}[ci]mv|mmv|[pv]cv?|psv?|a/?c|prvc|aprv|asv|pav|nava|hfov?|ippv|ett)\b",
                2,
            ),
        ),
        "dialysis": (
            (_OFF, 0),
            (
                r"^(?:y|yes|true|on)$|\w*(?:dialysis|filtration)|running|(?:c?rrt|cvv\w*|scuf|sledd?|i?hdf?|[ac]*pd)\b",
                1,
            ),
        ),
        "rass": (
            ("combative", 4),
            ("very agitated", 3),
            ("agitated", 2),
            ("restless", 1),
            ("alert and calm", 0),
            ("drowsy", -1),
            ("light sedation", -2),
            ("moderate sedation", -3),
            ("deep sedation", -4),
            ("unarousable", -5),
        ),
        "fio2": ((rf"^(?:{_ROOM_AIR})", 21),),
        "oxygen_flow": ((rf"^(?:{_ROOM_AIR})", 0),),
    }.items()
}
ANSWER_MEASUREMENTS = frozenset(("gcs", *_ANSWER_PATTERNS))
# "Not confused" and "mask off" contain a keyword, but do not give its value.
_NEGATION = re.compile(r"\b(?:no|not|never|denies|without|off|removed|refused|unable|chronic|baseline)\b", re.I)
_ARTIFICIAL_AIRWAY = re.compile(r"^v?[1 ]*t$|\b(?:ett?|intubated|tube|trach\w*)\b", re.I)
_VENTILATOR = re.compile(r"^(?!.*(?:non.?invasi|mask)).*\b(?:ventilator|vent|ett|endotracheal|intubated)\b", re.I)
_RASS_SCORE = re.compile(r"(?:RASS ?)?([-+\u2212\u2013]?) ?([0-5])(?:\.0)?(?:\W+\D.*)?", re.I)
_COMPONENT_SCORE = re.compile(r"[EVM]? ?([1-6])(?:\.0)?(?: ?[-=:>.)]+ ?\D.*| \D.*)?|\D+\(([1-6])\)", re.I)
_TOTAL_SCORE = re.compile(r"(?:GCS ?)?(\d\d?) ?(?:[-(]?(T)\)?)?(?: ?/ ?1[015]T?)?", re.I)
_SCORES_BY_COMPONENT = re.compile(r"E ?([1-4])\W*V ?(?:([1-5])|1? ?E?T+)\W*M ?([1-6])(?: ?= ?\d\d?T?)?", re.I)


def _read_gcs_total(text: str) -> Answer | None:
    if match := _TOTAL_SCORE.fullmatch(text):
        # Units differ on whether "T" includes 1 point for the verbal response, so the number is kept as charted.
        return Answer(max(int(match[1]), 3), (INTUBATED,)) if match[2] else Answer(int(match[1]))
    if match := _SCORES_BY_COMPONENT.fullmatch(text):
        return Answer(sum(int(score or 1) for score in match.groups()), () if match[2] else (INTUBATED,))
    return None


def read_answer(name: str, text: str) -> Answer | None:
    """Return the value of the measurement `name` that `text`, an answer's code or wording, stands for."""
    if len(text) > _MAX_ANSWER_LENGTH:
        return None
    if name == "gcs":
        return _read_gcs_total(text)
    if (value := _ANSWER_CODES.get(name, {}).get(text)) is not None:
        return Answer(value)
    if name == "rass" and (match := _RASS_SCORE.fullmatch(text)):
        return Answer(int(match[2]) * (1 if match[1] in "+" else -1))
    if name == "gcs_verbal" and _ARTIFICIAL_AIRWAY.search(text):
        return Answer(1, (INTUBATED,))
    for pattern, value in _ANSWER_PATTERNS.get(name, ()):
        if match := pattern.search(text):
            if _NEGATION.search(text) and not _NEGATION.search(match[0]):
                return None
            return Answer(value, (INTUBATED,) if name == "supplemental_oxygen" and _VENTILATOR.match(text) else ())
    if name in GCS_COMPONENTS and (match := _COMPONENT_SCORE.fullmatch(text)):
        return Answer(int(match[1] or match[2]))
    return None
