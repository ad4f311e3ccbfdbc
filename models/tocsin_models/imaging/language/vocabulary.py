"""Decides whether a model can assess a phrase, from the phrases that its weights file says it was trained on.

The comparison is of words. Sentence embeddings put "pericardial effusion" nearer to "effusion" than most paraphrases.
"""

import difflib
import re
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tocsin_models.imaging.language.locations import NO_LOCATION, parse_term_and_location
from tocsin_models.imaging.language.negation import has_negation, strip_negation

MIN_REPORT_COUNT = 10
"""A word in fewer reports is not learned, and may be a name, so it is not stored either."""
# Captions use these for a label that they do not mean, so a model trained on captions would score that label instead.
MISLEADING_WORDINGS = frozenset(("subcutaneous emphysema", "granuloma", "growth"))
_MAX_NAMED_WORDS = 3
_MIN_SPELLING_SIMILARITY = 0.75
_WORD = re.compile(r"[^\W\d_]+")
_NORMAL_WORD = re.compile(r"\b(?:normal(?:ly)?|clear|unremarkable|intact|free(?! air| intra))\b")
_UNSPECIFIC_WORD = re.compile(r"\b(?:stable|unchanged|x{3,})\b")
_SPLIT_COMPOUND = re.compile(r"(?<=\bair)[ -](?=space)|(?<=\w)[ -](?=like\b)")


class Vocabulary(Struct, frozen=True):
    """What training taught. It is stored in the weights file."""

    wordings: dict[str, list[str]] = {}
    """For each finding that was taught by captions, its wordings."""
    statements: dict[str, int] = {}
    """For each phrase that real reports affirm, the number of reports."""


class _Lexicon(NamedTuple):
    ignored: frozenset[str]
    modifiers: frozenset[str]
    anatomy: frozenset[str]
    concept_by_word: dict[str, str]


@cache
def _load_lexicon() -> _Lexicon:
    table = tomllib.loads((Path(__file__).parent / "lexicon.toml").read_text(encoding="utf-8"))
    synonym_sets = [line.split() for line in table["synonyms"].strip().splitlines()]
    return _Lexicon(
        frozenset(table["ignored"].split()),
        frozenset(table["modifiers"].split()),
        frozenset(table["anatomy"].split()),
        {word: words[0] for words in synonym_sets for word in words},
    )


def split_words(phrase: str) -> list[str]:
    return _WORD.findall(_SPLIT_COMPOUND.sub("", phrase.lower()))


def _get_concept(word: str) -> str | None:
    """Return None for a word that names a location or has no meaning of its own."""
    lexicon = _load_lexicon()
    term, location = parse_term_and_location(word)
    singular = word if word in lexicon.concept_by_word else min(term, default=word)
    if location != NO_LOCATION or not lexicon.ignored.isdisjoint((word, singular)):
        return None
    return lexicon.concept_by_word.get(singular, singular)


def extract_concepts(phrase: str) -> frozenset[str]:
    return frozenset(filter(None, map(_get_concept, split_words(phrase))))


def describes_normality(phrase: str) -> bool:
    return bool(_NORMAL_WORD.search(phrase))


def names_finding(concepts: frozenset[str]) -> bool:
    """False for anatomy alone and for modifiers alone. Together, as in "large heart", they name one."""
    lexicon = _load_lexicon()
    return not (concepts <= lexicon.anatomy or concepts <= lexicon.modifiers)


class PhraseMatcher:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._terms_by_finding = {
            finding: set(filter(None, map(extract_concepts, wordings)))
            for finding, wordings in vocabulary.wordings.items()
        }
        self._report_counts = list(vocabulary.statements.values())
        self._statement_indices: dict[str, set[int]] = defaultdict(set)
        for index, statement in enumerate(vocabulary.statements):
            for concept in extract_concepts(statement):
                self._statement_indices[concept].add(index)
        self.findings_by_phrase = {
            statement: statement
            for statement, count in vocabulary.statements.items()
            if count >= MIN_REPORT_COUNT
            and not (describes_normality(statement) or _UNSPECIFIC_WORD.search(statement))
            and self._is_reported(extract_concepts(statement))
        } | {wording: finding for finding, wordings in vocabulary.wordings.items() for wording in wordings}
        """The phrases to suggest, each with the finding that it names."""
        phrases = (*self.findings_by_phrase, *vocabulary.statements)
        self._words = sorted({word for phrase in phrases for word in split_words(phrase)})
        self._concepts = {*map(_get_concept, self._words), *_load_lexicon().modifiers, None}

    def _is_captioned(self, concepts: frozenset[str]) -> bool:
        """Whether `concepts` hold all of one wording, and otherwise only modifiers and words of the same finding."""
        specific_concepts = concepts - _load_lexicon().modifiers
        return any(
            any(term <= concepts for term in terms) and specific_concepts <= frozenset().union(*terms)
            for terms in self._terms_by_finding.values()
        )

    def _is_reported(self, concepts: frozenset[str]) -> bool:
        """Whether enough reports affirm a phrase that holds `concepts`."""
        lexicon = _load_lexicon()
        specific_concepts = concepts - lexicon.modifiers
        # In "large heart", the modifier is the finding.
        required_concepts = concepts if specific_concepts <= lexicon.anatomy else specific_concepts
        if required_concepts <= lexicon.anatomy:
            return False
        indices = set.intersection(*(self._statement_indices.get(concept, set()) for concept in required_concepts))
        return sum(self._report_counts[index] for index in indices) >= MIN_REPORT_COUNT

    def _is_known(self, phrase: str) -> bool:
        concepts = extract_concepts(phrase)
        return self._is_captioned(concepts) or self._is_reported(concepts)

    def _correct_spelling(self, phrase: str, unknown_words: list[str]) -> str | None:
        """Return `phrase` with `unknown_words` replaced by similar ones, if that makes it known."""
        candidates = [*self._words, "left", "right", "upper", "lower", "basal", "apical", *_load_lexicon().modifiers]
        corrections = {
            word: match
            for word in unknown_words
            for match in difflib.get_close_matches(word, candidates, 1, _MIN_SPELLING_SIMILARITY)
            # A word with another prefix is no misspelling: "normal" is not "abnormal".
            if abs(len(match) - len(word)) <= 1 or match[0] == word[0]
        }
        corrected = _WORD.sub(lambda match: corrections.get(match[0], match[0]), phrase.lower())
        return corrected if corrections and self._is_known(corrected) else None

    def get_refusal_reason(self, text: str) -> str | None:
        """Return why the model cannot assess `text`, or None if it can. A negation of all of `text` is ignored."""
        phrase = strip_negation(text) or text
        if has_negation(phrase):
            return "only a whole phrase can be negated"
        if self._is_known(phrase):
            return None
        unknown_words = [
            word for word in dict.fromkeys(split_words(phrase)) if _get_concept(word) not in self._concepts
        ]
        if not unknown_words:
            return "it does not name one finding that the model was trained on"
        del unknown_words[_MAX_NAMED_WORDS:]
        reason = "the model was not trained on " + " or ".join(f'"{word}"' for word in unknown_words)
        correction = self._correct_spelling(phrase, unknown_words)
        return f'{reason} (did you mean "{correction}"?)' if correction else reason
