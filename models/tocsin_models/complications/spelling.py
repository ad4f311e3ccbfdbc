"""Correction of misspelt condition names."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rapidfuzz.distance import OSA

_WORD = re.compile("[A-Za-z]{5,30}")
_MIN_LENGTH_BY_EDIT_COUNT = {1: 8, 2: 11}
# Real words that are as close to a condition's name as a misspelling.
_REAL_WORDS = frozenset(
    """bleeping blending breeding hemithorax intracanal intracardial midposition pericardium pericranial pulmonale
    subaural""".split()  # noqa: SIM905
)
_OPPOSITE_PREFIXES = re.compile("hyper|hypo|intra|inter|micro|macro|(?:in|ex)(?=tub)")


def _get_prefix(word: str) -> str:
    return match[0] if (match := _OPPOSITE_PREFIXES.match(word)) else ""


def _is_misspelling(word: str, target: str) -> bool:
    """A short `target` allows only transposed letters, because one substitution often gives another word."""
    if word[0] != target[0] or word.startswith(target) or len({_get_prefix(word), _get_prefix(target)} - {""}) > 1:
        return False
    max_edits = max((edits for edits, length in _MIN_LENGTH_BY_EDIT_COUNT.items() if len(target) >= length), default=0)
    distance = OSA.distance(word, target, score_cutoff=2)
    return distance <= max_edits or (distance == 1 and sorted(word) == sorted(target))


class SpellingCorrector:
    def __init__(self, targets: Iterable[str]) -> None:
        self._targets = frozenset(targets)
        self._correct_word = lru_cache(100_000)(self._find_correction)

    def _find_correction(self, original: str) -> str:
        if (word := original.lower()) in self._targets or word in _REAL_WORDS:
            return original
        matches = [target for target in self._targets if _is_misspelling(word, target)]
        return min(matches, key=lambda target: (OSA.distance(word, target), target), default=original)

    def correct_text(self, text: str) -> str:
        return _WORD.sub(lambda word: self._correct_word(word[0]), text)
