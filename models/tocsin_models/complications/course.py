"""Whether a mention refers back to a known event, or reports a recurrence or a worsening."""

import re

from tocsin_models.complications.candidates import Candidate
from tocsin_models.notes.normalization import to_lower_case
from tocsin_schemas.mentions import Course

_CONTEXT_CHARACTERS = 60
_MODIFIERS = r"(?:(?!(?:with|w/|and|now|new|then|c/b|has|had|developed)\s)[\w/-]+ ){0,2}"
_LINK = r"[ ,:-]+(?:(?:is|are|has|have|was|now|appears|remains|slightly|much|markedly) )*"
# Each pair has a pattern that ends where the term starts, and one that starts where the term ends.
_CUES: dict[Course, tuple[str, str]] = {
    "worse": (
        rf"\b(?:recurrent|recurrence of|second|2nd|third|another|worsening|enlarging|increas\w+(?: size)?(?: in| of)?"
        rf"|progression of|larger) {_MODIFIERS}$",
        rf"{_LINK}(?:again(?! (?:seen|noted|demonstrated|identified))|recurred|worse\w*|larger|bigger|enlarg\w+"
        r"|increas(?:ed|ing)(?= in size| from| since|[.,]|$)|progress\w+)\b",
    ),
    "known": (
        rf"\b(?:known|recent|stable|unchanged|improving|resolving|decreas\w+|her|his|yesterday's"
        rf"|admitted (?:with|for)) {_MODIFIERS}$|\b(?:s/p|status post|post|after|following|since)[ -](?:the |an? )?$",
        rf"{_LINK}(?:stable|unchanged|improv\w+|resolving|smaller|yesterday|day \d+|\d+ days ago|on admission)\b",
    ),
}
_CUE_PATTERNS = {course: (re.compile(before), re.compile(after)) for course, (before, after) in _CUES.items()}
_RECURRENCE_TERM = re.compile(r"re-?(?:bleed|bled|arrest|infarct)")
_TODAY = re.compile(r"\b(?:today|tonight|overnight|this (?:am|pm|morning|afternoon|evening)|new|tension)\b")


def _classify_span(text: str, start: int, end: int) -> Course | None:
    if _RECURRENCE_TERM.match(text, start):
        return "worse"
    for course, (before, after) in _CUE_PATTERNS.items():
        if before.search(text, max(0, start - _CONTEXT_CHARACTERS), start) or after.match(text, end):
            return course
    return "known" if text.startswith(("post-arrest", "postarrest"), start) else None


def classify_course(candidate: Candidate) -> Course | None:
    """Return "known" only if every term refers back, because that suppresses a repeated alert."""
    text = to_lower_case(candidate.sentence.text)
    courses = {_classify_span(text, *span) for span in candidate.term_spans}
    if "worse" in courses:
        return "worse"
    return "known" if courses == {"known"} and not _TODAY.search(text) else None
