"""Follows text that is copied forward: where each sentence first appeared, and which copy edited or dropped it."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.tokenizer import hash_token
from tocsin_models.summary.claims.claim import State
from tocsin_models.summary.passages import NEGATIONS, WORD, Passage

_MIN_WORDS_FOR_EDIT_MATCH = 3
# Boilerplate occurs in every note. Comparing only with its latest notes keeps the time linear.
_MAX_NOTES_PER_SENTENCE = 6
_MIN_SHARED_SENTENCES = 2
_MIN_PASTED_WORDS = 8
# The fraction of a note that its copy repeats, if their titles are equal, absent or different.
_MIN_SHARED_FRACTION = {True: 0.2, None: 0.5, False: 0.8}
_TITLE = re.compile(r"\b(?:notes?|consult\w*|report|summary|review|rounds?|handover|hand-?off|progress|entry)\b")
_MAX_TITLE_WORDS = 10
# A note replaces these sections of the previous note with its title, even if it copies nothing.
_STATUS_SECTIONS = (SectionKind.PLAN, SectionKind.MEDICATIONS, SectionKind.EXAMINATION)
_STANDING_SECTIONS = (SectionKind.ALLERGIES, SectionKind.CODE_STATUS)

_Key = tuple[str, str]


class CopyHistory(NamedTuple):
    retained: list[Passage]
    """The latest occurrence of each sentence that no later copy edited or dropped, in record order."""
    dropped: list[Passage]
    """The last occurrence of each sentence that a later copy dropped."""
    removed_by_note: list[list[Passage]]
    """For each note, the sentences that it edited or dropped from the note that it copies."""


def _get_key(passage: Passage) -> _Key:
    """The same words state something else under a family or past history, or under another site's heading."""
    return passage.section, passage.normalized_text


def _compute_signatures(normalized_text: str) -> list[int]:
    """Return hashes for near-duplicate detection.

    The first ignores numbers and negations. Each of the others also omits one word.
    """
    keys = [
        key
        for word in WORD.findall(normalized_text)
        if not word[0].isdigit() and word not in NEGATIONS and (key := hash_token(word))
    ]
    full_signature = sum(keys)
    return [full_signature, *(full_signature - key for key in keys if len(keys) > _MIN_WORDS_FOR_EDIT_MATCH)]


def find_title(passages: Sequence[Passage]) -> str | None:
    if not passages or len(passages[0].words) > _MAX_TITLE_WORDS or passages[0].text.endswith("."):
        return None
    words = [word for word in WORD.findall(passages[0].normalized_text) if word.isalpha()]
    title = " ".join(words)
    return title if _TITLE.search(title) else None


def _is_pasted(passage: Passage, shared_count: int) -> bool:
    """Return whether a sentence that an earlier note has, with `shared_count` others, is pasted and not stated afresh.

    "Afebrile" and "Heparin held" recur. "Continue heparin" is never how a note reports that heparin was resumed.
    """
    return (
        shared_count > _MIN_SHARED_SENTENCES
        or len(passage.words) >= _MIN_PASTED_WORDS
        or any(claim.state is State.ACTIVE and not claim.is_change for claim in passage.claims)
    )


class _CopyTracker:
    def __init__(self, passages_by_note: Sequence[Sequence[Passage]]) -> None:
        self._passages_by_note = passages_by_note
        self._notes = [{_get_key(passage): passage for passage in passages} for passages in passages_by_note]
        self._titles = list(map(find_title, passages_by_note))
        self._get_signatures = cache(_compute_signatures)
        self._notes_by_signature = defaultdict[int, deque[int]](partial(deque, maxlen=_MAX_NOTES_PER_SENTENCE))
        self._body_sizes: list[int] = []
        self._last_note_by_title: dict[str | None, int] = {}
        self._last_occurrences: dict[str, Passage] = {}
        self._keys_by_signature: dict[tuple[str, int], _Key] = {}
        self._removed_originals: set[Passage] = set()
        self.retained: dict[_Key, Passage] = {}
        self.dropped: dict[_Key, Passage] = {}

    def _get_body_signatures(self, note_index: int) -> set[int]:
        """Titles, headings, allergies and code status are equal in notes that are not copies."""
        return {
            self._get_signatures(passage.normalized_text)[0]
            for passage in self._notes[note_index].values()
            if not passage.sentence.is_heading
            and passage.sentence.kind not in _STANDING_SECTIONS
            and (passage.sentence_index or not self._titles[note_index])
        }

    def _find_predecessor(self, note_index: int, signatures: set[int]) -> int | None:
        """Return the index of the note that the note at `note_index` is a copy of."""
        title = self._titles[note_index]
        shared_counts = Counter(index for signature in signatures for index in self._notes_by_signature[signature])
        candidates = []
        for index, shared_count in shared_counts.items():
            is_same_title = title == self._titles[index] if title and self._titles[index] else None
            fraction = shared_count / self._body_sizes[index]
            min_count = 1 if is_same_title else _MIN_SHARED_SENTENCES
            if shared_count >= min_count and fraction >= _MIN_SHARED_FRACTION[is_same_title]:
                is_complete = shared_count >= _MIN_SHARED_FRACTION[None] * len(signatures)
                candidates.append((bool(is_same_title), is_complete, index))
        return max(candidates)[-1] if candidates else None

    def _find_replaced_status(self, note_index: int) -> list[Passage]:
        title = self._titles[note_index]
        if not title or (previous_index := self._last_note_by_title.get(title)) is None:
            return []
        kinds = {passage.sentence.kind for passage in self._notes[note_index].values()}.intersection(_STATUS_SECTIONS)
        return [passage for passage in self._notes[previous_index].values() if passage.sentence.kind in kinds]

    def _link_sources(self, note_index: int, predecessor_index: int | None) -> None:
        passages = self._passages_by_note[note_index]
        predecessor = {} if predecessor_index is None else self._notes[predecessor_index]
        copied = {passage.normalized_text: passage for passage in predecessor.values()}
        repeated = [self._last_occurrences.get(passage.normalized_text) for passage in passages]
        shared_counts = Counter(earlier.note_index for earlier in repeated if earlier)
        for passage, earlier in zip(passages, repeated, strict=True):
            # A sentence that returns to a note from which it had been removed is a new statement.
            is_restored = earlier and predecessor and earlier.original in self._removed_originals
            source = predecessor.get(_get_key(passage)) or copied.get(passage.normalized_text)
            if not source and earlier and not is_restored and _is_pasted(passage, shared_counts[earlier.note_index]):
                source = earlier
            if source:
                passage.source, passage.previous_version = source.original, source.previous_version

    def _link_edits(self, note_index: int, removed: Iterable[Passage]) -> None:
        """Pair each new sentence with the removed one that it resembles, or with any that differs only in numbers."""
        note = self._notes[note_index]
        removed_by_signature = {
            (passage.section, signature): passage
            for passage in removed
            for signature in self._get_signatures(passage.normalized_text)
        }
        for passage in note.values():
            if passage.source:
                continue
            signatures = [(passage.section, signature) for signature in self._get_signatures(passage.normalized_text)]
            previous = next(filter(None, map(removed_by_signature.get, signatures)), None)
            if not previous and (key := self._keys_by_signature.get(signatures[0])) and key not in note:
                previous = self.retained.pop(key, None)
            if previous:
                passage.previous_version = previous
                self.dropped.pop(_get_key(previous), None)

    def add_note(self, note_index: int) -> list[Passage]:
        """Return the sentences that the note removed."""
        note, signatures = self._notes[note_index], self._get_body_signatures(note_index)
        self._body_sizes.append(len(signatures))
        predecessor_index = self._find_predecessor(note_index, signatures)
        self._link_sources(note_index, predecessor_index)
        replaced = self._find_replaced_status(note_index)
        if predecessor_index is not None:
            replaced += self._notes[predecessor_index].values()
        removed = [passage for passage in dict.fromkeys(replaced) if _get_key(passage) not in note]
        texts = {passage.normalized_text for passage in note.values()}
        for passage in removed:
            self.retained.pop(_get_key(passage), None)
            if passage.normalized_text not in texts:
                self.dropped[_get_key(passage)] = passage
                self._removed_originals.add(passage.original)
        self._link_edits(note_index, removed)
        for key, passage in note.items():
            self._last_occurrences[passage.normalized_text] = passage
            if passage.original not in self._removed_originals or not passage.claims:
                self.retained[key] = passage
                self.dropped.pop(key, None)
                self._keys_by_signature[passage.section, self._get_signatures(passage.normalized_text)[0]] = key
        for signature in signatures:
            self._notes_by_signature[signature].append(note_index)
        self._last_note_by_title[self._titles[note_index]] = note_index
        return removed


def track_copies(passages_by_note: Sequence[Sequence[Passage]]) -> CopyHistory:
    """Set each passage's `source` and `previous_version`. Its `claims` must already be set."""
    tracker = _CopyTracker(passages_by_note)
    removed_by_note = [tracker.add_note(note_index) for note_index in range(len(passages_by_note))]
    retained = sorted(tracker.retained.values(), key=lambda passage: passage.position)
    return CopyHistory(retained, list(tracker.dropped.values()), removed_by_note)
