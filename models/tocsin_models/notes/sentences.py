"""Splits clinical text into sentences, each with its section, and sentences into phrases."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tocsin_models.notes.normalization import normalize_punctuation as normalize_punctuation
from tocsin_models.notes.normalization import normalize_span
from tocsin_models.notes.outline import SectionTracker, split_segments
from tocsin_models.notes.sections import SectionKind, classify_heading

_MAX_PHRASE_WORDS = 3
_MAX_SENTENCE_CHARACTERS = 600

STOP_WORDS = frozenset(
    """a about after again also an and any are as at be been before being but by can could did do does during for
    from had has have he her him his if in into is it its may might no nor not now of on or our patient per pt she
    should so than that the their then there these they this those to up was we were when which while who will
    with without would""".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W\d_]{2,30}|\ba\b")
# A single letter before a full stop is an initial, unless it ends "I/O", "N/V", "c/d/i" or a unit: "units/h", "2 L".
# "H/o." and "r/o." qualify the words after them, so a slash alone is not sufficient.
_NO_INITIAL = r"(?:(?<!\b[A-Za-z]\.)|(?<=(?i:i[/&]o|n/v|d/i|[^b]/[hdl])\.|\d [JLg]\.)(?!\s*[a-z]))"
_SENTENCE_END = re.compile(
    rf"(?<=[.!])(?<!\.{{4}}){_NO_INITIAL}(?<!\bvs\.)(?<!\bDr\.)(?<!\bapprox\.)[,\"')]{{0,8}}(?:\s+|(?=[A-Z]))"
    r"|(?<=\w\?)\s+(?!\s|"
    r"(?i:yes|no|none|denies|denied|negative|absent|[yn])\b[.\s]*\Z)"
)
# Text without punctuation is cut at a space, or else inside a word.
_CHUNK = re.compile(
    rf"[^\s,](?:.{{0,{_MAX_SENTENCE_CHARACTERS - 2}}}[^\s,](?=[\s,]|\Z)|[^\s,]{{0,{_MAX_SENTENCE_CHARACTERS - 1}}})",
    re.DOTALL,
)


class Sentence(NamedTuple):
    text: str
    section: str
    """The nearest preceding heading, in lower case."""
    resolved_kind: SectionKind | None = None
    """The section's kind in its context. If None, `kind` depends on `section` alone."""
    addendum_index: int = 0
    """0 in the original text, 1 in its first addendum, and so on."""
    is_heading: bool = False

    @property
    def kind(self) -> SectionKind:
        return self.resolved_kind or classify_heading(self.section)


class Phrase(NamedTuple):
    text: str
    start: int
    end: int


def _find_sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for end, next_start in (*(match.span() for match in _SENTENCE_END.finditer(text)), (len(text), 0)):
        yield from (chunk.span() for chunk in _CHUNK.finditer(text, start, end))
        start = next_start


def locate_sentences(text: str) -> Iterator[tuple[Sentence, int, int]]:
    """Yield each sentence with its start and end offsets. Its text is `text[start:end]`, normalized."""
    tracker = SectionTracker()
    for segment in split_segments(normalize_punctuation(text)):
        tracker.enter_segment(segment)
        content_start = segment.heading.end if segment.heading else 0
        for start, end in _find_sentence_spans(segment.text):
            if sentence_text := normalize_span(segment.text[start:end]):
                tracker.enter_sentence(segment.text[max(start, content_start) : end])
                is_heading = end <= content_start
                sentence = Sentence(sentence_text, tracker.name, tracker.kind, tracker.addendum_index, is_heading)
                yield sentence, segment.start + start, segment.start + end


def split_sentences(text: str) -> Iterator[Sentence]:
    return (sentence for sentence, _, _ in locate_sentences(text))


def extract_phrases(sentence: str) -> Iterator[Phrase]:
    """Yield each n-gram of up to `_MAX_PHRASE_WORDS` words that neither starts nor ends with a stop word."""
    words = list(_WORD.finditer(sentence))
    for first_index, first_word in enumerate(words):
        if first_word[0].lower() in STOP_WORDS:
            continue
        phrase_words = [first_word]
        yield Phrase(first_word[0].lower(), first_word.start(), first_word.end())
        for word in words[first_index + 1 : first_index + _MAX_PHRASE_WORDS]:
            if sentence[phrase_words[-1].end() : word.start()] not in (" ", "-"):
                break
            phrase_words.append(word)
            if word[0].lower() not in STOP_WORDS:
                yield Phrase(
                    " ".join(phrase_word[0] for phrase_word in phrase_words).lower(), first_word.start(), word.end()
                )
