"""Assigns each sentence to a section. A section that suppresses alerts ends as soon as its content may have ended."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tocsin_models.notes.headings import Heading, find_headings
from tocsin_models.notes.paragraphs import LIST_MARKER, split_paragraphs
from tocsin_models.notes.sections import ORIGINAL_TEXT_HEADING, SectionKind

LEAD_IN = re.compile(r"\b(?:for|of|if|include[sd]?|including|den(?:ies|ied)|no|negatives?|out|following)\Z")
"""Matches a heading that its list items complete, such as "Negative for"."""

_HISTORY_KINDS = (SectionKind.PAST_HISTORY, SectionKind.FAMILY_HISTORY, SectionKind.SOCIAL_HISTORY)
_MEDICATION_KINDS = (SectionKind.MEDICATIONS, SectionKind.HOME_MEDICATIONS)
_BACKGROUND_KINDS = (*_HISTORY_KINDS, *_MEDICATION_KINDS, SectionKind.ALLERGIES, SectionKind.REVIEW_OF_SYSTEMS)
_PREAMBLE_KINDS = (SectionKind.TITLE, SectionKind.INDICATION)
_OPENING_KINDS = (*_PREAMBLE_KINDS, SectionKind.FINDINGS, SectionKind.PRESENT_ILLNESS)
_BODY_KINDS = (SectionKind.FINDINGS, SectionKind.IMPRESSION, SectionKind.PRESENT_ILLNESS, SectionKind.PLAN)
_SINGLE_ITEM_KINDS = (*_PREAMBLE_KINDS, SectionKind.CODE_STATUS, SectionKind.COMPLICATIONS)
# A blank line or an unknown heading ends these. Other kinds have paragraphs and subheadings.
_BOUNDED_KINDS = frozenset(
    {*_BACKGROUND_KINDS, *_SINGLE_ITEM_KINDS, SectionKind.CONSENT, SectionKind.INSTRUCTIONS, SectionKind.OTHER}
) - {SectionKind.REVIEW_OF_SYSTEMS}
_STUDY_HEADINGS = ("exam", "examination", "procedure", "procedure performed", "technique")
_MODALITY = re.compile(
    r"\W*(?:[\w-]+ ){0,4}(?:cta?|ctpa|mr[ia]?|xr|cxr|x-?rays?|radiograph\w*|ultraso\w+|sonogra\w+|echo\w*|tte|v/q"
    r"|views?|axial|portable|helical|duplex|tomogra\w+)\b(?![ -]guid)",
    re.IGNORECASE,
)
_BODY_SYSTEM = re.compile(
    r"neuro\w*|cv|cvs|cardi\w+|heart|resp\w*|pulm\w*|lungs?|chest|gi|abd\w*|gu|renal|id|heme?|endo\w*|skin|general"
)
_PROSE = re.compile(
    r"\b(?:is|are|was|were|has|had|have|will|patient|pt|s?he|we|now|today|tonight|overnight|this|remains?|developed"
    r"|continues?d?|start(?:ed)?|stop(?:ped)?|given|held|hold|shows?|new)\b",
    re.IGNORECASE,
)
_STATE = re.compile(r"\b(?:is|are)\b", re.IGNORECASE)
_ADVICE = re.compile(
    r"\b(?:risk|includ|explain|discuss|consent|underst|agree|benefit|alternativ|call|return|seek|you|if\b|may\b)",
    re.IGNORECASE,
)
_CLINICAL_STATUS = re.compile(
    r"\d\s*(?:mg|mcg|g|units?|ml|l|%)(?!\w)|\d/\d|\b(?:\w*stable|afebrile|infusion|infusing|drip|gtt|running|daily|bid"
    r"|tid|prn|intact|clear|soft|alert|awake|sedated|\w\wtubated|improv\w+|normal|comfortable|code|dnr|on|pod)\b",
    re.IGNORECASE,
)
_ALLERGY = re.compile(r"allerg|anaphyla|intoleran|\bnkd?a\b|\breact(?:ion|s|ed)|sensitiv", re.IGNORECASE)
_REACTION = re.compile(
    r"\b(?:rash|hives|urticaria|itch\w*|prurit\w+|angioedema|swelling|nausea|vomiting|cough|upset|wheez\w+|hit)\b",
    re.IGNORECASE,
)
_REACTION_LINK = re.compile(r"[(:]|\s-|—|\b(?:caus\w+|gives?|gets?|with)\b", re.IGNORECASE)
_NO_ALLERGY = re.compile(r"\b(?:nkd?a|none|nil|no known)\b", re.IGNORECASE)
_MAX_ITEM_WORDS = 8
_MAX_ALLERGEN_WORDS = 3


class Segment(NamedTuple):
    """A paragraph, or its part from one heading to the next."""

    text: str
    start: int
    heading: Heading | None
    """Its offsets are relative to `text`."""
    follows_blank_line: bool
    next_kind: SectionKind = SectionKind.OTHER
    """The kind of the next known heading."""

    @property
    def content(self) -> str:
        return self.text[self.heading.end :] if self.heading else self.text


def _split_paragraphs_at_headings(text: str) -> Iterator[Segment]:
    for paragraph_start, paragraph_end, follows_blank_line in split_paragraphs(text):
        paragraph = text[paragraph_start:paragraph_end]
        headings = {heading.start: heading for heading in find_headings(paragraph)}
        for start, end in pairwise(sorted({0, *headings, len(paragraph)})):
            if heading := headings.get(start):
                heading = heading._replace(start=0, end=heading.end - start)
            yield Segment(paragraph[start:end], paragraph_start + start, heading, follows_blank_line and not start)


def _resolve_kind(heading: Heading, content: str, next_kind: SectionKind) -> SectionKind:
    """In a report, "Exam" is the title and "History" the indication."""
    if heading.name in _STUDY_HEADINGS and _MODALITY.match(content[:100]):
        return SectionKind.TITLE
    if heading.name in ("history", "hx") and next_kind in (*_PREAMBLE_KINDS, SectionKind.FINDINGS):
        return SectionKind.INDICATION
    return heading.kind


def split_segments(text: str) -> list[Segment]:
    segments: list[Segment] = []
    next_kind = SectionKind.OTHER
    for segment in reversed(list(_split_paragraphs_at_headings(text))):
        if heading := segment.heading:
            content = segment.content.strip() or (segments[-1].text if segments else "")
            heading = heading._replace(kind=_resolve_kind(heading, content, next_kind))
        segments.append(Segment(segment.text, segment.start, heading, segment.follows_blank_line, next_kind))
        if heading and heading.kind is not SectionKind.OTHER:
            next_kind = heading.kind
    return segments[::-1]


def _is_fragment(text: str, max_words: int = _MAX_ITEM_WORDS) -> bool:
    return len(text.split(maxsplit=max_words)) <= max_words and not _PROSE.search(text)


class SectionTracker:
    """The current section of a text. Call `enter_segment` for each segment, then `enter_sentence` for its sentences."""

    def __init__(self) -> None:
        self.addendum_index = self._addendum_count = 0
        self._has_original_body = False
        self._open_section("", SectionKind.OTHER)

    def _open_section(self, name: str, kind: SectionKind, *, is_inline: bool = False) -> None:
        self.name = self._section_name = name
        self.kind = kind
        self._is_inline = is_inline
        """Whether content follows the heading on its line."""
        self._first_sentence = ""
        self._has_subheadings = self._is_list_item = self._is_bulleted_list = False

    def _close_section(self) -> None:
        self._open_section("", SectionKind.ADDENDUM if self.addendum_index else SectionKind.OTHER)

    def enter_segment(self, segment: Segment) -> None:
        heading = segment.heading
        is_bulleted = bool(LIST_MARKER.match(segment.text))
        if heading and heading.kind is not SectionKind.OTHER:
            self._enter_section(heading, segment)
            return
        self._is_list_item = is_bulleted or segment.text[0].isspace()
        if segment.follows_blank_line and self._first_sentence and not self._is_double_spaced_item(segment):
            self.name = self._section_name
            if self.kind in _BOUNDED_KINDS:
                self._close_section()
        if heading:
            if self.kind in _BOUNDED_KINDS and not self._is_subheading(heading, segment):
                self._close_section()
            self._has_subheadings |= not self._first_sentence
            self.name = self._section_name if self.kind is SectionKind.ALLERGIES else heading.name
        elif self._first_sentence and not self._continues_section(segment):
            self._close_section()
        elif self.name != self._section_name and not is_bulleted and LEAD_IN.search(self.name):
            self.name = self._section_name
        self._is_bulleted_list = is_bulleted

    def _is_double_spaced_item(self, segment: Segment) -> bool:
        if LIST_MARKER.match(segment.text):
            return self._is_bulleted_list
        is_between_histories = self.kind in _HISTORY_KINDS and segment.next_kind in _BACKGROUND_KINDS
        return is_between_histories and not self._is_inline and not segment.heading and _is_fragment(segment.text)

    def _enter_section(self, heading: Heading, segment: Segment) -> None:
        if heading.kind is SectionKind.ADDENDUM:
            # "Addendum by ..." after "*** ADDENDUM ***" is the same addendum.
            self._addendum_count += self.kind is not SectionKind.ADDENDUM or bool(self._first_sentence)
            self.addendum_index = self._addendum_count
        elif self._starts_original_text(heading):
            self.addendum_index = 0
        self._has_original_body |= not self.addendum_index and heading.kind in _BODY_KINDS
        is_inline = bool(segment.content.partition("\n")[0].strip())
        self._open_section(heading.name, heading.kind, is_inline=is_inline)

    def _starts_original_text(self, heading: Heading) -> bool:
        """An addendum above the original text ends at a marker, or where a report or note would begin."""
        is_addendum_complete = self.kind is SectionKind.IMPRESSION or (
            self.kind is SectionKind.ADDENDUM and bool(self._first_sentence)
        )
        if is_addendum_complete and not self._has_original_body and heading.kind in _OPENING_KINDS:
            return True
        return bool(re.fullmatch(ORIGINAL_TEXT_HEADING, heading.name))

    def _is_subheading(self, heading: Heading, segment: Segment) -> bool:
        """Return whether an unknown heading, as in "Diabetes: type 2", is an item of the current section."""
        if self.kind is SectionKind.ALLERGIES:
            return heading.name in ("reaction", "reactions", "severity", "drug", "food") or (
                not _BODY_SYSTEM.fullmatch(heading.name)
                and bool(_REACTION.search(segment.text) or _ALLERGY.search(segment.content))
            )
        if self._is_inline or self.kind in _SINGLE_ITEM_KINDS:
            return False
        if self._has_subheadings or not self._first_sentence:
            return True
        is_upper_case = segment.text[: heading.end].isupper() and len(heading.name) > len("copd")
        return bool(segment.content.strip()) and not is_upper_case and not _BODY_SYSTEM.fullmatch(heading.name)

    def _continues_section(self, segment: Segment) -> bool:
        """Return whether a further line without a heading belongs to the current section."""
        if self._is_list_item:
            return True
        if self.kind in _PREAMBLE_KINDS and segment.next_kind in (*_PREAMBLE_KINDS, SectionKind.FINDINGS):
            return True
        if self.kind in _SINGLE_ITEM_KINDS:
            return (
                not self._is_inline and segment.next_kind is not SectionKind.OTHER and not _STATE.search(segment.text)
            )
        if self.kind in (SectionKind.CONSENT, SectionKind.INSTRUCTIONS):
            return bool(_ADVICE.search(segment.text)) or (not self._is_inline and _is_fragment(segment.text))
        if self.kind in _HISTORY_KINDS and segment.next_kind in _BACKGROUND_KINDS:
            return True
        if self.kind in (*_HISTORY_KINDS, *_MEDICATION_KINDS) and (self._is_inline or self._is_bulleted_list):
            return _is_fragment(segment.text)
        return True

    def enter_sentence(self, text: str) -> None:
        """`text` is the sentence without its heading."""
        if not any(map(str.isalpha, text)):
            return
        if self.kind is SectionKind.ALLERGIES and self._first_sentence and not self._is_allergy_item(text):
            self._close_section()
        self._first_sentence = self._first_sentence or text

    def _is_allergy_item(self, text: str) -> bool:
        if _ALLERGY.search(text) or (_REACTION.search(text) and _REACTION_LINK.search(text)):
            return True
        if _CLINICAL_STATUS.search(text) or _NO_ALLERGY.search(self._first_sentence):
            return False
        is_list = self._is_list_item or not self._is_inline
        return _is_fragment(text, _MAX_ITEM_WORDS if is_list else _MAX_ALLERGEN_WORDS)
