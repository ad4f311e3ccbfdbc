"""Finds what a sentence is about, listed or not, without interpreting what it says about that subject."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence
from tocsin_models.summary.claims.claim import Span, find_side, is_past_clause, split_clauses
from tocsin_models.summary.claims.findings import find_site_name
from tocsin_models.summary.claims.tokens import is_content_word

_WORD = re.compile(r"[^\W\d_]{2,}")
_SUFFIX = re.compile(r"(?<=\w{4})(?:ing|ed|al|es|(?<![su])s|e)$")
# Descriptors and nouns that are too general to identify a subject.
_GENERAL_WORDS = frozenset(
    """normal abnormal good poor well fair stable unstable intact clear clean dry soft negative positive neg pos mild
    mildly moderate severe small large new old some other same more less very much only just full low high upper lower
    present absent noted seen improving improved worse worsening better appears looks feels shows reports states denies
    plan assessment exam note history status care team time times week weeks hour hours month months year years yo old
    chest blood site side area body level levels output function acute chronic post pre op non likely possible general
    mr mrs ms dr man woman male female get gets getting needs use using follow check monitor see one two three over
    back under within through around both each every bilaterally mg ml cc hr min prn am pm""".split()  # noqa: SIM905
)
# Words that describe one function of the body, so that "Needs 6L NC" is about the subject of "Satting well on RA".
_SYNONYMS = {
    "oxygenation": "oxygen sat sats satting saturation saturating desat desats desatted ra nc nrb hypoxic hypoxemic",
    "mentation": "mental cam delirium delirious confused confusion oriented disoriented encephalopathic lucid ams gcs",
    "abdomen": "abd abdominal belly",
    "lung": "lungs ctab crackles rales rhonchi wheeze wheezes wheezing",
    "rhythm": "tele telemetry nsr afib flutter svt",
    "temperature": "temp tmax afebrile febrile fever fevers spiked spiking normothermic hypothermic",
    "urine": "uop uo voiding voided anuric oliguric",
    "stool": "stools stooling bm bms diarrhea diarrhoea constipated",
    "culture": "cultures cx bcx ucx ngtd",
    "calf": "calves",
    "stoma": "ostomy ileostomy colostomy",
    "pulse": "pulses doppler dopplerable",
    "pupil": "pupils perrl perrla",
}
_SUBJECTS_BY_WORD = {word: subject for subject, words in _SYNONYMS.items() for word in (subject, *words.split())}
# A narrative sentence reports what happened, which no later note changes.
_NARRATIVE = re.compile(
    r"\b(?:was|were|had|did|underwent|developed|presented|admitted|showed|revealed|went|s/p|history|h/o|hx|known"
    r"|\d+[- ]?(?:years?[- ]old|y/?o))\b"
)
_SECTIONS_WITHOUT_STATUS = (
    SectionKind.PAST_HISTORY,
    SectionKind.FAMILY_HISTORY,
    SectionKind.SOCIAL_HISTORY,
    SectionKind.HOME_MEDICATIONS,
    SectionKind.ALLERGIES,
    SectionKind.CONSENT,
    SectionKind.INSTRUCTIONS,
)
_MAX_STATUS_WORDS = 7
_MAX_SUBJECT_WORDS = 2


class Subject(NamedTuple):
    word: str
    clause: Span
    side: str
    is_predicate: bool
    """The word ends its clause, so it may describe the subject ("stoma pink") and not name it ("no air leak")."""


@lru_cache(2**16)
def _normalize_word(word: str) -> str:
    """Return the stem of `word` or the name that its synonyms share, or "" if it cannot be a subject."""
    if word in _GENERAL_WORDS or not is_content_word(word):
        return ""
    return find_site_name(word) or _SUBJECTS_BY_WORD.get(word) or _SUFFIX.sub("", word)


def find_content_words(text: str, start: int, end: int) -> list[str]:
    """`text` must be in lower case."""
    return list(filter(None, map(_normalize_word, _WORD.findall(text, start, end))))


def can_state_status(sentence: Sentence) -> bool:
    return not sentence.is_heading and sentence.kind not in _SECTIONS_WITHOUT_STATUS


def split_content_clauses(sentence: Sentence) -> Sequence[Span]:
    """Return the clauses of `sentence` without its heading, which many unrelated sentences share."""
    clauses, heading = split_clauses(sentence.text), f"{sentence.section}:"
    start = sentence.text.lower().find(heading, 0, clauses[0].end) if sentence.section else -1
    return [Span(start + len(heading), clauses[0].end), *clauses[1:]] if start >= 0 else clauses


def find_status_clauses(sentence: Sentence) -> list[Span]:
    """Return the short clauses that describe the present, as "Skin intact" and "Collar on at all times" do."""
    text = sentence.text.lower()
    clauses = split_content_clauses(sentence)
    is_long = any(len(text[start:end].split()) > _MAX_STATUS_WORDS for start, end in clauses)
    if is_long or not can_state_status(sentence) or _NARRATIVE.search(text):
        return []
    return [clause for clause in clauses if not is_past_clause(sentence, clause)]


def iterate_subjects(text: str, clause: Span) -> Iterator[Subject]:
    """Yield the first content words of a status clause, which name its subject. `text` must be in lower case."""
    side, words = find_side(text, *clause), find_content_words(text, *clause)
    for index, word in enumerate(words[:_MAX_SUBJECT_WORDS]):
        yield Subject(word, clause, side, is_predicate=index > 0 and index == len(words) - 1)
