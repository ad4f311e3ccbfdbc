"""Identifies the infusions and blood products that rules use, by name or by RxNorm or ATC ingredient code."""

import re
from functools import lru_cache

# The name pattern, RxNorm ingredient and ATC code of each measurement. The first pattern that matches is used.
_DRUGS = {
    "norepinephrine": (r"nor.?epi\w*|nor.?adren\w*|levophed|arterenol", "7512", "C01CA03"),
    "epinephrine": (r"epinephrin\w*|adrenalin\w*|suprarenin", "3992", "C01CA24"),
    "phenylephrine": (r"phenylephrin\w*|neo.?synephrine|vazculep|biorphen", "8163", "C01CA06"),
    "dopamine": (r"dopamine?|intropin", "3628", "C01CA04"),
    "vasopressin": (r"vasopressine?|argipressine?|vasostrict|pitressin|empressin", "11149", "H01BA01"),
    "metaraminol": (r"metaraminol|aramine", "6805", "C01CA09"),
    "angiotensin_ii": (r"angiotensin.?(?:ii|2)|giapreza", "", "C01CX09"),
    "dobutamine": (r"dobutamine?|dobutrex", "3616", "C01CA07"),
    "milrinone": (r"milrinone?|primacor", "52769", "C01CE02"),
    "propofol": (r"propofol|diprivan", "8782", "N01AX10"),
    "midazolam": (r"midazolam|versed|hypnovel|dormicum", "6960", "N05CD08"),
    "dexmedetomidine": (r"dexmedetomidine?|precedex|dexdor", "48937", "N05CM18"),
    "ketamine": (r"(?:es)?ketamine?|ketalar", "6130", "N01AX03"),
    "fentanyl": (r"fentanyl|sublimaze", "4337", "N01AH01"),
    "remifentanil": (r"remifentanil|ultiva", "73032", "N01AH06"),
    "cisatracurium": (r"cisatracurium|nimbex", "", "M03AC11"),
    "red_cells": (r"red (?:blood )?cells?|p?rbcs?|packed cells?|erythrocytes?|whole blood", "", "B05AX01"),
    "cryoprecipitate": (r"cryo(?:precipitate\w*)?(?!\W*(?:poor|reduced|depleted))", "", ""),
    "platelet_transfusion": (r"platelets?|plateletpheresis", "", "B05AX02"),
    "plasma": (r"ffp|plasma(?!\W*(?:lyte|protein|exchange|expander))|octaplas\w*", "", "B05AX03"),
}
_NAME_PATTERNS = {name: re.compile(rf"\b(?:{pattern})(?![a-z])", re.I) for name, (pattern, *_) in _DRUGS.items()}
_NAMES_BY_CODE = {
    (system, code): name
    for name, (_, rxnorm_code, atc_code) in _DRUGS.items()
    for systems, code in ((("RXNORM", "RXN", "2.16.840.1.113883.6.88"), rxnorm_code), (("ATC", "WC"), atc_code))
    for system in systems
    if code
}
# Epinephrine and fentanyl are also additives of local anaesthetics, and these routes have no systemic dose rate.
_NOT_SYSTEMIC = re.compile(
    r"caine\b|epidural|intrathecal|irrigat|inhal|nebuli|racemic|nasal|ophthalm|topical|patch", re.I
)


def is_systemic(text: str) -> bool:
    return not _NOT_SYSTEMIC.search(text)


@lru_cache(maxsize=4096)
def find_drug(code: str, system: str, text: str) -> str | None:
    """Return the measurement of a drug or blood product. A `code` without `text` may itself be the name."""
    if not is_systemic(text):
        return None
    wording = (text or code).replace("_", " ")
    matches = (name for name, pattern in _NAME_PATTERNS.items() if pattern.search(wording))
    return _NAMES_BY_CODE.get((system.upper(), code.upper())) or next(matches, None)
