"""The rule-based decision on a candidate: assertion cues, then the contexts in which a term is harmless."""

import re

from tocsin_models.complications.candidates import Candidate
from tocsin_models.complications.paraphrases import Span
from tocsin_models.notes.assertion import AFFIRMED, Assertion, classify_assertion
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.notes.normalization import to_lower_case
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence

NOT_SIGNIFICANT = "not_significant"
"""The label of a mention that is routine, deliberate, minor or in another sense."""
LABELS = (*(assertion.value for assertion in Assertion), NOT_SIGNIFICANT)

SECTION_LABELS: dict[SectionKind, str] = {
    SectionKind.PAST_HISTORY: Assertion.HISTORICAL,
    SectionKind.SOCIAL_HISTORY: Assertion.HISTORICAL,
    SectionKind.ALLERGIES: Assertion.HISTORICAL,
    SectionKind.FAMILY_HISTORY: Assertion.RELATIVE,
}
"""The sections that determine the label, whatever the sentence says."""

_BENIGN_CONTEXT_CHARACTERS = 60
_RISK_DISCUSSION = re.compile(
    r"\b(?:risks?|complications|consent\w*|side effects)\b.*\b(?:includ\w+|discuss\w+|explain\w+|review\w+|such as)\b"
    r"|\b(?:discuss|explain|understand|told|inform|counsel)\w*\b.*\b(?:risks?|complications|possibilit|chance)"
    r"|\binfection,.*\b(?:death|injury|damage|need for)\b|\b(?:can|may|could) (?:cause|lead|result)\b|\bppx\b"
    r"|\b(?:discuss|explain|review)\w*\b.*\b(?:(?:agree|wish|elect|want)\w* to proceed|consent)"
)
_LAST_WORD = re.compile(r"\w+\Z")
_INNER_DENIAL = re.compile(
    r"\b(?:neg(?:ative)? for|rather than|rule[ds] out|without|no evidence of|not (?:on|in))\b", re.I
)
_EMERGENCY = re.compile(
    r"\b(?:massive|profuse|uncontroll\w+|despite|emergen\w+|transfus\w+|rosc|unresponsive|tension"
    r"|(?<!septic )shock|acute|brisk\w*|syncope|hypotens\w+|still|hgb|unexpected|increas\w+|perforat\w+)\b"
)


def _label_span(condition: str, sentence: Sentence, span: Span, is_term: bool) -> str:
    assertion = classify_assertion(sentence, *span)
    if assertion not in AFFIRMED:
        return assertion
    text = to_lower_case(sentence.text)
    if _RISK_DISCUSSION.search(text):
        return Assertion.HYPOTHETICAL
    entry = load_lexicon().get(condition)
    start, end = max(0, span[0] - _BENIGN_CONTEXT_CHARACTERS), span[1] + _BENIGN_CONTEXT_CHARACTERS
    is_benign = entry is not None and entry.benign.search(text, start, end) is not None
    return NOT_SIGNIFICANT if is_benign and not (is_term and _EMERGENCY.search(text, start, end)) else assertion


def _narrow_to_denied_part(sentence: Sentence, span: Span) -> Span:
    """A term of two distant parts can enclose a denial, as in "CTA negative for dissection"."""
    start, end = span
    last_word = _LAST_WORD.search(sentence.text, start, end)
    if not last_word or last_word.start() == start or not _INNER_DENIAL.search(sentence.text, start + 1, end):
        return span
    return last_word.span() if classify_assertion(sentence, *last_word.span()) is Assertion.NEGATED else span


def has_benign_term(candidate: Candidate) -> bool:
    """Return whether a benign phrase includes a term, as "bleeding time" does. Others are only near it."""
    entry = load_lexicon().get(candidate.condition)
    return entry is not None and any(
        match.start() < end and start < match.end()
        for match in entry.benign.finditer(to_lower_case(candidate.sentence.text))
        for start, end in candidate.term_spans
    )


def apply_rules(candidate: Candidate) -> tuple[str, Span]:
    """Return the strongest label of the candidate's terms, or of its hints if it has no term, and that span."""
    sentence, spans = candidate.sentence, candidate.term_spans or candidate.hint_spans
    if label := SECTION_LABELS.get(sentence.kind):
        return label, spans[0]
    if sentence.kind is SectionKind.INDICATION:
        # Whether an indication counts depends on the rest of the text: see `overrides`.
        sentence = Sentence(sentence.text, "")
    spans = tuple(_narrow_to_denied_part(sentence, span) for span in spans)
    labelled_spans = [
        (_label_span(candidate.condition, sentence, span, bool(candidate.term_spans)), span) for span in spans
    ]
    return min(labelled_spans, key=lambda labelled_span: LABELS.index(labelled_span[0]))
