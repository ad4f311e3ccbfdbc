"""A record's sentences, in the order in which they were written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from tocsin_models.notes.normalization import normalize_span
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence, locate_sentences
from tocsin_models.summary.citations import compute_text_version
from tocsin_models.summary.claims.claim import Claim, Span
from tocsin_models.summary.classifier.model import Prediction, load_classifier
from tocsin_schemas.records import Citation, Note

WORD = re.compile(r"[^\W_]+")
NEGATIONS = frozenset(("no", "not", "never", "without", "denies", "denied", "negative", "evidence", "longer"))
# Dates, day counters, list markers and final punctuation, which change in copied text without adding information.
_VOLATILE_TEXT = re.compile(
    r"\b(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|(?:day|pod|hd) ?#? ?\d+)\b|^(?:[-*•#]+|\d\d?[.)]) |[.,;]+$"
)
_HEADER_DAY = re.compile(
    r"\b(?:(?:pod|hd|(?:hospital|icu|post-?op\w*) day|day) ?#? ?\d{1,3}|\d\d?/\d\d?/\d{2,4})\b", re.IGNORECASE
)
_MAX_HEADER_WORDS = 10
_ORDER_LINE = re.compile(
    r"\s*\n\s*(?!.*(?:allerg|react|caus|\())(?=.*\b(?:infusion|infusing|drip|gtt|running|continue)\b)", re.IGNORECASE
)


class Entry(NamedTuple):
    """A note without its addenda, or one addendum."""

    note: Note
    span: Span
    written: datetime | None
    day: str | None
    """The label that dates an entry with no `written`."""
    version: str
    is_known: bool
    """The reader has already seen the note."""


@dataclass(eq=False)
class Passage:
    sentence: Sentence
    entry: Entry
    span: Span
    """Offsets in the note's text."""
    note_index: int
    """The index of `entry` in order of time."""
    sentence_index: int
    sentence_count: int
    """The number of sentences in the entry."""
    source: "Passage | None" = None
    """The first occurrence of the sentence, if this one is a copy."""
    previous_version: "Passage | None" = None
    claims: Sequence[Claim] = ()
    is_reversal: bool = False
    """The sentence changes a therapy or a finding that an earlier note states."""
    is_update: bool = False
    """The sentence replaces an earlier one about its subject, which it may or may not contradict."""
    text: str = field(init=False)
    """The verbatim text from the note."""
    words: list[str] = field(init=False)
    normalized_text: str = field(init=False)

    def __post_init__(self) -> None:
        self.text = self.entry.note.text[self.span.start : self.span.end]
        lower_text = self.sentence.text.lower()
        self.words = WORD.findall(lower_text)
        content = lower_text.removeprefix(f"{self.section}: ") if self.section else lower_text
        self.normalized_text = _VOLATILE_TEXT.sub("", content)

    @property
    def section(self) -> str:
        return self.sentence.section

    @property
    def original(self) -> "Passage":
        return self.source or self

    @cached_property
    def prediction(self) -> Prediction | None:
        if self.source:
            return self.source.prediction
        # A heading such as "24h events:" would dilute the score.
        heading_words = WORD.findall(self.section)
        start = len(heading_words) if self.words[: len(heading_words)] == heading_words else 0
        return load_classifier().classify_words(self.words[start:])

    @property
    def first_note_index(self) -> int:
        return self.original.note_index

    @property
    def position(self) -> tuple[int, int]:
        return self.note_index, self.span.start

    @property
    def citation(self) -> Citation:
        start, end = self.span
        return Citation(file=self.entry.note.name, start=start, end=end, quote=self.text, version=self.entry.version)

    @property
    def word_count(self) -> int:
        return len(self.text.split())

    @property
    def has_negation_change(self) -> bool:
        previous = self.previous_version
        return previous is not None and NEGATIONS.isdisjoint(self.words) != NEGATIONS.isdisjoint(previous.words)

    def extract_excerpt(self, span: Span) -> "Passage":
        """Return the passage for `sentence.text[span]`, which must start and end at word boundaries."""
        text, words = self.sentence.text, list(WORD.finditer(self.text))
        first_index, end_index = (len(WORD.findall(text[:offset])) for offset in span)
        if len(words) != len(WORD.findall(text)) or first_index >= end_index:
            return self
        start = words[first_index].start() if first_index else 0
        excerpt_text = text[span.start : span.end].strip()
        trailing_count = len(re.sub(r"^.*[^\W_]", "", excerpt_text))
        end = len(self.text) if span.end == len(text) else words[end_index - 1].end() + trailing_count
        return replace(
            self,
            sentence=self.sentence._replace(text=excerpt_text),
            span=Span(self.span.start + start, self.span.start + end),
            previous_version=None,
            claims=(),
        )


def _format_day(note: Note, note_index: int, note_count: int) -> str:
    """Return the hospital day or date in the first line of `note`, or else the note's index."""
    header = note.text.lstrip()[:200].partition("\n")[0]
    match = _HEADER_DAY.search(header) if len(header.split()) <= _MAX_HEADER_WORDS else None
    return match[0] if match else f"note {note_index + 1} of {note_count}"


def _split_entries(notes: Sequence[Note], known_count: int) -> Iterator[Entry]:
    for note_index, note in enumerate(notes):
        starts = [0, *(addendum.start for addendum in note.addenda)]
        times = [note.written, *(addendum.written for addendum in note.addenda)]
        version = compute_text_version(note.text)
        for start, end, written in zip(starts, [*starts[1:], len(note.text)], times, strict=True):
            day = None if written else _format_day(note, note_index, len(notes))
            yield Entry(note, Span(start, end), written, day, version, note_index < known_count)


def _locate_sentences(text: str) -> Iterator[tuple[Sentence, int, int]]:
    """A drug order that follows a full line of allergens looks like a wrapped line, and is split off again."""
    for sentence, start, end in locate_sentences(text):
        if sentence.kind is SectionKind.ALLERGIES and (line_break := _ORDER_LINE.search(text, start, end)):
            yield sentence._replace(text=normalize_span(text[start : line_break.start()])), start, line_break.start()
            yield Sentence(normalize_span(text[line_break.end() : end]), ""), line_break.end(), end
        else:
            yield sentence, start, end


def split_passages(notes: Sequence[Note], known_count: int = 0) -> list[list[Passage]]:
    """Return the passages of each entry. The first `known_count` of `notes` have been seen by the reader.

    Entries are ordered by when they were written, so that correcting an old note does not make its plan the latest.
    """
    entries = list(_split_entries(notes, known_count))
    if all(entry.written for entry in entries):
        entries.sort(key=lambda entry: entry.written.timestamp() if entry.written else 0)
    passages_by_note = []
    for note_index, entry in enumerate(entries):
        offset = entry.span.start
        sentences = [
            (sentence, Span(offset + start, offset + end))
            for sentence, start, end in _locate_sentences(entry.note.text[offset : entry.span.end])
            if any(map(str.isalpha, sentence.text))
        ]
        passages_by_note.append(
            [
                Passage(sentence, entry, span, note_index, sentence_index, len(sentences))
                for sentence_index, (sentence, span) in enumerate(sentences)
            ]
        )
    return passages_by_note
