"""Divides a record into the lines that every summary has, and the current statements that compete for the rest."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

from tocsin_models.summary.allergies import find_allergies, find_allergy_span
from tocsin_models.summary.claims.claim import Claim, Span, State, split_clauses
from tocsin_models.summary.code_status import find_code_status, find_code_status_span
from tocsin_models.summary.copies import find_title, track_copies
from tocsin_models.summary.events import Event, find_events
from tocsin_models.summary.lists import extract_current_items
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.statements import Contradiction, Rank, Statement
from tocsin_models.summary.supersession import Supersession, attach_claims

_MIN_EXCERPT_WORDS = 8
_CONDITIONAL = re.compile(r"\b(?:if|unless|when|once|until)\b", re.IGNORECASE)


class Item(NamedTuple):
    """A passage as a summary presents it."""

    passage: Passage
    kind: Literal["allergy", "code_status", "note"] = "note"
    event: str | None = None
    is_superseded: bool = False
    conflict: Passage | None = None


def _find_current_span(passage: Passage, required: Span, contradictions: Sequence[Contradiction]) -> Span:
    """Return the clauses that overlap `required`, extended on both sides up to the nearest contradicted clause."""
    contradicted = {contradiction.claim.clause.end for contradiction in contradictions}
    clauses = split_clauses(passage.sentence.text)
    before = [
        index for index, clause in enumerate(clauses) if clause.end in contradicted and clause.end <= required.start
    ]
    after = [
        index for index, clause in enumerate(clauses) if clause.end in contradicted and clause.start >= required.end
    ]
    first_index = before[-1] + 1 if before else 0
    last_index = after[0] - 1 if after else len(clauses) - 1
    return Span(clauses[first_index].start, clauses[last_index].end)


def _is_outdated(contradictions: Sequence[Contradiction]) -> bool:
    """A later mention of dialysis outdates "on CRRT", which is a state, but not the report "CRRT started"."""
    return any(
        item.is_certain or (item.claim.state is State.ACTIVE and not item.claim.is_change) for item in contradictions
    )


class RecordContent:
    def __init__(self, passages_by_note: Sequence[Sequence[Passage]], common_words: Container[str]) -> None:
        attach_claims(passages_by_note, common_words)
        self._history = track_copies(passages_by_note)
        self._supersession = Supersession(passages_by_note, self._history.removed_by_note)
        self._allergies, allergy_mentions = find_allergies(passages_by_note)
        self._code_status = find_code_status(passages_by_note)
        titles = {passages[0] for passages in passages_by_note if len(passages) > 1 and find_title(passages)}
        self._excluded_passages = (
            allergy_mentions
            | self._code_status.mentions
            | {title for title in titles if all(claim.state is State.MENTIONED for claim in title.claims)}
        )
        self._events = defaultdict[Passage, list[Event]](list)
        for event in find_events(passages_by_note):
            if not event.passage.entry.is_known:
                self._events[event.passage].append(event)
        self._required_texts: set[str] = set()
        self.required_items = list(self._iterate_required_items())

    def _find_code_status_changes(self, passage: Passage) -> list[Contradiction]:
        """An old code status may share its sentence with an event or an allergy, which every summary has."""
        status = self._code_status
        if passage not in status.mentions or any(passage.original is item.original for item in status.current):
            return []
        newest, span = status.current[-1], find_code_status_span(passage)
        rank = Rank(newest.note_index, newest.sentence.addendum_index, True, newest.sentence_index, 0)
        later = Statement(rank, Claim("", State.MENTIONED, clause=find_code_status_span(newest)), newest)
        return [
            Contradiction(Claim("", State.MENTIONED, clause=clause), later)
            for clause in split_clauses(passage.sentence.text)
            if clause.start < span.end and span.start < clause.end
        ]

    def _trim_passage(self, passage: Passage, required: Span) -> tuple[Passage, list[Contradiction]]:
        """Cut the superseded clauses around `required`, and return the contradictions of the clauses that remain."""
        self._required_texts.add(passage.normalized_text)
        # An event is history, so only a therapy in it can be outdated by a mere mention.
        changes = self._supersession.get_changes(passage) + self._find_code_status_changes(passage)
        contradictions = [change for change in changes if change.is_certain or change.claim.subject]
        if not contradictions:
            return passage, []
        span = _find_current_span(passage, required, contradictions)
        excerpt = passage.extract_excerpt(span)
        return excerpt, [
            item for item in contradictions if excerpt is passage or span.start <= item.claim.clause.start < span.end
        ]

    def _iterate_standing_items(self) -> Iterator[Item]:
        for passage in self._allergies:
            yield Item(self._trim_passage(passage, find_allergy_span(passage))[0], "allergy")
        for passage in self._code_status.shown:
            if passage not in self._allergies:
                excerpt, _ = self._trim_passage(passage, find_code_status_span(passage))
                yield Item(excerpt, "code_status", is_superseded=passage not in self._code_status.current)

    def _iterate_event_items(self) -> Iterator[Item]:
        """Yield each event. One whose therapy or value has since changed is marked, and followed by the change."""
        updates = list[Statement]()
        for passage, events in self._events.items():
            required = Span(min(event.span.start for event in events), max(event.span.end for event in events))
            excerpt, contradictions = self._trim_passage(passage, required)
            yield Item(
                excerpt, event=", ".join(event.name for event in events), is_superseded=_is_outdated(contradictions)
            )
            updates += map(self._supersession.find_current_statement, contradictions)
        for _, claim, passage in updates:
            if passage.normalized_text not in self._required_texts:
                excerpt, contradictions = self._trim_passage(passage, claim.clause)
                yield Item(excerpt, is_superseded=_is_outdated(contradictions))

    def _iterate_required_items(self) -> Iterator[Item]:
        yield from self._iterate_standing_items()
        yield from self._iterate_event_items()
        # A drug that was newly ordered despite an allergy may really be running, so hiding it would be unsafe.
        conflicts = {
            conflict: passage
            for passage in self._history.retained
            if not self._supersession.get_contradictions(passage)
            and passage not in self._excluded_passages
            and (conflict := self._supersession.find_allergy_conflict(passage))
        }
        for conflict, passage in conflicts.items():
            if passage.normalized_text not in self._required_texts:
                self._required_texts.add(passage.normalized_text)
                yield Item(passage, conflict=conflict)

    def _extract_current_text(self, passage: Passage) -> list[Passage]:
        """Return `passage`, or its opening clauses if only later ones are superseded, or else its current items."""
        has_conflict = self._supersession.find_allergy_conflict(passage) is not None
        if not (changes := self._supersession.get_changes(passage)):
            return [] if has_conflict else [passage]
        if _CONDITIONAL.search(passage.text):
            return []
        span = _find_current_span(passage, Span(0, 1), changes)
        if items := extract_current_items(passage, changes, self._supersession.find_claim_conflict):
            return items
        if any(item.claim.clause.start < span.end for item in changes):
            return []
        excerpt = passage.extract_excerpt(span)
        return [excerpt] if _MIN_EXCERPT_WORDS <= excerpt.word_count < passage.word_count else []

    def find_candidates(self) -> list[Passage]:
        """Return the current statements that are new to the reader and not among `required_items`, in record order."""
        # "Heparin stopped" stays true when the next day's copy of its note no longer reports it.
        stops = [
            passage
            for passage in self._history.dropped
            if passage.original.is_reversal and any(claim.state is State.STOPPED for claim in passage.claims)
        ]
        passages = [
            passage
            for passage in sorted([*self._history.retained, *stops], key=lambda passage: passage.position)
            if not passage.original.entry.is_known
            and passage not in self._excluded_passages
            and passage.normalized_text not in self._required_texts
        ]
        return [excerpt for passage in passages for excerpt in self._extract_current_text(passage)]

    def has_new_text(self) -> bool:
        return any(not passage.original.entry.is_known for passage in self._history.retained)
