"""Classifies a specimen from its codes (HL7 tables 0070 and 0487, SNOMED CT) and texts."""

import re
from enum import StrEnum
from functools import lru_cache


class Specimen(StrEnum):
    ARTERIAL = "arterial"
    VENOUS = "venous"
    CAPILLARY = "capillary"
    BLOOD = "blood"
    """Blood, serum or plasma from an unspecified vessel."""
    OTHER = "other"
    """Not the patient's circulating blood."""


# In order of precedence: "arterial cord blood" is not the mother's.
_PATTERNS = {
    specimen: re.compile(rf"(?:{codes})$|.*\b(?:{words})", re.I | re.S)
    for specimen, codes, words in (
        (
            Specimen.OTHER,
            "UR|URC|URT|URNS|URIN[A-Z]|RANDU|CSF|PLR|PRT|PAFL|PCFL|SNV|DIAF|AMN|BLDCO|UMB|BPU|BBL|FBLOOD|GAST|DRN|FLU"
            "|FLD|STL|SWT|78014005|65216001|258450006",
            r"urin|csf\b|cerebrospinal|liquor|pleura|periton|ascit|pericard|synovial|dialysate|amniotic|cord\b|fetal"
            r"|gastric|drain|stool|sweat|(?:body|joint|other) fluid|post.?filter|(?:pre|post).?oxygenator",
        ),
        (
            Specimen.VENOUS,
            "BLDV|BLDMV|BLMV|LNV|V|VB|MV|MIX|122555007|116176007",
            r"ven(?:ous|ös|oes|os[ao]|euse|\b)|vein|vbg\b|pulmonary arter",
        ),
        (Specimen.CAPILLARY, "BLDC|CAP", r"[ck]apill|cbg\b|finger.?(?:stick|prick)|heel"),
        (Specimen.ARTERIAL, "BLDA|LNA|A|122552005|371952000", r"(?<!pulmonary )art(?:[eé]r|\b)|abg\b"),
        (Specimen.BLOOD, "BLD|WB|SER|PLAS|PPP|119297000|119364003|119361006|258580003", r"blood|serum|plasma"),
    )
}


@lru_cache(maxsize=1024)
def classify_specimen(*descriptions: str) -> Specimen | None:
    """Return the most specific class that one of `descriptions` gives, or None if none is recognized.

    A description that names both vessels, such as "arterial or venous blood", specifies neither.
    """
    matches = [
        specimen for specimen, pattern in _PATTERNS.items() if any(pattern.match(text[:200]) for text in descriptions)
    ]
    if matches[:1] == [Specimen.VENOUS] and Specimen.ARTERIAL in matches:
        return Specimen.BLOOD
    return next(iter(matches), None)
