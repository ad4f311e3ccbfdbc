"""Maps markedly abnormal laboratory results to HPO terms."""

from collections.abc import Iterable
from typing import NamedTuple

from tocsin.common.clock import to_datetime
from tocsin.domain.patients.facts import Observation, Results
from tocsin.domain.patients.result_versions import ResultVersions
from tocsin_schemas.records import Note
from tocsin_schemas.vocabulary import MIN_ADULT_AGE_YEARS


class Limit(NamedTuple):
    name: str
    is_upper: bool
    value: float
    term: str
    is_for_adults: bool = False


# In canonical units, and well outside the usual reference ranges, which differ between laboratories.
LIMITS = (
    Limit("sodium", False, 130, "HP:0002902"),
    Limit("sodium", True, 150, "HP:0003228"),
    Limit("potassium", False, 3.1, "HP:0002900"),
    Limit("potassium", True, 5.9, "HP:0002153"),
    Limit("calcium", False, 7.5, "HP:0002901"),
    Limit("calcium", True, 11.2, "HP:0003072"),
    Limit("magnesium", False, 1.3, "HP:0002917"),
    Limit("magnesium", True, 3.2, "HP:0002918"),
    Limit("phosphate", False, 2.0, "HP:0002148"),
    Limit("phosphate", True, 5.5, "HP:0002905", is_for_adults=True),
    Limit("glucose", False, 55, "HP:0001943"),
    Limit("glucose", True, 250, "HP:0003074"),
    Limit("lactate", True, 3, "HP:0002151"),
    Limit("ph", False, 7.28, "HP:0001941"),
    Limit("ph", True, 7.52, "HP:0001948"),
    Limit("creatinine", True, 1.6, "HP:0003259"),
    Limit("urea_nitrogen", True, 35, "HP:0003138"),
    Limit("bilirubin", True, 2, "HP:0002904", is_for_adults=True),
    Limit("bilirubin_direct", True, 1, "HP:0002908"),
    Limit("ast", True, 100, "HP:0002910"),
    Limit("alt", True, 100, "HP:0002910"),
    Limit("alkaline_phosphatase", False, 25, "HP:0003282"),
    Limit("alkaline_phosphatase", True, 200, "HP:0003155", is_for_adults=True),
    Limit("albumin", False, 2.8, "HP:0003073"),
    Limit("hemoglobin", False, 9.5, "HP:0001903"),
    Limit("hemoglobin", True, 18.5, "HP:0001901", is_for_adults=True),
    Limit("wbc", False, 3, "HP:0001882"),
    Limit("wbc", True, 15, "HP:0001974", is_for_adults=True),
    Limit("platelets", False, 100, "HP:0001873"),
    Limit("platelets", True, 550, "HP:0001894"),
    Limit("fibrinogen", False, 120, "HP:0011900"),
    Limit("ptt", True, 50, "HP:0003645", is_for_adults=True),
    Limit("crp", True, 30, "HP:0011227"),
)
LAB_MEASUREMENTS = frozenset(limit.name for limit in LIMITS)


def has_labs(fact: object) -> bool:
    return isinstance(fact, Results) and any(observation.name in LAB_MEASUREMENTS for observation in fact.observations)


def _is_beyond_limit(result: Observation, limit: Limit) -> bool:
    if result.name != limit.name or result.value is None or ("<" if limit.is_upper else ">") in result.comparator:
        return False
    return result.value >= limit.value if limit.is_upper else result.value <= limit.value


def build_abnormal_lab_notes(facts: Iterable[Results], age_years: float | None) -> list[tuple[float, Note]]:
    """One note for each day, with the HPO terms that an effective result first met on that day."""
    result_versions, first_times, notes_by_day = ResultVersions(), dict[str, float](), dict[str, tuple[float, Note]]()
    for fact in facts:
        for version in fact.observations:
            if version.name in LAB_MEASUREMENTS:
                result_versions.add_version(version, fact.sent)
    limits = [
        item for item in LIMITS if not item.is_for_adults or age_years is None or age_years >= MIN_ADULT_AGE_YEARS
    ]
    for result in sorted(result_versions, key=lambda item: item.time):
        for limit in limits:
            if limit.term not in first_times and _is_beyond_limit(result, limit):
                first_times[limit.term] = result.time
    for term, time in first_times.items():
        name = f"results of {to_datetime(time):%Y-%m-%d}"
        notes_by_day.setdefault(name, (time, Note(name=name)))[1].observed.append(term)
    return list(notes_by_day.values())
