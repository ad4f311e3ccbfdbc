"""The first stage: finds the sentences that may be about a condition, with high recall."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from tocsin_models.complications.paraphrases import ParaphraseMatcher, Span
from tocsin_models.complications.spelling import SpellingCorrector
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.notes.normalization import to_lower_case
from tocsin_models.notes.sentences import STOP_WORDS, Sentence
from tocsin_schemas.mentions import ConditionQuery

_WORD = re.compile(r"[^\W_]+")
_MIN_INITIALISM_LENGTH = 3
_MAX_REORDERED_WORDS = 3
_SUFFIXES = "al|ic|ia|is|ion|ed|ing|age|ence|ar|um|us|e|y|s|a"
_SUFFIX = re.compile(rf"(?<=\w{{4}})(?:{_SUFFIXES})$")
_LINKING_WORDS = "[ -](?:(?:of|the|his|her|at|in|is|was|has|have|been|now|left|right) ){0,3}"


class Candidate(NamedTuple):
    condition: str
    sentence: Sentence
    """With misspellings corrected. The spans index its text."""
    sentence_index: int
    term_spans: tuple[Span, ...]
    hint_spans: tuple[Span, ...] = ()


def get_site_terms(condition: str, query: ConditionQuery) -> list[str]:
    """Return the wordings of `condition` that the lexicon does not have."""
    if (entry := load_lexicon().get(condition)) is None:
        return query.prompts or [condition.replace("_", " ")]
    return [
        prompt
        for prompt in query.prompts
        if not entry.terms.fullmatch(prompt.lower()) and not entry.abbreviations.fullmatch(prompt)
    ]


def _build_word_pattern(word: str) -> str:
    """Allow British spellings."""
    return re.sub("[ao]?e(?=..)", "[ao]?e", word)


def _build_reordered_patterns(words: Sequence[str]) -> Iterator[str]:
    """Match any order and inflection of `words`, so that "ureteral injury" finds "the ureter was injured"."""
    if 1 < len(words) <= _MAX_REORDERED_WORDS:
        stems = [rf"{_build_word_pattern(_SUFFIX.sub('', word))}(?:{_SUFFIXES})?" for word in words]
        yield from (_LINKING_WORDS.join(order) for order in permutations(stems))


def build_site_pattern(terms: Sequence[str], is_exact: bool) -> re.Pattern[str]:
    """Match each of `terms` in any case and in the plural. Unless `is_exact`, also reordered and by its initials."""
    patterns = []
    for term in terms:
        words = _WORD.findall(term.lower())
        spelling = r"\W{0,3}".join(map(_build_word_pattern, words)) or re.escape(term)
        patterns.append(f"(?i:{spelling}(?:e?s)?)")
        if not is_exact:
            content_words = [word for word in words if word not in STOP_WORDS]
            if len(content_words) == len(words):
                patterns += (f"(?i:{pattern})" for pattern in _build_reordered_patterns(words))
            if len(content_words) >= _MIN_INITIALISM_LENGTH:
                patterns.append("".join(word[0] for word in content_words).upper())
    return re.compile(rf"(?<!\w)(?:{'|'.join(patterns)})(?!\w)")


def _find_spans(pattern: re.Pattern[str], text: str) -> list[Span]:
    return [match.span() for match in pattern.finditer(text)]


def _remove_overlaps(spans: Sequence[Span], kept_spans: Sequence[Span]) -> list[Span]:
    return [(start, end) for start, end in spans if not any(start < kept[1] and kept[0] < end for kept in kept_spans)]


class CandidateFinder:
    def __init__(self, conditions: Mapping[str, ConditionQuery], paraphrases: ParaphraseMatcher | None = None) -> None:
        self._conditions, self._paraphrases = conditions, paraphrases
        self._entries = {name: entry for name, entry in load_lexicon().items() if name in conditions}
        self._site_terms = {name: terms for name, query in conditions.items() if (terms := get_site_terms(name, query))}
        self._site_patterns = {
            name: build_site_pattern(terms, conditions[name].threshold == 1) for name, terms in self._site_terms.items()
        }
        site_words = _WORD.findall(" ".join(term.lower() for terms in self._site_terms.values() for term in terms))
        self._corrector = SpellingCorrector(
            [*site_words, *(word for entry in self._entries.values() for word in entry.spellings)]
        )

    def _find_paraphrases(self, texts: Sequence[str]) -> Iterator[tuple[int, str, Span]]:
        if self._paraphrases and self._site_terms:
            prompts = [
                (name, term.lower(), self._conditions[name].threshold)
                for name, terms in self._site_terms.items()
                for term in terms
            ]
            yield from self._paraphrases.find_matches(texts, prompts)

    def find_candidates(self, sentences: Sequence[Sentence]) -> list[Candidate]:
        """Return at most one candidate for each sentence and condition, in the order of `sentences`."""
        texts = [self._corrector.correct_text(sentence.text) for sentence in sentences]
        paraphrase_spans: dict[tuple[int, str], list[Span]] = defaultdict(list)
        for index, condition, span in self._find_paraphrases(texts):
            paraphrase_spans[index, condition].append(span)
        candidates = []
        for index, text in enumerate(texts):
            lower_text = to_lower_case(text)
            for condition in self._conditions:
                terms, hints = [], []
                if entry := self._entries.get(condition):
                    terms = _find_spans(entry.terms, lower_text)
                    terms += _remove_overlaps(_find_spans(entry.abbreviations, text), terms)
                    hints = _find_spans(entry.hints, lower_text)
                if pattern := self._site_patterns.get(condition):
                    for span in (*_find_spans(pattern, text), *paraphrase_spans.get((index, condition), ())):
                        terms += _remove_overlaps([span], terms)
                if terms or hints:
                    sentence = sentences[index]._replace(text=text)
                    hints = _remove_overlaps(hints, terms)
                    candidates.append(Candidate(condition, sentence, index, tuple(sorted(terms)), tuple(hints)))
        return candidates
