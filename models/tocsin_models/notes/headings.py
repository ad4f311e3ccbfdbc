"""Finds headings in text, with or without a colon."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tocsin_models.notes.normalization import normalize_span
from tocsin_models.notes.sections import SectionKind, classify_heading

_MAX_HEADING_CHARACTERS = 60
_DECORATION = r"[\s*#=_~<>\[\]|\u200b\ufeff-]"
_PREFIX = re.compile(rf"{_DECORATION}{{0,80}}(?:(?:\d{{1,2}}|[IVX]{{1,4}})[.)] +)?")
_LABEL = re.compile(r"[A-Za-z][A-Za-z /&'-]{1,40}")
_NAME_CHARACTER = r"[\w /&'()#,-]"
_NAME_BEFORE_COLON = re.compile(rf"(\w{_NAME_CHARACTER}{{1,{_MAX_HEADING_CHARACTERS}}})[*\]]{{0,2}}:(?!(?<=\d:)\d)\**")
_NAME_BEFORE_SEPARATOR = re.compile(
    rf"(\w{_NAME_CHARACTER}{{1,{_MAX_HEADING_CHARACTERS}}}?)(?: ?(?:--|—) ?| - |\t| {{2,}}|(?:\*\*|\]) )"
)
_UPPER_CASE_NAME = re.compile(r"([A-Z][A-Z /&]{4,40})\.? (?=[A-Z][a-z]|\d[.)] )")
_ADDENDUM_LINE = re.compile(r"(?i:addendum|addended)(?= ?(?:[#(,\d]|(?i:by|on|at|to|dated|signed|created|added)\b))")
_COLON = re.compile(r":(?!(?<=\d:)\d)")
_INLINE_LABEL = re.compile(rf"(?<=[.,])\s*(\w[\w /&'()#-]{{1,{_MAX_HEADING_CHARACTERS}}}):\Z")
_INLINE_UPPER_CASE_NAME = re.compile(r"(?<!\S)(?=([A-Z][A-Z /&-]+):\Z)")
# These name a section before a colon, but are ordinary words or list items without one.
_AMBIGUOUS_NAME = re.compile(
    r"(?:\w+ )?(?:mother|father|brother|sister|sibling|grand\w+|precautions)s?|reason|question|clinical|protocol|views"
    r"|correction|test|diagnostic|surgery|cc|mdm|imp|dx|\d+ ?\w+|(?:the|his|her) .*|.* (?:reviewed|obtained)"
)


class Heading(NamedTuple):
    name: str
    """In lower case, without decoration."""
    kind: SectionKind
    start: int
    end: int
    """The offset of the section's content."""


def _create_heading(name: str, start: int, end: int) -> Heading:
    name = normalize_span(name).lower()
    return Heading(name, classify_heading(name), start, end)


def _is_section_name(heading: Heading) -> bool:
    return heading.kind is not SectionKind.OTHER and not _AMBIGUOUS_NAME.fullmatch(heading.name)


def match_heading(line: str) -> Heading | None:
    """Return the heading that starts `line`. Without a colon, or after a list marker, it must have a known kind."""
    prefix = _PREFIX.match(line)
    start = prefix.end() if prefix else 0
    if match := _NAME_BEFORE_COLON.match(line, start):
        heading = _create_heading(match[1], 0, match.end())
        is_label = not line[:start].strip(" \t\ufeff") and _LABEL.fullmatch(match[1])
        if is_label or _is_section_name(heading) or (not start and heading.kind is not SectionKind.OTHER):
            return heading
    if match := _ADDENDUM_LINE.match(line, start):
        return _create_heading("addendum", 0, match.end())
    # A bulleted "Allergies" is an item of another section.
    if line[:start].strip() in ("-", "*") and line[:start].strip() not in line[start:]:
        return None
    name = line[start:].rstrip(" \t*#=_~<>[]|.:-")
    if len(name) <= _MAX_HEADING_CHARACTERS and _is_section_name(heading := _create_heading(name, 0, len(line))):
        return heading
    for pattern in (_NAME_BEFORE_SEPARATOR, _UPPER_CASE_NAME):
        if (match := pattern.match(line, start)) and _is_section_name(
            heading := _create_heading(match[1], 0, match.end())
        ):
            return heading
    return None


def _match_inline_heading(text: str, start: int, end: int) -> Heading | None:
    """Return the heading that ends with the colon before `end`, and starts at or after `start`."""
    if match := _INLINE_LABEL.search(text, start, end):
        heading = _create_heading(match[1], match.start(1), end)
        if heading.kind is not SectionKind.OTHER or _LABEL.fullmatch(match[1]):
            return heading
    matches = _INLINE_UPPER_CASE_NAME.finditer(text, start, end)
    headings = filter(_is_section_name, (_create_heading(match[1], match.start(), end) for match in matches))
    # In upper-case text, "NO ACUTE FINDINGS:" does not contain a heading.
    return next((heading for heading in headings if not text[start : heading.start].isupper()), None)


def find_headings(paragraph: str) -> Iterator[Heading]:
    """Yield the heading that starts `paragraph`, and those inside it, since some systems remove line breaks."""
    end = 0
    if heading := match_heading(paragraph.partition("\n")[0].rstrip()):
        yield heading
        end = heading.end
    for colon in _COLON.finditer(paragraph, end):
        if heading := _match_inline_heading(paragraph, max(end, colon.start() - _MAX_HEADING_CHARACTERS), colon.end()):
            yield heading
            end = heading.end
