"""Suggests the measurement of a local code from its text, unit and values. No suggestion is applied unconfirmed."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tocsin.domain.measurements.answers import read_answer
from tocsin.domain.measurements.codes import BLOOD_PRESSURE
from tocsin.domain.measurements.numbers import parse_number
from tocsin.domain.measurements.specimens import Specimen, classify_specimen
from tocsin.domain.measurements.units import InvalidValueError, convert_to_canonical, find_conversion
from tocsin_schemas.vocabulary import MEASURES, Measure

_EXCLUDED_WORDS = frozenset(
    ("alarm", "limit", "goal", "target", "fetal", "ratio", "clearance", "apache", "dose", "antibody", "index", "delta")
)
_MIN_FUZZY_WORD_LENGTH, _MIN_WORD_SIMILARITY = 7, 0.88
_MAX_TEXT_LENGTH = 200
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z]{3})(?=[A-Z][a-z])")
_MIN_SCORE = 1.5


class _Profile(NamedTuple):
    name: str
    measure: Measure
    typical_range: tuple[float, float]
    """In the canonical unit."""
    synonyms: list[list[str]]
    excluded_words: frozenset[str]


@cache
def _load_profiles() -> list[_Profile]:
    lines = files(__package__).joinpath("synonyms.csv").read_text(encoding="utf-8").splitlines()
    return [
        _Profile(
            row["measure"],
            MEASURES["systolic_bp" if row["measure"] == BLOOD_PRESSURE else row["measure"]],
            (float(row["typical_low"]), float(row["typical_high"])),
            [synonym.split() for synonym in row["names"].split("|")],
            _EXCLUDED_WORDS.union(row["excluded_words"].split("|")),
        )
        for row in csv.DictReader(lines)
    ]


@cache
def _get_vocabulary() -> list[str]:
    words = {word for profile in _load_profiles() for synonym in profile.synonyms for word in synonym}
    return sorted(word for word in words if len(word) >= _MIN_FUZZY_WORD_LENGTH)


def _correct_spelling(word: str) -> str:
    return next(iter(get_close_matches(word, _get_vocabulary(), 1, _MIN_WORD_SIMILARITY)), word)


def _split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case and without accents, with near misspellings corrected."""
    decomposed = unicodedata.normalize("NFKD", _CAMEL_CASE_BOUNDARY.sub(" ", text[:_MAX_TEXT_LENGTH]).casefold())
    words = re.findall(r"[a-z0-9]+", "".join(char for char in decomposed if not unicodedata.combining(char)))
    return [_correct_spelling(word) if len(word) >= _MIN_FUZZY_WORD_LENGTH else word for word in words]


def _score_words(profile: _Profile, words: list[str]) -> float:
    """From 1 to 2 if a synonym matches: more for one that covers more of `words`. Otherwise 0."""
    matches = [synonym for synonym in profile.synonyms if set(synonym) <= set(words)]
    if not matches:
        return 0
    longest = max(matches, key=lambda synonym: (len(synonym), len(synonym[0])))
    is_initial = len(longest) == 1 and len(longest[0]) == 1
    if (is_initial and words[0] != longest[0]) or not profile.excluded_words.isdisjoint(set(words) - set(longest)):
        return 0
    return 1 + len(longest) / len(set(words))


def _is_typical(profile: _Profile, text: str, unit: str) -> bool:
    if ("/" in text) != (profile.name == BLOOD_PRESSURE) and profile.name != "gcs":
        return False
    with suppress(InvalidValueError):
        if read_answer(profile.name, text):
            return True
        amount = convert_to_canonical(profile.measure, parse_number(text.partition("/")[0].strip(), ".")[0], unit)
        return profile.typical_range[0] <= amount <= profile.typical_range[1]
    if unit:
        return False
    # Without a unit, a number that fits several is ambiguous, so only the canonical unit is tried.
    return _is_typical(profile, text, profile.measure.unit)


def _score_quantity(profile: _Profile, unit: str, values: Sequence[str]) -> float:
    """From -1.5, if neither the unit nor the values fit the measurement, to 1.5 if both do."""
    is_unit_known = bool(unit and find_conversion(profile.measure.name, unit))
    if unit and not is_unit_known and profile.measure.is_additive:
        # "Sodium, urine" names a specimen, not an output.
        return -_MIN_SCORE
    unit_score = 0.5 if is_unit_known else -0.5 if unit else 0
    if not values:
        return unit_score
    typical_share = sum(_is_typical(profile, value, unit if is_unit_known else "") for value in values) / len(values)
    return unit_score + min(1, 4 * typical_share - 1) + typical_share / 100


def suggest_measure(code: str, text: str, unit: str, values: Sequence[str]) -> str | None:
    """Return the most likely `maps_to` of a local code, given a sample of its `values`, or None if nothing fits."""
    has_text = any(char.isalpha() for char in text)
    words = _split_words(text if has_text else code)
    is_other_specimen = classify_specimen(text) is Specimen.OTHER
    scores = {
        profile.name: word_score + _score_quantity(profile, unit, values)
        for profile in _load_profiles()
        if not (profile.measure.is_lab and is_other_specimen) and (word_score := _score_words(profile, words))
    }
    if scores:
        best = max(scores, key=scores.__getitem__)
        return best if scores[best] >= _MIN_SCORE else None
    if has_text or not unit:
        return None
    fitting = [profile.name for profile in _load_profiles() if _score_quantity(profile, unit, values) >= _MIN_SCORE]
    return fitting[0] if len(fitting) == 1 else None
