"""Checks that the notes support a generated sentence.

No drug list is complete, so every word that is absent from the source sentences counts as a hallucination, except for a
few narrative words.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from tocsin_models.notes.assertion import Assertion, detect_assertions
from tocsin_models.notes.sentences import Sentence, split_sentences
from tocsin_models.notes.tokenizer import BOUNDARY_KEY, hash_token
from tocsin_models.summary.claims.claim import State
from tocsin_models.summary.claims.findings import extract_finding_claims
from tocsin_models.summary.claims.therapies import extract_therapy_claims
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.selection import format_passage

_TOKEN = re.compile(r"(?:[<>≤≥±−] ?|(?<![\w-])-)?\d+(?:[.,/:]\d+)*|[^\W\d_]+|%")
_NARRATIVE_WORD_KEYS = {
    hash_token(word)
    for word in """case report present presented describe here herein showed revealed demonstrated found performed
    underwent diagnosed diagnosis referred admitted hospital history examination subsequently however developed
    year old no not without""".split()  # noqa: SIM905
}
_MAX_SOURCES = 2
_COMPARED_ASSERTIONS = (Assertion.NEGATED, Assertion.RELATIVE, Assertion.HYPOTHETICAL)

_Claims = set[tuple[object, ...]]


def _extract_claims(sentence: Sentence) -> _Claims:
    """Return each word with its assertion flags, and each number with its preceding word and its unit."""
    claims: _Claims = set()
    tokens = [
        (token, token[0] if token[0][-1].isdigit() else hash_token(token[0]))
        for token in _TOKEN.finditer(sentence.text)
    ]
    tokens = [
        (token, key)
        for token, key in tokens
        if isinstance(key, str) or (key > BOUNDARY_KEY and key not in _NARRATIVE_WORD_KEYS)
    ]
    for token, key in tokens:
        assertions = detect_assertions(sentence, *token.span())
        claims.add((key, *(assertion in assertions for assertion in _COMPARED_ASSERTIONS)))
    keys = [key for _, key in tokens]
    claims |= {pair for pair in pairwise(keys) if isinstance(pair[1], str)}
    for token, key in tokens:
        if (
            isinstance(key, str)
            and (unit := re.match(r"[ -]?([^\W\d_]+|%)", sentence.text[token.end() :]))
            and hash_token(unit[1])
        ):
            claims.add((key, "unit", hash_token(unit[1])))
    return claims


def _extract_states(text: str) -> set[tuple[object, ...]]:
    """Return the state of each therapy and finding in `text`, and its value, if it has one."""
    states: set[tuple[object, ...]] = set()
    for sentence in split_sentences(text):
        for claim in (*extract_therapy_claims(sentence, ()), *extract_finding_claims(sentence)):
            # A bare drug name reads as a drug that is given.
            if claim.group or claim.state is not State.MENTIONED:
                state = State.ACTIVE if claim.state is State.MENTIONED else claim.state
                states |= {(claim.subject, state, None), (claim.subject, state, claim.value)}
    return states


def _has_source_states(text: str, sources: Sequence[Passage]) -> bool:
    """The sources "Heparin stopped" and "Continue aspirin" have each word of "Continue heparin", yet deny it."""
    return _extract_states(text) <= {state for source in sources for state in _extract_states(source.sentence.text)}


class FaithfulnessChecker:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self._claims = {
            passage: _extract_claims(Sentence(" ".join(format_passage(passage).split()), passage.section))
            for passage in passages
        }

    def find_sources(self, text: str) -> list[Passage]:
        """Return up to `_MAX_SOURCES` passages that together support all claims of `text`, or an empty list."""
        unsupported_claims = {claim for sentence in split_sentences(text) for claim in _extract_claims(sentence)}
        sources = list[Passage]()
        while unsupported_claims and self._claims and len(sources) < _MAX_SOURCES:
            sources.append(max(self._claims, key=lambda passage: len(self._claims[passage] & unsupported_claims)))
            unsupported_claims -= self._claims[sources[-1]]
        return [] if unsupported_claims or not _has_source_states(text, sources) else sources
