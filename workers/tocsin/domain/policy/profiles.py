"""Whether a patient is in intensive care or on a ward. A doubt gives `ward`, where more conditions page."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

Profile = Literal["icu", "ward"]
ProfileSource = Literal["settings", "unit_name", "service", "ventilation", "default"]

_ICU_PATTERN = re.compile(
    r"\b(?:(?!picu)[a-z]{0,5}icu(?:[a-enw]|north|south|east|west)?|[cn]?itu|[cns]?ccu|csru|uci|ccm"
    r"|intensiv\w*|reanimation|rianimazione|(?:neuro ?)?critical ?care|coronary care)\b"
)
_PEDIATRIC_ICU_PATTERN = re.compile(r"\bpicu\b")
# These override a match of the patterns above, as in "ICU step-down" and "psychiatric intensive care".
_WARD_PATTERN = re.compile(
    r"\b(?:(?:pre|post|non|ex|sub|semi|sd)(?:[a-z]{0,2}icu|intensiv\w*)?|step\w*|sdu|pcu|imcu?|hdu|intermedi\w+"
    r"|progressive|transition\w*|tele\w*|high dependency|overflow|outreach|consult\w*|follow\w*|clinic|wait\w*"
    r"|psych\w*|mental|rehab\w*|outpatient|floor bed|boarder\w*|ltach?|long term|weaning|hospice|palliative)\b"
)


class ResolvedProfile(NamedTuple):
    profile: Profile
    source: ProfileSource


@lru_cache(1024)
def classify_name(name: str, is_child: bool) -> Profile | None:
    """The profile that the name of a unit or service states, if any."""
    words = " ".join(
        re.findall("[a-z]+", unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower())
    )
    if _WARD_PATTERN.search(words):
        return "ward"
    # For an adult, PICU may be a psychiatric unit.
    return "icu" if _ICU_PATTERN.search(words) or (is_child and _PEDIATRIC_ICU_PATTERN.search(words)) else None
