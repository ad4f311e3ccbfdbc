"""Finds the statements that a later note may have changed, in words that the rules cannot interpret.

This is the fail-safe behind `supersession`: a new sentence about a subject outdates the earlier ones, unless it is
recognised as leaving the subject unchanged.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tocsin_models.summary.claims.claim import Claim, Span, State, are_different, find_side, is_past_clause
from tocsin_models.summary.claims.lexicon import is_drug_group, is_listed_therapy
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.statements import Contradiction, Rank, Statement
from tocsin_models.summary.subjects import (
    Subject,
    can_state_status,
    find_content_words,
    find_status_clauses,
    iterate_subjects,
    split_content_clauses,
)

# Intentions, conditions, monitoring, paperwork, single doses and denied changes.
_NO_CHANGE = re.compile(
    r"\b(?=\w)(?:may|might|could|would|will|consider\w*|plan(?:s|ned|ning)? (?:to|for|on)|hop(?:e|ing)"
    r"|anticipat\w+|ready"
    r"|think\w*|if|unless|in case|tomorrow|next|parameters?|for [\w ]{1,20}(?:[<>] ?\d+|below|less than)|discuss\w*"
    r"|no need to|as (?:usual|ordered|scheduled|before)"
    r"|(?:levels?|troughs?) (?:\w+ )?(?:pending|due|sent|drawn|ordered|therapeutic)|(?<!sub)(?<=is )therapeutic"
    r"|educat\w+|teaching|counsel\w+|precautions|auth|authori[sz]ation|consulted"
    r"|bolus\w*|extra|one[- ]time|(?<!not )(?<!n't )(?<!longer )(?<!poorly )tolerat(?:es|ed|ing)|unchanged"
    r"|(?:not|never|n't) (?:been |be )?(?:stop|discontinu|h[eo]ld|allergic|remov|chang)\w*)\b"
)
_ADMINISTRATION = re.compile(r"(?!.*\b(?:last|final|no|not|never)\b).*\b(?:given|administered)(?: at [\d:]+)?\.?$")
_INDICATION = re.compile(r"\b(?:for|per|given|to|with)\b|$")
_NORMAL_VALUES = ("normal", "stable", "patent", "sinus", "negative", "none")


class _Update(NamedTuple):
    statement: Statement
    is_leading: bool
    """The subject opens its clause, so the clause is about it."""


def _may_report_change(passage: Passage, clause: Span) -> bool:
    sentence = passage.sentence
    text = sentence.text.lower()
    return not (
        _NO_CHANGE.search(text, *clause)
        or _ADMINISTRATION.match(text, *clause)
        or text.startswith(("if ", "once "))
        or is_past_clause(sentence, clause)
    )


def _has_uninterpreted_words(statement: Statement) -> bool:
    """Return whether the clause has more than cues, doses and an indication: "Last dose of X was given"."""
    text, (start, end) = statement.passage.sentence.text.lower(), statement.claim.clause
    indication = _INDICATION.search(text, start, end)
    therapy_count = sum(claim.is_therapy and claim.clause == (start, end) for claim in statement.passage.claims)
    return len(find_content_words(text, start, indication.start() if indication else end)) > therapy_count


def _may_change_therapy(earlier: Claim, update: _Update) -> bool:
    later = update.statement.claim
    if later.subject != earlier.subject and later.state is not State.MENTIONED:
        return False
    if earlier.state is State.STOPPED:
        return later.state is State.MENTIONED and update.is_leading
    if later.state is State.ACTIVE:
        return earlier.value is not None and later.value is None and _has_uninterpreted_words(update.statement)
    return later.state is not State.STOPPED


def _has_abnormal_finding(passage: Passage, clause: Span) -> bool:
    return any(
        claim.clause.end == clause.end and claim.state is State.PRESENT and claim.value not in _NORMAL_VALUES
        for claim in passage.claims
    )


class _UpdateIndex:
    """The latest statements about each subject that may report a change. Notes are added from last to first."""

    def __init__(self, subjects: Container[str]) -> None:
        self._subjects = subjects
        self._therapies = defaultdict[str, dict[object, _Update]](dict)
        self._words = defaultdict[str, dict[object, _Update]](dict)

    def add_therapy(self, statement: Statement) -> None:
        claim, passage = statement.claim, statement.passage
        updates, key = self._therapies[claim.subject], (claim.state, claim.side, claim.site, claim.value is None)
        if key not in updates and _may_report_change(passage, claim.clause):
            words = find_content_words(passage.sentence.text.lower(), *claim.clause)
            updates[key] = _Update(statement, bool(words) and claim.subject.startswith(words[0][:4]))

    def add_words(self, passage: Passage) -> None:
        text = passage.sentence.text.lower()
        rank = Rank(passage.note_index, passage.sentence.addendum_index, False, passage.sentence_index, 0)
        for clause in split_content_clauses(passage.sentence):
            words = enumerate(find_content_words(text, *clause))
            if not (keys := [(word, index == 0) for index, word in words if word in self._subjects]):
                continue
            side = find_side(text, *clause)
            keys = [(word, is_leading) for word, is_leading in keys if (side, is_leading) not in self._words[word]]
            if keys and _may_report_change(passage, clause):
                statement = Statement(rank, Claim("", State.MENTIONED, side=side, clause=clause), passage)
                for word, is_leading in keys:
                    self._words[word][side, is_leading] = _Update(statement, is_leading)

    def find_therapy_update(self, statement: Statement) -> Statement | None:
        claim = statement.claim
        subjects = (claim.subject, claim.group) if is_drug_group(claim.group) else (claim.subject,)
        candidates = (
            update.statement
            for subject in subjects
            for update in self._therapies[subject].values()
            if update.statement.rank[:2] > statement.rank[:2]
            and not are_different(claim.side, update.statement.claim.side)
            and not are_different(claim.site, update.statement.claim.site)
            and _may_change_therapy(claim, update)
        )
        return max(candidates, key=lambda later: later.rank, default=None)

    def find_word_update(self, passage: Passage, subject: Subject) -> Statement | None:
        """A passing mention does not outdate an abnormal finding, whose omission would be unsafe too."""
        is_abnormal = _has_abnormal_finding(passage, subject.clause)
        candidates = (
            update.statement
            for update in self._words[subject.word].values()
            if not are_different(subject.side, update.statement.claim.side)
            and (update.is_leading or not is_abnormal)
            and (update.is_leading or not subject.is_predicate)
            and update.statement.passage.normalized_text != passage.normalized_text
        )
        return max(candidates, key=lambda later: later.rank, default=None)


def _is_interpreted(claim: Claim) -> bool:
    """Return whether the claim identifies the subject of its clause better than the clause's first words do."""
    if claim.state is State.MENTIONED:
        return is_listed_therapy(claim.subject)
    return claim.state in (State.MEASURED, State.ALLERGY) or claim.is_therapy


def _find_subjects(passage: Passage) -> list[Subject]:
    if not (clauses := find_status_clauses(passage.sentence)):
        return []
    text = passage.sentence.text.lower()
    interpreted_ends = {claim.clause.end for claim in passage.claims if _is_interpreted(claim)}
    return [
        subject
        for clause in clauses
        if clause.end not in interpreted_ends
        for subject in iterate_subjects(text, clause)
    ]


def _get_entry_index(passage: Passage) -> tuple[int, int]:
    return passage.note_index, passage.sentence.addendum_index


def find_possible_changes(
    passages: Iterable[Passage], statements: Sequence[Statement]
) -> Iterator[tuple[Passage, Contradiction]]:
    """`passages` are those that are not copies, in record order, and `statements` are their claims."""
    subjects = {passage: _find_subjects(passage) for passage in passages if can_state_status(passage.sentence)}
    index = _UpdateIndex({subject.word for items in subjects.values() for subject in items})
    therapies = [item for item in statements if item.claim.is_therapy and not item.claim.is_past]
    # Most uncommon words are only ever mentioned, and are no therapy.
    names = {item.claim.subject for item in therapies if item.claim.state is not State.MENTIONED}
    therapies = [item for item in therapies if item.claim.subject in names or is_listed_therapy(item.claim.subject)]
    for statement in sorted(therapies, key=lambda item: item.rank, reverse=True):
        claim, passage = statement.claim, statement.passage
        is_status = claim.state is not State.MENTIONED or (
            is_listed_therapy(claim.subject) and find_status_clauses(passage.sentence)
        )
        if is_status and (later := index.find_therapy_update(statement)):
            yield passage, Contradiction(claim, later, is_certain=False)
        index.add_therapy(statement)
    for _, group in groupby(reversed(subjects), key=_get_entry_index):
        entry_passages = list(group)
        for passage in entry_passages:
            for subject in subjects[passage]:
                if later := index.find_word_update(passage, subject):
                    claim = Claim("", State.MENTIONED, clause=subject.clause)
                    yield passage, Contradiction(claim, later, is_certain=False)
        for passage in entry_passages:
            index.add_words(passage)
