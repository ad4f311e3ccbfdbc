"""Joins wrapped lines into paragraphs. Reports wrap lines mid-sentence, while notes list one item per line."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tocsin_models.notes.headings import match_heading

LIST_MARKER = re.compile(r"\s*(?:[-*•·#>☐☑☒]|\[[ xX]?\]|\(?(?:\d{1,2}|[a-h])[.)](?!\d|\w\.)|o\s)")
_LINE = re.compile(r"([^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]*)(?:\r\n|.|\Z)", re.DOTALL)
_RULE_CHARACTERS = " \t-=_*~+|#\u200b\ufeff"
_COLUMN_GAP = re.compile(r"\||[^\s.:](?:\t| {3})")
_SENTENCE_END = re.compile(r"[.!?][\"')]*\Z")
_INNER_SENTENCE_END = re.compile(r"[.!?](?:\s|\Z)")
_ANSWER = re.compile(r"(?:[:?=]|\s-) *\w+\Z")
# No sentence or list item ends with one of these.
_FUNCTION_WORDS = frozenset(
    """a an the of or nor and but with without for to from by at into than that which who if is are was were be been
    has have had no not any denies denied may might can cannot could should would will his their evidence definite
    including""".split()  # noqa: SIM905
)
_MODIFIER = re.compile(
    r"(?!normal|abnormal|minimal|removal|hospital)\w{3,}(?:al|ary|ular)|acute|significant|large|small|moderate|new|left"
    r"|right|tension|septic|cardiac|aortic|active|in|on|out|as|there|her|this|negative|possible|probable|prior|\w+n't"
    r"|visible|appreciable|measurable|detectable|discernible|obvious|further|focal"
)
_CONTINUATION = re.compile(r"(?:or|nor|and|of|OR|NOR|AND|OF)\b")
_UPPER_CASE_PREDICATE = re.compile(r"(?:IS|ARE|WAS|WERE|HA[SD]|HAVE|TO|WITH|CANNOT|SEEN|IDENTIFIED)\b|[^.]*\bOR\b")
_STATEMENT_START = re.compile(r"(?:no|there|the|patient|pt|s?he|new|large|small|moderate|mild|severe)\b", re.IGNORECASE)
_MIN_FILLED_LINE_COUNT = 3
_MIN_PROSE_WIDTH = 30
_MIN_UNPUNCTUATED_WIDTH = 46
# In a proportional font, full lines differ in their number of characters.
_MIN_FILL_RATIO = 0.8


class Paragraph(NamedTuple):
    start: int
    end: int
    follows_blank_line: bool


class _Line(NamedTuple):
    text: str
    """Without surrounding whitespace."""
    start: int
    end: int
    blank_line_count: int
    """The number of blank lines and horizontal rules before it."""


def _split_lines(text: str) -> Iterator[_Line]:
    blank_line_count = 0
    for match in _LINE.finditer(text):
        if match[1].strip(_RULE_CHARACTERS):
            yield _Line(match[1].strip(), match.start(), match.start() + len(match[1].rstrip()), blank_line_count)
            blank_line_count = 0
        else:
            blank_line_count += 1


def _ends_with_function_word(line: str) -> bool:
    word = line.rsplit(maxsplit=1)[-1]
    # "Vitamin A", "back to the OR" and "Fever: no" are complete.
    is_abbreviation = word.isupper() and not line.isupper()
    return word.lower() in _FUNCTION_WORDS and not is_abbreviation and not _ANSWER.search(line[-20:])


def _starts_in_lower_case(line: str) -> bool:
    """False for "pH" and "eGFR"."""
    return line[0].islower() and not line[1:2].isupper()


def _is_wrapped(previous: str, line: str, is_punctuated: bool) -> bool:
    """Return whether a line break without a grammatical cue is inside a sentence.

    `is_punctuated` says that a full stop follows.
    """
    required_width = len(previous) + 1 + len(line.split(maxsplit=1)[0])
    is_full = required_width > len(line) * (_MIN_FILL_RATIO if len(previous) >= _MIN_PROSE_WIDTH else 1)
    has_modifier = bool(_MODIFIER.fullmatch(previous.rsplit(maxsplit=1)[-1].lower()))
    if _starts_in_lower_case(line):
        if is_punctuated:
            return is_full or has_modifier or (previous.count(" ") >= 2 and not previous.islower())
        return len(previous) >= _MIN_UNPUNCTUATED_WIDTH or (has_modifier and not _STATEMENT_START.match(line))
    if previous.isupper() and line.isupper():
        if has_modifier and not _STATEMENT_START.match(line):
            return is_punctuated or is_full
        if _UPPER_CASE_PREDICATE.match(line) and not _STATEMENT_START.match(line):
            return is_punctuated
        min_width = _MIN_PROSE_WIDTH if is_punctuated else _MIN_UNPUNCTUATED_WIDTH
        return is_full and len(previous) >= min_width and not _STATEMENT_START.match(line)
    is_capitalized = line[0].isupper() and not line[1:2].isupper()
    is_prose = is_full and len(previous) >= _MIN_UNPUNCTUATED_WIDTH and bool(_INNER_SENTENCE_END.search(previous))
    return is_punctuated and not is_capitalized and (has_modifier or is_prose)


def _is_continuation(previous_line: _Line, next_line: _Line, is_punctuated: bool, is_filled: bool) -> bool:
    previous, line = previous_line.text, next_line.text
    if LIST_MARKER.match(line):
        return False
    is_incomplete = _ends_with_function_word(previous)
    if next_line.blank_line_count:
        # A page break, or double spacing.
        return next_line.blank_line_count == 1 and (is_incomplete or previous[-1] == ",") and line[0].islower()
    if _SENTENCE_END.search(previous[-4:]):
        return False
    if heading := match_heading(line):
        # "No acute / findings." has no heading.
        is_word = line.endswith(".") and heading.end == len(line) and (line[0].islower() or previous.isupper())
        return is_word or (is_incomplete and line[0].islower())
    if previous.endswith(":"):
        return True
    if _is_heading_line(previous):
        return is_incomplete or (previous[0].islower() and line[0].islower() and is_punctuated)
    if is_incomplete or previous.endswith((",", "/", "(", "&", "\u00ad")) or _CONTINUATION.match(line):
        return True
    if previous.endswith("-") and previous[-2:-1].isalpha():
        return line[0].islower() or (previous.isupper() and line.isupper() and is_punctuated)
    if _COLUMN_GAP.search(previous) or _COLUMN_GAP.search(line):
        return False
    return is_filled or _is_wrapped(previous, line, is_punctuated)


def _find_punctuated_lines(lines: list[_Line]) -> list[bool]:
    """For each line, return whether a full stop follows before the next blank line, list item or capitalized line."""
    flags, is_punctuated = [], False
    for line in reversed(lines):
        is_punctuated = is_punctuated or bool(_INNER_SENTENCE_END.search(line.text))
        flags.append(is_punctuated)
        if line.blank_line_count or LIST_MARKER.match(line.text) or line.text[:2].istitle():
            is_punctuated = False
    return flags[::-1]


def _is_filled(lines: list[str]) -> bool:
    """Return whether `lines` are prose that a program has wrapped: no next word would have fitted on its line."""
    breaks = [(line, next_line) for line, next_line in pairwise(lines) if not _SENTENCE_END.search(line[-4:])]
    if len(breaks) < _MIN_FILLED_LINE_COUNT or not _SENTENCE_END.search(lines[-1][-4:]):
        return False
    width = max((len(line) for line in lines if " " in line), default=0)
    return all(len(line) + 1 + len(next_line.split(maxsplit=1)[0]) > width > 0 for line, next_line in breaks) and any(
        _ends_with_function_word(line) or _starts_in_lower_case(next_line) for line, next_line in breaks
    )


def _find_filled_lines(lines: list[_Line]) -> Iterator[bool]:
    """For each line, yield `_is_filled` of its block. A blank line or a list item starts a block."""
    starts = [index for index, line in enumerate(lines) if line.blank_line_count or LIST_MARKER.match(line.text)]
    for start, end in pairwise(sorted({0, *starts, len(lines)})):
        texts = [line.text for line in lines[start:end]]
        # A heading on a line of its own is short.
        yield from [_is_filled([text for text in texts if text[-1] == "." or not _is_heading_line(text)])] * len(texts)


def _is_heading_line(line: str) -> bool:
    heading = match_heading(line)
    return heading is not None and heading.end == len(line)


def split_paragraphs(text: str) -> Iterator[Paragraph]:
    """Yield the spans of `text` that no sentence crosses. A span includes its indentation."""
    if not (lines := list(_split_lines(text))):
        return
    first_line = lines[0]
    flags = list(zip(_find_punctuated_lines(lines), _find_filled_lines(lines), strict=True))
    for (previous, line), (is_punctuated, is_filled) in zip(pairwise(lines), flags[1:], strict=True):
        if not _is_continuation(previous, line, is_punctuated, is_filled):
            yield Paragraph(first_line.start, previous.end, bool(first_line.blank_line_count))
            first_line = line
    yield Paragraph(first_line.start, lines[-1].end, bool(first_line.blank_line_count))
