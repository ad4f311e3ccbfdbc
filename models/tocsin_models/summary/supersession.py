"""Finds the statements that a later statement contradicts.

A statement is as old as its first occurrence, so copying it forward does not renew it.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import cache

from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence
from tocsin_models.summary.allergies import extract_allergy_claims
from tocsin_models.summary.claims.claim import Claim, State, is_contradiction
from tocsin_models.summary.claims.findings import extract_finding_claims
from tocsin_models.summary.claims.lexicon import find_allergen_family
from tocsin_models.summary.claims.measurements import extract_measurement_claims
from tocsin_models.summary.claims.therapies import extract_therapy_claims
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.statements import Contradiction, Rank, Statement
from tocsin_models.summary.updates import find_possible_changes

_SECTIONS_WITHOUT_CLAIMS = (SectionKind.FAMILY_HISTORY, SectionKind.CONSENT, SectionKind.INSTRUCTIONS)
# "A 68-year-old with atrial fibrillation" names a diagnosis, which today's rhythm does not contradict.
_INTRODUCTION = re.compile(r"\b\d+[- ]?(?:years?[- ]old|y/?o)", re.IGNORECASE)
# Of later claims that differ only in value, the latest few decide every comparison.
_MAX_VALUES_PER_STATE = 4


def attach_claims(passages_by_note: Sequence[Sequence[Passage]], common_words: Container[str]) -> None:
    @cache
    def extract_claims(sentence: Sentence) -> list[Claim]:
        if sentence.kind in _SECTIONS_WITHOUT_CLAIMS or sentence.is_heading:
            return []
        return extract_allergy_claims(
            sentence,
            [
                *extract_therapy_claims(sentence, common_words),
                *([] if _INTRODUCTION.search(sentence.text) else extract_finding_claims(sentence)),
                *extract_measurement_claims(sentence),
            ],
        )

    for passages in passages_by_note:
        for passage in passages:
            passage.claims = extract_claims(passage.sentence)


def _iterate_statements(
    passages_by_note: Sequence[Sequence[Passage]], removed_by_note: Sequence[Sequence[Passage]]
) -> Iterator[Statement]:
    """Yield the claims of each sentence that is no copy. A claim that an edit leaves as it was keeps its rank."""
    ranks: dict[Passage, dict[Claim, Rank]] = {}
    for passages, removed in zip(passages_by_note, removed_by_note, strict=True):
        inherited_ranks = {key: rank for passage in removed for key, rank in ranks[passage.original].items()}
        for passage in passages:
            if passage.source:
                continue
            ranks[passage] = {}
            for claim_index, claim in enumerate(passage.claims):
                is_change = claim.is_change or claim.state is State.ALLERGY
                rank = Rank(
                    passage.note_index, passage.sentence.addendum_index, is_change, passage.sentence_index, claim_index
                )
                if claim.state is not State.MEASURED:
                    rank = ranks[passage][claim.key] = inherited_ranks.get(claim.key, rank)
                yield Statement(rank, claim, passage)


def _is_superseding(earlier: Statement, later: Statement) -> bool:
    if earlier.passage is later.passage:
        return False
    # One note narrates a course, with several values and findings. Only a reported change overrides its other text.
    is_same_text = earlier.rank[:2] == later.rank[:2]
    return (later.rank.is_change or not is_same_text) and is_contradiction(earlier.claim, later.claim)


class Supersession:
    """The contradictions of a record's passages. It is built in time linear in the number of claims."""

    def __init__(
        self, passages_by_note: Sequence[Sequence[Passage]], removed_by_note: Sequence[Sequence[Passage]]
    ) -> None:
        statements = list(_iterate_statements(passages_by_note, removed_by_note))
        self._contradictions = defaultdict[Passage, list[Contradiction]](list)
        self._later_by_subject = defaultdict[str, dict[object, list[Statement]]](dict)
        # A claim about the past ("on warfarin at home") is older than every claim about the present.
        for statement in sorted(statements, key=lambda item: (not item.claim.is_past, item.rank), reverse=True):
            if later := self._find_superseding(statement):
                self._contradictions[statement.passage].append(Contradiction(statement.claim, later))
                if later.claim.state is not State.MEASURED and later.rank.note_index > statement.rank.note_index:
                    later.passage.is_reversal = True
            if not statement.claim.is_past:
                self._register_statement(statement)
        self._possible_changes = defaultdict[Passage, list[Contradiction]](list)
        originals = (passage for passages in passages_by_note for passage in passages if not passage.source)
        for passage, change in find_possible_changes(originals, statements):
            if passage not in self._contradictions:
                change.later.passage.is_update = True
            self._possible_changes[passage].append(change)
        self._allergies = {item.claim.subject: item.passage for item in statements if item.claim.state is State.ALLERGY}

    def _find_superseding(self, statement: Statement) -> Statement | None:
        candidates = (
            later
            for subject in filter(None, (statement.claim.subject, statement.claim.group))
            for statements in self._later_by_subject[subject].values()
            for later in statements
            if subject in (statement.claim.subject, later.claim.subject) and _is_superseding(statement, later)
        )
        return max(candidates, key=lambda later: later.rank, default=None)

    def _register_statement(self, statement: Statement) -> None:
        claim = statement.claim
        kind = claim.subject, claim.state, claim.side, claim.site, claim.is_change, claim.is_adjustment
        for subject in filter(None, (claim.subject, claim.group)):
            statements = self._later_by_subject[subject].setdefault(kind, [])
            if len(statements) < _MAX_VALUES_PER_STATE and all(other.claim.key != claim.key for other in statements):
                statements.append(statement)

    def get_contradictions(self, passage: Passage) -> Sequence[Contradiction]:
        return self._contradictions.get(passage.original, ())

    def get_changes(self, passage: Passage) -> list[Contradiction]:
        """Return the contradictions of `passage`, and the later statements that may have changed it."""
        return [*self.get_contradictions(passage), *self._possible_changes.get(passage.original, ())]

    def find_current_statement(self, contradiction: Contradiction) -> Statement:
        """Follow a claim through its later changes, as from a dose to its stop and then to its resumption."""
        statement = contradiction.later
        while later := next(
            (item.later for item in self.get_contradictions(statement.passage) if item.claim == statement.claim), None
        ):
            statement = later
        return statement

    def find_claim_conflict(self, claim: Claim) -> Passage | None:
        """Return the allergy to the drug that `claim` gives."""
        if claim.state is not State.ACTIVE or claim.is_past:
            return None
        subjects = claim.subject, claim.group, find_allergen_family(claim.subject)
        return next(filter(None, map(self._allergies.get, subjects)), None)

    def find_allergy_conflict(self, passage: Passage) -> Passage | None:
        return next(filter(None, map(self.find_claim_conflict, passage.claims)), None)
