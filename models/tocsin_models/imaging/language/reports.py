"""Splits a report into sections, and extracts the phrases that its sentences affirm or negate."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tocsin_models.notes.assertion import Assertion, classify_assertion
from tocsin_models.notes.sentences import Sentence, split_sentences

_HEADINGS = {
    "impression": r"(?:final |overall )?impressions?|conclusions?|opinion|summary|interpretation",
    "findings": r"findings?(?: and impression)?|description|observations?|addendum",
    "other": r"(?:clinical )?(?:history|indications?|information|details)|reason for \w+|comparisons?|technique"
    r"|exam(?:ination)?|procedure|recommendations?(?:\(s\))?|notifications?|(?:electronically )?signed(?: by)?",
}
_HEADING = re.compile(
    "|".join(
        rf"(?P<{name}>(?:^|(?<=[.;]\s))[ \t]*(?:{words})[ \t]*:|^[ \t]*(?:{words})[ \t]*\r?$)"
        for name, words in _HEADINGS.items()
    ),
    re.IGNORECASE | re.MULTILINE,
)
_NUMBERING = re.compile(r"(?:^|(?<=\s))\d{1,2}[.)](?=\s)")
_CLAUSE_SEPARATOR = re.compile(r"[,;:()]|\b(?:and|n?or|but|versus|vs|(?=with(?:out)?\b))\b", re.IGNORECASE)
_LEADING_FILLER = re.compile(
    r"""(?:\W|\b(?:there|is|are|has|have|been|a|an|the|no|not|with|without|any|evidence|signs?|of|for|findings?
    |consistent|compatible|again|also|negative|free|clear(?=\ of)|absence|definite|visible|radiographic
    |specifically|likely|probable|possible|may|represents?|representing|suggests?|suggesting|suggestive
    |concerning|suspicious)\b)*""",
    re.IGNORECASE | re.VERBOSE,
)
_TRAILING_FILLER = re.compile(
    r"""(?:\W|\b(?:is|are|has|have|was|again|not|no|longer|be|cannot|seen|present|identified|noted|evident|absent
    |demonstrated|visible|visualized|appreciated|resolved|excluded)\b)*$""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_PHRASE_WORDS = 12


class Statement(NamedTuple):
    phrase: str
    assertion: Assertion


def split_sections(report: str) -> dict[str, str]:
    """Return the `findings` and `impression` sections. Text before any heading counts as findings."""
    sections = {"findings": "", "impression": "", "other": ""}
    start, name = 0, "findings"
    for heading in _HEADING.finditer(report):
        sections[name] += report[start : heading.start()] + "\n"
        start, name = heading.end(), str(heading.lastgroup)
    sections[name] += report[start:]
    return {name: _NUMBERING.sub("", sections[name]).strip() for name in ("findings", "impression")}


def split_sentence_texts(text: str) -> list[str]:
    return [sentence.text for sentence in split_sentences(text)]


def extract_impression(report: str) -> list[str]:
    """Return the sentences of the impression, or of the findings if there is no impression."""
    sections = split_sections(report)
    return split_sentence_texts(sections["impression"] or sections["findings"])


def extract_body(report: str) -> list[str]:
    """Return the sentences of the findings and the impression, excluding the history and the indication."""
    return [sentence for section in split_sections(report).values() for sentence in split_sentence_texts(section)]


@lru_cache(100_000)
def extract_statements(sentence: str, max_word_count: int = _MAX_PHRASE_WORDS) -> tuple[Statement, ...]:
    boundaries = [
        0,
        *(offset for separator in _CLAUSE_SEPARATOR.finditer(sentence) for offset in separator.span()),
        len(sentence),
    ]
    statements = []
    for start, end in list(pairwise(boundaries))[::2]:
        leading, trailing = _LEADING_FILLER.match(sentence, start, end), _TRAILING_FILLER.search(sentence, start, end)
        assert leading and trailing
        words = sentence[leading.end() : trailing.start()].lower().split()
        if 0 < len(words) <= max_word_count:
            assertion = classify_assertion(Sentence(sentence, ""), leading.end(), trailing.start())
            if "not" in words:
                words, assertion = [word for word in words if word != "not"], Assertion.NEGATED
            statements.append(Statement(" ".join(words), assertion))
    return tuple(statements)
