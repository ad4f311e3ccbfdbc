"""The code status, which every summary includes regardless of topic weights and word budget."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tocsin_models.notes.sections import SectionKind
from tocsin_models.summary.claims.claim import Span
from tocsin_models.summary.classifier.model import CODE_STATUS_LABEL
from tocsin_models.summary.passages import Passage

_CODE_STATUS = re.compile(
    r"\b(?=[acdfilnpr])(?:(?P<full>full (?:code|resuscitation|escalation))|no code|partial code|limited code"
    r"|dn[ri]\b|dnar|dnacpr"
    r"|not for (?:cpr|resuscitation)|(?:is|remains) for (?:cpr|resuscitation)|no cpr|allow natural death|cmo\b"
    r"|(?:do[- ])?not[- ](?:to be |attempt )(?:resuscitat|intubate)\w*|do[- ]not[- ](?:resuscitat|intubate)\w*"
    r"|comfort[- ](?:care|measures|focused)|(?:code|resus\w*) status\W+\w+|code: \w+)",
    re.IGNORECASE,
)
_PREFERENCE_WORDS = frozenset(
    """want wants wanted wish wishes wished request requests requested requesting elect elects elected opts opted
    chose chooses chosen decided decides insists insisted declines declined refuses refused prefers agreed agrees
    asks asked goal goals goc proxy hcp surrogate""".split()  # noqa: SIM905
)
_LIFE_SUPPORT = re.compile(
    r"\b(?:(?<!fluid )(?<!volume )resus|cpr|compressions|(?:re-?)?intubat|shocks|defibrillation|breathing tube|heroic"
    r"|life[- ](?:support|sustaining|prolonging)|everything (?:\w+ ){0,2}(?:done|possible)|hospice|palliation"
    r"|(?<!for )(?<!of )comfort\b|withdr[ae]w\w* (?:of )?(?:care|support|treatment)"
    r"|(?:all|full|aggressive) (?:\w+ )?(?:measures|interventions|care)\b)",
    re.IGNORECASE,
)
# A prediction needs one of these terms or of `_LIFE_SUPPORT`, because a wrong one marks a valid order as superseded.
_TREATMENT_LIMIT = re.compile(
    r"extubat|machine|life|aggressive|escalat|everything|comfort|palliat|wlst|terminal|natural|\bdie\b|limit|ceiling"
    r"|olst|directive|\bcode\b|(?:all|full) (?:\w+ )?(?:treatment|support)",
    re.IGNORECASE,
)
_UNDECIDED = re.compile(r"\b(?:discuss\w*|consider\w*|if|whether|may|might|would|readdress\w*)\b|\?", re.IGNORECASE)
_DECIDED = re.compile(
    r"\b(?:now|changed|made|agreed?|decided|elected|opted|chose|transitioned|signed|placed|entered|confirmed|reversed"
    r"|rescinded|revoked|suspended|reinstated)\b",
    re.IGNORECASE,
)


class CodeStatus(NamedTuple):
    shown: list[Passage]
    """The latest explicit decision, and the newest statement if that is another."""
    current: list[Passage]
    """Those of `shown` that no statement on the code status follows."""
    mentions: set[Passage]


def find_code_status_span(passage: Passage) -> Span:
    """Return the words that name the code status, or the whole sentence if it has none."""
    matches = list(_CODE_STATUS.finditer(passage.sentence.text))
    return Span(matches[0].start(), matches[-1].end()) if matches else Span(0, len(passage.sentence.text))


def _is_decision(passage: Passage) -> bool:
    text = passage.sentence.text
    return not _UNDECIDED.search(text) or bool(
        _DECIDED.search(text) and not re.search(r"(?i)\b(?:if|no|not yet)\b", text)
    )


def _rank_passage(passage: Passage) -> tuple[int, int, bool, int]:
    """A copy is as old as its source. In one note, "now DNR" outranks the header's "full code"."""
    original = passage.original
    is_change = bool(_DECIDED.search(passage.sentence.text))
    return original.note_index, original.sentence.addendum_index, is_change, original.sentence_index


def _is_full_code(passage: Passage) -> bool:
    return any(match["full"] for match in _CODE_STATUS.finditer(passage.sentence.text))


def _is_mention(passage: Passage) -> bool:
    if passage.sentence.kind is SectionKind.FAMILY_HISTORY or passage.sentence.is_heading:
        return False
    text = passage.sentence.text
    if _CODE_STATUS.search(text):
        return True
    if not _PREFERENCE_WORDS.isdisjoint(passage.words) and _LIFE_SUPPORT.search(text):
        return True
    is_predicted = passage.prediction is not None and passage.prediction.label == CODE_STATUS_LABEL
    return is_predicted and bool(_LIFE_SUPPORT.search(text) or _TREATMENT_LIMIT.search(text))


def _is_replacing(statement: Passage, decision: Passage) -> bool:
    """In the note of `decision`, a `statement` usually explains it: "DNR. Does not want compressions"."""
    rank = _rank_passage(statement)
    if rank[:2] != _rank_passage(decision)[:2]:
        return True
    return _is_decision(statement) and (rank[2] or _is_full_code(decision))


def find_code_status(passages_by_note: Sequence[Sequence[Passage]]) -> CodeStatus:
    mentions = [passage for passages in passages_by_note for passage in passages if _is_mention(passage)]
    ranked = sorted({passage.original: passage for passage in mentions}.values(), key=_rank_passage)
    decisions = [passage for passage in ranked if _CODE_STATUS.search(passage.sentence.text) and _is_decision(passage)]
    # "DNR." and "DNI." may be separate sentences of one decision.
    latest_decision = [
        passage
        for passage in decisions
        if passage is decisions[-1]
        or (
            _rank_passage(passage)[:3] == _rank_passage(decisions[-1])[:3]
            and not (_is_full_code(passage) or _is_full_code(decisions[-1]))
        )
    ]
    shown = list({passage.normalized_text: passage for passage in [*latest_decision, *ranked[-1:]]}.values())
    if decisions and ranked[-1] is not decisions[-1] and _is_replacing(ranked[-1], decisions[-1]):
        return CodeStatus(shown, ranked[-1:], set(mentions))
    return CodeStatus(shown, shown, set(mentions))
