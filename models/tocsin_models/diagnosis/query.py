"""Query extraction: the phenotypes and words that each note asserts about the patient."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tocsin_models.diagnosis.search_data import SearchData
from tocsin_models.notes.assertion import Assertion, detect_assertions, has_possible_cue
from tocsin_models.notes.normalization import normalize_punctuation
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence, split_sentences
from tocsin_models.notes.tokenizer import BOUNDARY_KEY, TOKEN, TokenBatch, hash_token
from tocsin_schemas.records import Note

_TERM = re.compile(r"\bHP[:_](\d{7})\b")
_AGE = re.compile(
    r"\b(\d{1,3}(?:\.\d)?)[- ]?(?:(y)(?:ears?|rs?)?[-/ ]?o(?:ld)?|(month|week|day)s?[- ]old)\b", re.IGNORECASE
)
_NUMBER = re.compile(r"\b\d\w*")
_YEARS_PER_UNIT = {"y": 1, "month": 1 / 12, "week": 1 / 52, "day": 1 / 365}
_NEGATION_KEYS = set(map(hash_token, ("no", "not", "without", "denies", "denied", "negative", "none")))
_IGNORED_ASSERTIONS = {Assertion.RELATIVE, Assertion.HYPOTHETICAL}


@dataclass
class Episode:
    name: str
    observed: set[int] = field(default_factory=set)
    excluded: set[int] = field(default_factory=set)
    keys: list[int] = field(default_factory=list)
    has_prose: bool = False
    """False if the note has only HPO ids."""


def extract_age_years(notes: Sequence[Note]) -> float | None:
    """Return the age from the first 300 characters of the latest note that states one, or None."""
    match = next(
        filter(
            None, (_AGE.search(" ".join(normalize_punctuation(note.text[:300]).split())) for note in reversed(notes))
        ),
        None,
    )
    return float(match[1]) * _YEARS_PER_UNIT[(match[2] or match[3]).lower()] if match else None


def _get_unpunctuated_name(term: int, search_data: SearchData) -> str:
    return re.sub(r"[.,;:]", " ", search_data.names.term_names[term])


def _deduplicate_sentences(notes: Sequence[Note], search_data: SearchData) -> Iterator[tuple[int, Sentence]]:
    """Yield (note index, sentence) for first occurrences only, so copied text is not counted as a new episode."""

    def expand_term_id(match: re.Match[str]) -> str:
        term = search_data.names.term_indices.get(f"HP:{match[1]}")
        return "" if term is None else f"{_get_unpunctuated_name(term, search_data)},"

    seen_sentences = set()
    for note_index, note in enumerate(notes):
        for parsed in split_sentences(_TERM.sub(expand_term_id, normalize_punctuation(note.text)).replace("**", "")):
            # An allergen is not an exposure.
            if parsed.kind is SectionKind.ALLERGIES:
                continue
            # Only family history sections affect assertions here: "indication" lists the patient's own findings.
            sentence = Sentence(parsed.text, "family history" if parsed.kind is SectionKind.FAMILY_HISTORY else "")
            if sentence not in seen_sentences:
                seen_sentences.add(sentence)
                yield note_index, sentence


def _split_spans(
    token_indices: list[int], keys: list[int], terms: dict[int, tuple[int, int]]
) -> Iterator[tuple[int, int, int | None]]:
    """Yield (first word index, last word index, term) per phenotype, with term None for spans of other words."""
    start = term_end = 0
    for word_index, key in enumerate(keys):
        if (
            word_index in terms
            or key == BOUNDARY_KEY
            # A cue applies only to a span that starts after it.
            or keys[word_index - 1] in _NEGATION_KEYS
            or (word_index > start and token_indices[word_index] - token_indices[word_index - 1] > 1)
        ):
            if start < word_index:
                yield start, word_index - 1, None
            if word_index in terms:
                yield word_index, *terms[word_index]
                term_end = terms[word_index][0] + 1
            start = max(term_end, word_index + (key == BOUNDARY_KEY))


def _add_sentence(
    episode: Episode, sentence: Sentence, token_indices: list[int], keys: list[int], terms: dict[int, tuple[int, int]]
) -> None:
    spans = [token.span() for token in TOKEN.finditer(sentence.text)] if has_possible_cue(sentence) else []
    text = sentence.text
    for first_index, (last_index, _) in terms.items() if spans else ():
        # Mask phenotype names, so that "absent" in "absent speech" does not negate the following words.
        start, end = spans[token_indices[first_index]][0], spans[token_indices[last_index]][1]
        text = text[:start] + "x" * (end - start) + text[end:]
    sentence = sentence._replace(text=text)
    for first_index, last_index, term in _split_spans(token_indices, keys, terms):
        assertions = (
            detect_assertions(sentence, spans[token_indices[first_index]][0], spans[token_indices[last_index]][1])
            if spans
            else []
        )
        if not _IGNORED_ASSERTIONS.isdisjoint(assertions):
            continue
        if term is not None:
            (episode.excluded if Assertion.NEGATED in assertions else episode.observed).add(term)
        if Assertion.NEGATED not in assertions:
            episode.keys += (
                key for key in keys[first_index : last_index + 1] if term is not None or key not in _NEGATION_KEYS
            )


def extract_episodes(notes: Sequence[Note], search_data: SearchData) -> list[Episode]:
    """Return one episode per note, omitting notes with no new words and no excluded terms."""
    episodes, term_indices = [Episode(note.name) for note in notes], search_data.names.term_indices
    for note, episode in zip(notes, episodes, strict=True):
        episode.observed = {term_indices[term] for term in note.observed if term in term_indices}
        episode.excluded = {term_indices[term] for term in note.excluded if term in term_indices}
        keys = TokenBatch.from_texts(
            _get_unpunctuated_name(term, search_data) for term in sorted(episode.observed)
        ).keys
        episode.keys = keys[keys != BOUNDARY_KEY].tolist()
        episode.has_prose = any(map(str.isalpha, _TERM.sub("", note.text)))
    sentences = list(_deduplicate_sentences(notes, search_data))
    words = TokenBatch.from_texts(sentence.text for _, sentence in sentences)
    boundaries = np.searchsorted(words.text_indices, np.arange(len(sentences) + 1)).tolist()
    terms: list[dict[int, tuple[int, int]]] = [{} for _ in sentences]
    for term, first_index, last_index in zip(
        *(column.tolist() for column in search_data.phrases.find_matches(words.keys)), strict=True
    ):
        start = boundaries[sentence_index := words.text_indices[first_index]]
        terms[sentence_index][first_index - start] = last_index - start, term
    token_indices, keys = words.token_indices.tolist(), words.keys.tolist()
    for (note_index, sentence), start, end, sentence_terms in zip(
        sentences, boundaries, boundaries[1:], terms, strict=False
    ):
        _add_sentence(episodes[note_index], sentence, token_indices[start:end], keys[start:end], sentence_terms)
    for note, episode in zip(notes, episodes, strict=True):
        # A number matches unrelated reports by chance.
        number_keys = set(map(hash_token, _NUMBER.findall(note.text)))
        episode.keys = [key for key in episode.keys if key not in number_keys]
    return [episode for episode in episodes if episode.keys or episode.excluded]


def merge_episodes(episodes: Sequence[Episode]) -> Episode:
    """Merge `episodes`. A term observed in any episode counts as observed, even if a later one excludes it."""
    observed = {term for episode in episodes for term in episode.observed}
    excluded = {term for episode in episodes for term in episode.excluded} - observed
    keys = [key for episode in episodes for key in episode.keys]
    return Episode("", observed, excluded, keys, any(episode.has_prose for episode in episodes))
