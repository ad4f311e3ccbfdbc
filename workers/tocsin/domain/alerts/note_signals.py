"""Signals from the complications that a patient's notes and reports mention."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Evidence
from tocsin.domain.alerts.suppression import get_result_suppression
from tocsin.domain.alerts.transitions import Signal, SignalState
from tocsin.domain.patients.documents import get_effective_documents
from tocsin.domain.patients.encounter import POST_DISCHARGE_GRACE_S, Encounter
from tocsin.domain.patients.facts import Mention, NoteScores
from tocsin.domain.policy.model import Policy
from tocsin_models.notes.assertion import AFFIRMED, Assertion

# A shorter sentence, such as "Cardiac arrest.", may recur in another encounter without being copied.
_MIN_UNIQUE_WORD_COUNT = 8
_MIN_EDITED_WORD_COUNT = 5
_MIN_EDITED_OVERLAP = 0.8
_MAX_COMPARED_SENTENCES = 20
_WORSENING_WINDOW_S = 6 * HOUR_S
"""Several authors describe one worsening, so only its first mention within this time pages."""
# Other numbers are omitted, because "day 2" becomes "day 3" in copied text. A time or a size identifies an event.
_KEY_WORD = re.compile(r"\b[0-2]?\d:?[0-5]\d\b(?<=[\d:]{4})|\b\d[\d.]* ?[cm]m\b|[^\W\d_]+")
_EVENT_WORD = re.compile(r"\d.*|left|right|l|r|bilateral|new|large|massive|tension|today|tonight|overnight")

_Words = tuple[str, ...]


class _Affirmation(NamedTuple):
    time: float
    mention: Mention


_History = dict[_Words, _Affirmation]
"""The last affirmation of each sentence about one condition, oldest first."""


def _get_words(mention: Mention) -> _Words:
    return tuple(_KEY_WORD.findall(mention.sentence.lower()))


def _get_note_suppression(note: NoteScores, encounter: Encounter) -> str:
    header, ended = note.heading, encounter.ended
    if not header.is_report:
        if header.time < encounter.since:
            return "earlier_encounter"
        if ended is not None and ended < header.time <= ended + POST_DISCHARGE_GRACE_S:
            return encounter.status
    return get_result_suppression(encounter, note.sent - (header.issued if header.is_report else header.time))


def _is_edited_copy(mention: Mention, original: Mention) -> bool:
    """Whether `mention` shortens or extends `original`, without a word that could describe another event."""
    words, original_words = set(_get_words(mention)), set(_get_words(original))
    word_count = min(len(words), len(original_words))
    return (
        word_count >= _MIN_EDITED_WORD_COUNT
        and len(words & original_words) >= _MIN_EDITED_OVERLAP * word_count
        and mention.assertion in (original.assertion, Assertion.POSSIBLE)
        and (mention.course != "worse" or original.course == "worse")
        and not any(_EVENT_WORD.fullmatch(word) for word in words - original_words)
    )


def _list_recent_affirmations(history: _History, since: float) -> list[Mention]:
    return [mention for time, mention in list(history.values())[-_MAX_COMPARED_SENTENCES:] if time >= since]


def _get_repeat_reason(mention: Mention, history: _History, originals: Sequence[Mention], since: float) -> str:
    words = _get_words(mention)
    is_copied = words in history and (history[words].time >= since or len(words) >= _MIN_UNIQUE_WORD_COUNT)
    if is_copied or any(_is_edited_copy(mention, original) for original in originals):
        return "copied_forward"
    is_known = mention.course == "known" and any(original.assertion == Assertion.PRESENT for original in originals)
    return "already_reported" if is_known else ""


def _select_mention(
    note: NoteScores, mentions: Sequence[Mention], history: _History, since: float
) -> tuple[Mention, str]:
    """Return the strongest of `mentions` that repeats no earlier note, or else the strongest and its reason code."""
    # A report describes a new examination, even if its text is identical.
    originals = _list_recent_affirmations(history, since)
    reasons = [
        "" if note.heading.is_report else _get_repeat_reason(mention, history, originals, since) for mention in mentions
    ]
    return min(
        reversed(list(zip(mentions, reasons, strict=True))), key=lambda pair: (bool(pair[1]), pair[0].course != "worse")
    )


def _is_first_worsening(mention: Mention, history: _History, time: float) -> bool:
    recent_mentions = _list_recent_affirmations(history, time - _WORSENING_WINDOW_S)
    return mention.course == "worse" and all(recent.course != "worse" for recent in recent_mentions)


def _select_parts(parts: Sequence[NoteScores]) -> dict[str, NoteScores]:
    """Return the part that decides each condition. An addendum overrides only by affirming or denying it."""
    selected_parts: dict[str, NoteScores] = {}
    for part in parts:
        for mention in part.mentions:
            if mention.condition not in selected_parts or mention.assertion in (*AFFIRMED, Assertion.NEGATED):
                selected_parts[mention.condition] = part
    return selected_parts


def _build_document_signals(
    parts: Sequence[NoteScores], histories: dict[str, _History], encounter: Encounter, policy: Policy
) -> Iterator[Signal]:
    for condition, note in _select_parts(parts).items():
        if (rule := policy.complications.get(condition)) is None:
            continue
        mentions = [mention for mention in note.mentions if mention.condition == condition]
        if mentions[-1].assertion not in AFFIRMED:
            yield Signal(condition, SignalState.INDETERMINATE, mentions[-1].assertion)
            continue
        header, history = note.heading, histories[condition]
        mention, repeat_reason = _select_mention(note, mentions, history, encounter.since)
        evidence = Evidence(
            source=f"note {header.id}",
            kind="note",
            time=header.time,
            text=f'{"Report" if header.is_report else "Note"}: "{mention.sentence}"',
            priority=rule.priority,
            # The score is not a severity, so a higher one must not page again.
            strength=1 if mention.assertion == Assertion.PRESENT else 0.5,
            score=mention.score,
            reference=header.id,
            model_version=note.model_version,
            accession=header.accession or None,
            change="worse" if _is_first_worsening(mention, history, header.time) else None,
        )
        for affirmed_mention in mentions:
            history.pop(words := _get_words(affirmed_mention), None)
            history[words] = _Affirmation(header.time, affirmed_mention)
        suppression = _get_note_suppression(note, encounter) or repeat_reason
        mode = "shadow" if rule.is_stale(note.model_version) else policy.get_mode(rule)
        yield Signal(condition, SignalState.PRESENT, suppression, evidence, mode)


def build_note_signals(
    notes: Sequence[NoteScores], encounter: Encounter, policy: Policy
) -> Iterator[tuple[NoteScores, Signal]]:
    """Yield each effective document's signals, with its part that is last in `notes`, which are in arrival order."""
    arrival_indices = {id(note): index for index, note in enumerate(notes)}
    histories: dict[str, _History] = defaultdict(dict)
    for parts in get_effective_documents(notes):
        last_part = max(parts, key=lambda part: arrival_indices[id(part)])
        yield from ((last_part, signal) for signal in _build_document_signals(parts, histories, encounter, policy))
