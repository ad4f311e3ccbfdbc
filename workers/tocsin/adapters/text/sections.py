"""Writes the sections that a message gives as codes into the text, as headings."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tocsin_models.notes.headings import match_heading
from tocsin_models.notes.sections import SectionKind, classify_heading
from tocsin_models.notes.sentences import split_sentences

_BODY_HEADING = "Report"
_ADDENDUM_HEADING = "Addendum"
# LOINC codes, the observation id suffixes of HL7 v2 chapter 7, and common local abbreviations.
_HEADINGS_BY_CODE = {
    code: heading
    for heading, codes in {
        _BODY_HEADING: "GDT",
        _ADDENDUM_HEADING: "55107-7 ADT ADD ADDEND",
        "Impression": "19005-8 IMP IMPR",
        "Conclusion": "55110-1 CONC CONCL",
        "Findings": "59776-5 18782-3 FIND",
        "Indication": "18785-6 59768-2 55752-0 55115-0 IND INDIC RFE",
        "Exam description": "55111-9",
        "Comparison": "18834-2 55114-3",
        "Recommendations": "18783-1 REC",
        "Complications": "55109-3",
        "History": "11329-0",
        "Chief complaint": "10154-3",
        "History of present illness": "10164-2",
        "Hospital course": "8648-8",
        "Past medical history": "11348-0",
        "Family history": "10157-6",
        "Social history": "29762-2",
        "Allergies": "48765-2",
        "Medications": "10160-0",
        "Review of systems": "10187-3",
        "Physical examination": "29545-1",
        "Assessment": "51848-0",
        "Plan": "18776-5",
        "Discharge instructions": "8653-8",
    }.items()
    for code in codes.split()
}
# These label a whole document or one line of it.
_GENERIC_LABEL = re.compile(
    r".*\bnotes?|report(?: text)?|results?|observations|data|radiology|imaging|study|test|labs?"
)
_LABEL_SUFFIX = re.compile(r"(?: (?:narrative|text|section|line|\d+))+\Z")
_REPORT_KINDS = (SectionKind.FINDINGS, SectionKind.IMPRESSION)
_WHOLE_DOCUMENT_KINDS = (*_REPORT_KINDS, SectionKind.PLAN, SectionKind.PRESENT_ILLNESS)
_MAX_LABEL_CHARACTERS = 60


@lru_cache(1024)
def find_section_heading(*identifiers: str) -> str:
    """Return the heading for the first of `identifiers` that is a section's code or name, or an empty string."""
    for identifier in identifiers:
        if heading := _HEADINGS_BY_CODE.get(identifier.upper()):
            return heading
        label = " ".join(identifier[:_MAX_LABEL_CHARACTERS].replace("_", " ").lower().split()).rstrip(": ")
        label = _LABEL_SUFFIX.sub("", label)
        if not _GENERIC_LABEL.fullmatch(label) and classify_heading(label) is not SectionKind.OTHER:
            return label.capitalize()
    return ""


def _find_leading_kind(text: str) -> SectionKind:
    first_line = next((line for line in text.splitlines() if any(map(str.isalpha, line))), "")
    heading = match_heading(first_line)
    return heading.kind if heading else SectionKind.OTHER


def _build_section_break(previous_heading: str, heading: str, leading_kind: SectionKind) -> list[str]:
    kind = classify_heading(heading)
    ends_addendum = classify_heading(previous_heading) is SectionKind.ADDENDUM and kind is not SectionKind.ADDENDUM
    lines = ["End of addendum", ""] if ends_addendum else []
    if heading not in ("", _BODY_HEADING):
        return lines if leading_kind is kind else [*lines, f"{heading}:"]
    if lines or not previous_heading or leading_kind is not SectionKind.OTHER:
        return lines
    return [f"{heading}:" if heading else ""]


def join_sections(sections: Sequence[tuple[str, str]]) -> str:
    """Join (heading, text) pairs. A heading is written where it changes, unless the text starts with its own."""
    headings = {heading for heading, text in sections if text.strip()}
    # Many senders give every line of a report the same code.
    if len(headings) == 1 and classify_heading(*headings) in _WHOLE_DOCUMENT_KINDS:
        sections = [("", text) for _, text in sections]
    lines: list[str] = []
    current_heading = ""
    for heading, text in sections:
        if heading != current_heading and text.strip():
            lines += _build_section_break(current_heading, heading, _find_leading_kind(text))
            current_heading = heading
        lines.append(text)
    return "\n".join(lines).strip()


def is_addendum(text: str) -> bool:
    """Return whether `text` adds to an earlier report: an addendum starts before any findings or impression."""
    if "addend" not in text.lower():
        return False
    for sentence in split_sentences(text):
        if sentence.addendum_index or sentence.kind in _REPORT_KINDS:
            return bool(sentence.addendum_index) or "addend" in sentence.text.lower()
    return "addend" in text[:80].lower()
