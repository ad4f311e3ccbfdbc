"""Assertion detection: whether a concept applies to the patient now. Cues have clause scope, as in ConText."""

import re
from functools import lru_cache

from tocsin_models.notes.cues import CUE_KEYWORDS, FOLLOWING_CUE, PRECEDING_CUE, PSEUDO_CUES, RECENT_TIME
from tocsin_models.notes.cues import Assertion as Assertion
from tocsin_models.notes.normalization import normalize_punctuation, to_lower_case
from tocsin_models.notes.outline import LEAD_IN
from tocsin_models.notes.scope import is_dated_in_past, is_in_scope
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence

AFFIRMED = (Assertion.PRESENT, Assertion.POSSIBLE)

_SECTION_ASSERTIONS = {
    SectionKind.FAMILY_HISTORY: Assertion.RELATIVE,
    SectionKind.PAST_HISTORY: Assertion.HISTORICAL,
    SectionKind.SOCIAL_HISTORY: Assertion.HISTORICAL,
    SectionKind.INDICATION: Assertion.HYPOTHETICAL,
    SectionKind.CONSENT: Assertion.HYPOTHETICAL,
    SectionKind.INSTRUCTIONS: Assertion.HYPOTHETICAL,
}
_LETTERS = re.compile("[a-z]+")
_CHECKBOX = re.compile(r"[\[(] ?[-x]? ?[\])]|[☐☑☒∅ø]")
_UNCHECKED = r"(?:\[ ?-? ?\]|\( ?-? ?\)|[☐∅ø])"
_CHECKED = r"(?:[\[(] ?x ?[\])]|[☑☒])"
_LABEL_END = r"(?:(?:[ /][\w()]+){0,4}? ?[:?=|]| ?[-—]| ?\.{2,}) ?"
_DENIAL = r"(?:none|no|never|n/a|nil|neg|negative|absent|denie[sd]|false|not (?:present|seen|observed|noted|reported))"
# "Pneumothorax: no drain needed" is a problem with its plan, so nothing but a qualifier may follow a denial.
_DENIAL_END = (
    r"(?=\s*(?:[.,;|(]|\Z|\w+:)| (?:seen|noted|identified|observed|reported|detected|evident|evidence|signs?|any"
    r"|visible|significant|today|overnight|currently|present|at (?:this|present)|since|this|per|by|on exam"
    r"|new|acute|active|visuali[sz]ed|appreciated|recent|further|episodes?|symptoms)\b)"
)
_NEGATIVE_ANSWER = re.compile(
    rf"{_LABEL_END}(?:(?:patient |pt )?{_DENIAL}{_DENIAL_END}|(?:n|0|-|-ve)[ .|]*\Z"
    rf"|(?:{_UNCHECKED} ?yes,? )?{_CHECKED} ?no\b|yes {_UNCHECKED},? no {_CHECKED})"
    rf"| {_DENIAL}[ .]*\Z| ?[\[(](?:-|{_DENIAL})[\])]"
)
_POSITIVE_ANSWER = re.compile(r" ?[:?=|] ?(?:yes|present|positive)\b")
_UNCHECKED_ITEM = re.compile(rf"{_UNCHECKED} ?(?:\w+ ){{0,2}}\Z")
# Habits, and a chronic disease alone on a line, are history even where the section's heading is missing.
_HABIT = re.compile(
    r"\b(?:tobacco|smok(?:es|er|ing)|cigarettes?|(?:alcohol|etoh)(?! (?:withdrawal|intox|level))|illicit"
    r"|drug (?:use|abuse)|(?<=alcohol or )drugs)\b"
)
_COMORBIDITY = re.compile(
    r"[\W\d]*(?:(?:type [\di]+|essential|benign|morbid|obstructive|rheumatoid|major|(?:non-?)?insulin.dependent) )?"
    r"(?:diabetes(?: mellitus)?|hypertension|hyperlipidemia|hypercholesterolemia|dyslipidemia|hypothyroidism|asthma"
    r"|copd|chronic [\w ]+ (?:disease|insufficiency)|gout|osteoporosis|(?:osteo)?arthritis|depression|anxiety"
    r"|schizophrenia|dementia|bipolar disorder|gerd|gastroesophageal reflux(?: disease)?|obesity|glaucoma|epilepsy"
    r"|migraines?|coronary artery disease|peripheral vascular disease|sleep apnea)(?:,? type [\di]+)?\W*"
)
_RECENT_TIME_PREFIX = re.compile(r"(?: (?:earlier|just|x\d|\d+|an?|two|three|early|late))* ")
_MAX_LABEL_DISTANCE = 60


@lru_cache(8)
def _find_preceding_cues(text: str) -> tuple[str, str, list[re.Match[str]]]:
    """Return `text` in lower case, the same with its pseudo-cues masked, and the cues for the words after them."""
    text = to_lower_case(normalize_punctuation(text))
    masked_text = PSEUDO_CUES.sub(lambda match: "~" * len(match[0]), text)
    return text, masked_text, list(PRECEDING_CUE.finditer(masked_text))


def has_possible_cue(sentence: Sentence) -> bool:
    """Fast pre-filter. If False, `sentence` has no negation, relative or hypothetical cue."""
    text = sentence.text.lower()
    return bool(sentence.section or not CUE_KEYWORDS.isdisjoint(_LETTERS.findall(text)) or _CHECKBOX.search(text))


def _detect_cue_assertions(sentence_text: str, start: int, end: int) -> list[Assertion]:
    unmasked_text, text, cues = _find_preceding_cues(sentence_text)
    if _NEGATIVE_ANSWER.match(unmasked_text, end) or _UNCHECKED_ITEM.search(text, max(0, start - 30), start):
        return [Assertion.NEGATED]
    if _POSITIVE_ANSWER.match(text, end):
        return []
    # In "Effusion: there is no effusion", the label has the assertion of its repetition.
    if text.startswith(":", end) and (offset := text.find(text[start:end], end, end + _MAX_LABEL_DISTANCE)) > start:
        return _detect_cue_assertions(sentence_text, offset, offset + end - start)
    assertions = [
        assertion
        for cue in cues
        if cue.end() <= start and is_in_scope(assertion := Assertion[str(cue.lastgroup)], cue, start)
    ]
    if following_cue := FOLLOWING_CUE.match(text, end):
        assertion = Assertion[str(following_cue.lastgroup)]
        if assertion is Assertion.POSSIBLE and Assertion.NEGATED not in assertions:
            return [assertion]
        assertions.insert(0, assertion)
    if is_dated_in_past(text[end:]) or _HABIT.search(text, start, end) or _COMORBIDITY.fullmatch(text):
        assertions.append(Assertion.HISTORICAL)
    return assertions or ([Assertion.POSSIBLE] if text[:start].rstrip().endswith("?") else [])


def detect_assertions(sentence: Sentence, start: int, end: int) -> list[Assertion]:
    """Return all assertions for the concept at `sentence.text[start:end]`. "No history of" yields two."""
    text, section = sentence.text, sentence.section
    if LEAD_IN.search(section) and section not in text.lower():
        shift = len(section) + 2
        text, start, end = f"{section}: {text}", start + shift, end + shift
    assertions = _detect_cue_assertions(text, start, end)
    # A preoperative diagnosis is the reason for an operation, and is not in doubt.
    section_assertion = None if "diagnos" in section else _SECTION_ASSERTIONS.get(sentence.kind)
    is_recent_event = section_assertion is Assertion.HISTORICAL and RECENT_TIME.search(text[:start].lower())
    if section_assertion and not is_recent_event:
        assertions.append(section_assertion)
    if Assertion.HISTORICAL in assertions and _is_recent(text[end:].lower()):
        return [assertion for assertion in assertions if assertion is not Assertion.HISTORICAL]
    return assertions


def _is_recent(text_after: str) -> bool:
    """Return whether the words after a concept date it to this stay, as in "s/p arrest this morning"."""
    time = RECENT_TIME.search(text_after)
    return bool(time and _RECENT_TIME_PREFIX.fullmatch(text_after, 0, time.start()))


def classify_assertion(sentence: Sentence, start: int, end: int) -> Assertion:
    """Return one assertion for the concept. The default is PRESENT, because a false negative costs more."""
    assertions = detect_assertions(sentence, start, end)
    return next(
        (assertion for assertion in assertions if assertion not in AFFIRMED),
        Assertion.POSSIBLE if assertions else Assertion.PRESENT,
    )
