"""Resolves the mentions in one text that contradict each other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tocsin_models.complications.decision import NARRATIVE_SECTIONS, Decision
from tocsin_models.complications.rules import NOT_SIGNIFICANT
from tocsin_models.notes.assertion import AFFIRMED, Assertion, classify_assertion
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.notes.normalization import to_lower_case
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence

_MAX_SHORT_NOTE_SENTENCES = 10
_RESULT_KINDS = {SectionKind.FINDINGS, SectionKind.IMPRESSION}
_SIDE = re.compile(r"\b(?:(?i:left|right)|[LR])\b")
_STEM = re.compile(r"\b\w{2,5}")
_ASSESSMENT_KINDS = {SectionKind.IMPRESSION, SectionKind.PLAN}
_REMOTE_TIME = re.compile(
    r"\b(?:years?|months?|weeks) (?:ago|earlier|later|prior)\b|\b(?:in|since|of) (?:19|20)\d\d\b|\blast year\b"
    r"|\b(?:in|last) (?:january|february|march|april|may|june|july|august|september|october|november|december)\b"
    r"|\b(?:follow[ -]?up|recheck|in the past|at that time|previously)\b",
    re.IGNORECASE,
)
_RECENT_TIME = re.compile(
    r"\b(?:now|today|tonight|overnight|yesterday|last night|this (?:am|morning|afternoon|evening|admission)"
    r"|currently|present(?:s|ed|ing)|hours?|minutes?|[0-2]\d:?[0-5]\d(?<!19\d\d)(?<!20\d\d))\b",
    re.IGNORECASE,
)
_ONSET = re.compile(r"\b(?:new|sudden\w*|acute\w*|stat|emergen\w+|events?|interval|shift)\b", re.IGNORECASE)


class _Subject(NamedTuple):
    """What a mention is about, within its condition."""

    sides: frozenset[str]
    stems: frozenset[str]
    """Empty unless the condition has unrelated forms, as a stroke has infarction and haemorrhage."""

    def covers(self, other: "_Subject") -> bool:
        has_same_side = not self.sides or not other.sides or other.sides <= self.sides
        return has_same_side and (not self.stems or not self.stems.isdisjoint(other.stems))


def _get_subject(decision: Decision) -> _Subject:
    candidate, text = decision.candidate, decision.candidate.sentence.text
    entry = load_lexicon().get(candidate.condition)
    spans = candidate.term_spans + candidate.hint_spans if entry and entry.has_several_forms else ()
    return _Subject(
        frozenset(side[0].lower() for side in _SIDE.findall(text)),
        frozenset(stem for start, end in spans for stem in _STEM.findall(text[start:end].lower())),
    )


def _has_precedence(denial: Decision, mention: Decision, first_result_index: int) -> bool:
    denial_sentence, sentence = denial.candidate.sentence, mention.candidate.sentence
    if denial_sentence.addendum_index != sentence.addendum_index:
        return denial_sentence.addendum_index > sentence.addendum_index
    if denial.candidate.sentence_index < mention.candidate.sentence_index:
        return False
    is_title = sentence.kind is SectionKind.OTHER and mention.candidate.sentence_index < min(first_result_index, 1)
    is_question = is_title or sentence.kind is SectionKind.INDICATION or mention.label == Assertion.POSSIBLE
    return is_question and denial_sentence.kind in _RESULT_KINDS


def _is_request(decision: Decision, kinds: set[SectionKind]) -> bool:
    """Return whether `decision` only says why an examination was done. A surgeon's diagnosis is a statement."""
    sentence = decision.candidate.sentence
    if sentence.kind is not SectionKind.INDICATION:
        return sentence.kind is SectionKind.TITLE
    if sentence.section.startswith("pre"):
        return False
    is_operative_note = SectionKind.PROCEDURE in kinds and kinds.isdisjoint(_RESULT_KINDS)
    return decision.label == Assertion.POSSIBLE or not (is_operative_note or len(kinds) == 1)


def _find_background_indices(sentences: Sequence[Sentence]) -> set[int]:
    """Return the indices of a review of systems, and of narrative between a remote time and a recent one."""
    indices, is_remote, section = set(), False, ""
    for index, sentence in enumerate(sentences):
        if sentence.kind in NARRATIVE_SECTIONS:
            is_remote = (is_remote and sentence.section == section) or bool(_REMOTE_TIME.search(sentence.text))
            is_remote = is_remote and not _RECENT_TIME.search(sentence.text)
            if is_remote or sentence.kind is SectionKind.REVIEW_OF_SYSTEMS:
                indices.add(index)
        section = sentence.section
    return indices


def _has_affirmed_match(pattern: re.Pattern[str], sentences: Sequence[Sentence]) -> bool:
    return any(
        classify_assertion(sentence, *match.span()) in AFFIRMED
        for sentence in sentences
        for match in pattern.finditer(to_lower_case(sentence.text))
    )


def _find_minor_conditions(decisions: Sequence[Decision], sentences: Sequence[Sentence]) -> set[str]:
    """Return the conditions that a long text affirms only by weak terms or hints, without any sign of severity."""
    if len(sentences) <= _MAX_SHORT_NOTE_SENTENCES:
        return set()
    terms_by_condition = defaultdict[str, list[str]](list)
    for candidate, label, _ in decisions:
        if label in AFFIRMED:
            text = to_lower_case(candidate.sentence.text)
            terms_by_condition[candidate.condition] += [text[start:end] for start, end in candidate.term_spans]
    return {
        condition
        for condition, entry in load_lexicon().items()
        if entry.severity
        and condition in terms_by_condition
        and all(map(entry.weak_terms.fullmatch, terms_by_condition[condition]))
        and not _has_affirmed_match(entry.severity, sentences)
    }


def _is_undated_hint(decision: Decision) -> bool:
    """In a history or an examination, a sign such as hemiparesis is usually chronic unless its onset is given."""
    sentence = decision.candidate.sentence
    text = f"{sentence.section} {sentence.text}"
    return (
        not decision.candidate.term_spans
        and sentence.kind in (*NARRATIVE_SECTIONS, SectionKind.EXAMINATION, SectionKind.INDICATION)
        and not (_RECENT_TIME.search(text) or _ONSET.search(text))
    )


def apply_overrides(decisions: Sequence[Decision], sentences: Sequence[Sentence]) -> Iterator[Decision]:
    """An impression overrides a title, an indication and a suspicion, and an addendum the text that it amends."""
    if len(sentences) > _MAX_SHORT_NOTE_SENTENCES:
        decisions = [decision for decision in decisions if not _is_undated_hint(decision)]
    kinds = {sentence.kind for sentence in sentences}
    first_result_index = next((index for index, sentence in enumerate(sentences) if sentence.kind in _RESULT_KINDS), 0)
    # The author's assessment would name a current complication, so it confirms that a background mention is history.
    background_indices = _find_background_indices(sentences) if kinds & _ASSESSMENT_KINDS and decisions else set()
    assessed_conditions = {
        decision.candidate.condition
        for decision in decisions
        if decision.label in AFFIRMED and decision.candidate.sentence.kind in _ASSESSMENT_KINDS
    }
    minor_conditions = _find_minor_conditions(decisions, sentences)
    # Only the last denial of each kind is kept, so that the time is linear in the number of mentions.
    denials: dict[str, dict[tuple[_Subject, int, bool], Decision]] = defaultdict(dict)
    for decision in decisions:
        if decision.label == Assertion.NEGATED and decision.candidate.term_spans:
            sentence = decision.candidate.sentence
            key = _get_subject(decision), sentence.addendum_index, sentence.kind in _RESULT_KINDS
            denials[decision.candidate.condition][key] = decision
    for decision in decisions:
        if decision.label not in AFFIRMED:
            yield decision
        elif decision.candidate.condition in minor_conditions:
            yield decision._replace(label=NOT_SIGNIFICANT)
        elif _is_request(decision, kinds):
            yield decision._replace(label=Assertion.HYPOTHETICAL)
        elif (
            decision.candidate.sentence_index in background_indices
            and decision.candidate.condition not in assessed_conditions
        ):
            yield decision._replace(label=Assertion.HISTORICAL)
        else:
            subject = _get_subject(decision)
            if not any(
                _has_precedence(denial, decision, first_result_index) and denied_subject.covers(subject)
                for (denied_subject, *_), denial in denials[decision.candidate.condition].items()
            ):
                yield decision
