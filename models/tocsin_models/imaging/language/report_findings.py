"""Reads whether a report affirms or denies a finding, in order to close an alert.

A wrong denial closes a true alert. So any related wording affirms a finding, and only a plain one denies it.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from tocsin_models.imaging.language.captions import get_wordings
from tocsin_models.imaging.language.locations import parse_term_and_location
from tocsin_models.imaging.language.reports import extract_body, extract_statements
from tocsin_models.notes.assertion import AFFIRMED, Assertion

SIDES = frozenset(("left", "right"))
_MAX_SENTENCE_LENGTH = 600
"""Parsing takes quadratic time. A longer sentence mentions what it names, and denies nothing."""
# "No new consolidation or effusion" denies neither, and "the effusion has not resolved" affirms one.
_COMPARISON = re.compile(
    r"\b(?:(?:no|not|without)(?: (?!n?or\b|and\b)\w+){0,3} (?:new|changed?|increased?|decreased?|worsen\w*|improve\w*"
    r"|progress\w*|other|additional|further)"
    r"|not(?: \w+){0,2} (?:resolved|cleared|excluded?|ruled out|assess\w*|evaluat\w*)|cannot|can't|unable|limited"
    r"|(?:near(?:ly)?|almost|partial(?:ly)?|partly|mostly|largely|incomplete(?:ly)?)(?: \w+)? resol\w+)\b",
    re.IGNORECASE,
)
_NEUTRAL_WORDS = frozenset(
    parse_term_and_location(
        """definite visible appreciable obvious convincing evident discernible detectable identifiable demonstrable
        overt frank focal acute residual recurrent pleural pulmonary airspace lobar bilateral bilaterally either both
        previously previous prior seen noted identified described known interval complete completely resolution now
        currently today this exam study radiograph radiographic evidence finding sign suggest to suspected
        specifically visualized"""
    )[0]
)
_PLAIN_WORDINGS = {
    "pneumothorax": ("pneumothoraces", "ptx", "pleural air"),
    "effusion": ("pleural fluid",),
    "edema": ("oedema",),
    "cardiomegaly": (
        "cardiac enlargement",
        "heart is enlarged",
        "cardiac silhouette is enlarged",
        "heart size enlarged",
    ),
}
_CLEAR_LUNGS = re.compile(r"(?:both )?lungs (?:are |remain )?clear(?: bilaterally)?|clear lungs")
_HEART = r"(?:heart|cardiac|cardiomediastinal)(?: size| silhouette)?"
_NORMAL_PHRASES = {
    "cardiomegaly": re.compile(rf"{_HEART} (?:is )?(?:normal(?: in size)?|within normal limits)|normal {_HEART}"),
    **dict.fromkeys(("consolidation", "pneumonia", "edema", "atelectasis"), _CLEAR_LUNGS),
}
_OTHER_ORGAN_WORDS = frozenset(("pericardial", "joint", "subcutaneous"))


class ReportedFinding(NamedTuple):
    is_mentioned: bool
    """Other than by a plain denial: as present, possible, earlier or unchanged."""
    denied_sides: frozenset[str]


def _split_clauses(sentence: str) -> list[str]:
    """A negation covers a list that ends in "or", but not the second clause of "no effusion, small pneumothorax"."""
    return re.split(r"(?:,|\band\b)(?!.*\bn?or\b)", sentence, flags=re.IGNORECASE | re.DOTALL)


def extract_report_statements(report: str) -> tuple[tuple[str, str], ...]:
    """Return each phrase of the findings and the impression, with its assertion."""
    statements = []
    for sentence in extract_body(report):
        if len(sentence) > _MAX_SENTENCE_LENGTH:
            statements.append((sentence.lower(), Assertion.POSSIBLE.value))
            continue
        is_comparison = _COMPARISON.search(sentence)
        side_words = SIDES.intersection(re.findall(r"\w+", sentence.lower()))
        clause_statements = (extract_statements(clause, _MAX_SENTENCE_LENGTH) for clause in _split_clauses(sentence))
        for phrase, assertion in chain.from_iterable(clause_statements):
            if assertion is not Assertion.NEGATED:
                statements.append((phrase, assertion.value))
            elif is_comparison:
                statements.append((phrase, Assertion.POSSIBLE.value))
            else:
                # In "no effusion or pneumothorax on the left", the side is that of both.
                has_shared_side = len(side_words) == 1 and not parse_term_and_location(phrase)[1].side
                statements.append((f"{min(side_words)} {phrase}" if has_shared_side else phrase, assertion.value))
    return tuple(dict.fromkeys(statements))


@lru_cache(1024)
def _parse_terms(wordings: tuple[str, ...]) -> set[frozenset[str]]:
    return {term for wording in wordings if (term := parse_term_and_location(wording)[0])}


def _contains_term(words: Collection[str], term: frozenset[str]) -> bool:
    """A word may have a prefix, as in "hydropneumothorax"."""
    return all(any(word.endswith(term_word) for word in words) for term_word in term)


def read_finding(statements: Iterable[tuple[str, str]], finding: str, prompts: tuple[str, ...]) -> ReportedFinding:
    """`statements` are from `extract_report_statements`. `finding` is a label, and `prompts` are its other names."""
    plain_wordings = (finding, *prompts, *_PLAIN_WORDINGS.get(finding, ()))
    plain_terms, related_terms = _parse_terms(plain_wordings), _parse_terms((*plain_wordings, *get_wordings(finding)))
    is_mentioned, denied_sides = False, set[str]()
    for phrase, assertion in statements:
        words, location = parse_term_and_location(phrase)
        if assertion == Assertion.NEGATED:
            if not location.zone and any(term <= words <= term | _NEUTRAL_WORDS for term in plain_terms):
                denied_sides |= {location.side} if location.side else SIDES
        elif finding in _NORMAL_PHRASES and _NORMAL_PHRASES[finding].fullmatch(phrase):
            denied_sides |= SIDES if assertion == Assertion.PRESENT else set()
        else:
            terms = related_terms if assertion in AFFIRMED else plain_terms
            is_other_organ = not words.isdisjoint(_OTHER_ORGAN_WORDS) and "pleural" not in words
            is_mentioned |= any(
                _contains_term(words, term) and not (is_other_organ and term <= {"effusion", "edema"}) for term in terms
            )
    return ReportedFinding(is_mentioned, frozenset(denied_sides))
