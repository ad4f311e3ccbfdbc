"""Major events, which every summary includes regardless of topic weights and word budget."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tocsin_models.notes.assertion import Assertion, detect_assertions
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import STOP_WORDS
from tocsin_models.summary.claims.claim import Span, State, are_different, find_clause, find_side, split_clauses
from tocsin_models.summary.event_patterns import EVENT_TYPES, find_event_matches
from tocsin_models.summary.passages import WORD, Passage

_SECTIONS_WITHOUT_EVENTS = (
    SectionKind.PAST_HISTORY,
    SectionKind.FAMILY_HISTORY,
    SectionKind.SOCIAL_HISTORY,
    SectionKind.REVIEW_OF_SYSTEMS,
    SectionKind.ALLERGIES,
    SectionKind.CONSENT,
    SectionKind.INSTRUCTIONS,
)
_NOT_OCCURRED_BEFORE = re.compile(
    r"\b(?:may|might|could|would|will|consider\w*|plan(?:s|ned|ning)?(?!:)|anticipat\w+|discuss\w*|declin\w+|refus\w+"
    r"|candidate|threshold|nearing|toward|scheduled|consent\w*|explained|counsel\w+|history of|h/o|hx of"
    r"|known|chronic|esrd|remote|previous|prior)\b(?:(?!\b(?:who|now|but|present\w+|admitted|developed)\b).){0,60}$"
)
_NOT_OCCURRED_AFTER = re.compile(
    r"(?: \w+){0,2} (?:(?:is|was|were|has|be|been) )*(?:not |never |no longer |avoided|deferred|declined|planned"
    r"|considered|discussed|unnecessary|if\b|tomorrow|may |might |risk|prophylaxis|ppx|education|teaching|precautions)"
    r"|.{0,30}\b(?:(?:years?|months?) ago|in (?:19|20)\d\d|as a child)"
)
_RISK_LIST = re.compile(
    r"\b(?:risks?|complications)\b[^.]{0,40}\b(?:includ\w+|such as)|\bconsent (?:covered|includ)"
    r"|\b(?:discussed|explained|covered)\b[^,]{0,40},[^,]{1,30},"
)
_CONDITIONAL = re.compile(r"\b(?:if|unless|should|in case|in the event|risks?|mother|father|brother|sister)\b")
_SCOPE_BOUNDARY = re.compile(
    r"\b(?:and (?=(?:then |subsequently )?(?:\w+ed|had|was|underwent|went) )"
    r"|(?:before|after|since|during) (?=the |his |her ))"
)
_PAST_ACTION = re.compile(
    r"\b(?:started|initiated|commenced|called|activated|given|transfused|required|underwent|taken)\b"
)
_ENDED = re.compile(r"[\w ]{0,40} (?:controlled|resolved)| protocol (?:was )?(?:activated|initiated|called)")
_REFERENCE = re.compile(
    r"\b(?:s/p|status post|post|since|after|following|recent|earlier|known|recover\w+ from|secondary to|due to|c/b"
    r"|complicated by|setting of)\W+(?:\w+\W+){0,3}$"
)
_RECURRENCE = re.compile(r"\b(?:again|another|second|third|2nd|3rd|recurr\w+|repeat|new|re-?(?:start|ble|sum)\w+)\b")
_ONSET = re.compile(r"\b(?:started|initiated|commenced|began|begun|first|developed|had an?|witnessed)\b")
_OCCURRENCE_TIME = re.compile(r"\b(?:overnight|today|tonight|this (?:morning|afternoon|evening|am|pm)|last night)\b")
_CLOCK_TIME = re.compile(r"\bat ([0-2]?\d:?[0-5]\d)\b")
# The classifier's strongest word may lie outside the scope of these cues.
_NO_EVENT_OPENING = re.compile(r"\W*(?:\w+: )?(?:if|watch|monitor|follow|call|notify|check|prepare)\b")
# The treatment or outcome of an event, which continues its account: "Hematemesis. MTP activated."
_SEQUEL = re.compile(r"cardiover|shocked|transfus|mtp|(?:\b|\d)(?:u|units?) |pericardiocentesis|wash-?out|explor")
_MAX_SHARED_WORD_FRACTION = 0.6
_MAX_COMPARED_EVENTS = 20
_MAX_SENTENCE_GAP = 2
# Notes that retell an event in new words, with nothing to show that it recurred, add at most this many lines.
_MAX_RETELLINGS = 3
# For each measurement: whether its extreme is a maximum, and the ranges, in common units, in which that is major.
_MAJOR_RANGES = {
    "creatinine": (True, ((2, 25), (177, 3000))),
    "lactate": (True, ((4, 40),)),
    "potassium": (True, ((6, 12),)),
    "bilirubin": (True, ((5, 20), (100, 1000))),
    "inr": (True, ((5, 25),)),
    "troponin": (True, ((1, 10**6),)),
    "platelets": (False, ((1, 50), (1000, 50_000))),
    "hemoglobin": (False, ((2, 7), (25, 70))),
    "ph": (False, ((6.5, 7.2),)),
}


class Event(NamedTuple):
    name: str
    passage: Passage
    span: Span
    """The part of the sentence that reports the event."""
    is_predicted: bool = False
    """The classifier found it, and no rule did."""


def _find_scope_start(text: str, clause: Span, match: re.Match[str]) -> int:
    """Return the offset before which no denial applies to `match`, as in "did not respond and required dialysis"."""
    if _CONDITIONAL.search(text, 0, match.start()):
        return 0
    starts = [0, *(boundary.end() for boundary in _SCOPE_BOUNDARY.finditer(text, 0, match.start()))]
    return max(starts[-1], clause.start if _PAST_ACTION.search(text, *clause) else 0)


def _has_occurred(passage: Passage, text: str, match: re.Match[str], name: str) -> bool:
    clause = find_clause(split_clauses(text), match.start())
    event_type = EVENT_TYPES[name]
    exclusions = ((event_type.exclusion, text[clause.start : clause.end]), (event_type.sentence_exclusion, text))
    if any(pattern and re.search(pattern, scope) for pattern, scope in exclusions):
        return False
    if _RISK_LIST.search(text, 0, match.start()):
        return False
    scope_start = _find_scope_start(text, clause, match)
    if _NOT_OCCURRED_BEFORE.search(text[max(clause.start, scope_start) : match.start()]):
        return False
    if _NOT_OCCURRED_AFTER.match(text, match.end(), max(clause.end, match.end())):
        return False
    # "The bleeding was controlled" denies present bleeding, but reports that it occurred.
    scope_end = match.end() if _ENDED.match(text, match.end()) else len(text)
    scope = passage.sentence._replace(text=passage.sentence.text[scope_start:scope_end])
    assertions = detect_assertions(scope, match.start() - scope_start, match.end() - scope_start)
    # "S/p VF arrest" is historical, and may be the record's only mention.
    return set(assertions) <= {Assertion.HISTORICAL}


def _predict_event(passage: Passage, text: str) -> Iterator[Event]:
    prediction = passage.prediction
    if not prediction or prediction.label not in EVENT_TYPES or _NO_EVENT_OPENING.match(text):
        return
    match = next(word for word in WORD.finditer(text) if word[0] == prediction.word)
    if _has_occurred(passage, text, match, prediction.label):
        # The evidence is spread over the sentence, so no clause of it may be cut.
        yield Event(prediction.label, passage, Span(0, len(text)), is_predicted=True)


def _find_mentions(passage: Passage) -> Iterator[Event]:
    if passage.sentence.kind in _SECTIONS_WITHOUT_EVENTS or passage.sentence.is_heading:
        return
    text, spans = passage.sentence.text.lower(), dict[str, Span]()
    if text.startswith("all:"):
        return
    if not (matches := find_event_matches(passage.sentence.text, text)):
        yield from _predict_event(passage, text)
    for name, match in matches:
        is_redundant = name in spans or (spans and EVENT_TYPES[name].is_fallback)
        if not is_redundant and _has_occurred(passage, text, match, name):
            spans[name] = Span(*match.span())
    yield from (Event(name, passage, span) for name, span in spans.items())


def _get_content_words(event: Event) -> set[str]:
    return set(WORD.findall(event.passage.normalized_text)) - STOP_WORDS


def _get_wording(event: Event) -> str:
    return event.passage.sentence.text[event.span.start : event.span.end].lower()


def _find_event_side(event: Event) -> str:
    text = event.passage.sentence.text
    return find_side(text, *find_clause(split_clauses(text), event.span.start))


def _is_same_account(first: Event, second: Event) -> bool:
    """Return whether nearby sentences narrate one event, unlike "Hematemesis. Retroperitoneal hematoma on CT"."""
    # "PEA arrest. CPR for 4 minutes. ROSC." is one event.
    is_description = first.name == "arrest" and not all("arrest" in _get_wording(event) for event in (first, second))
    return is_description or bool(_SEQUEL.search(_get_wording(second)))


class _Occurrences:
    """The distinct occurrences of one type of event."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._clock_times: set[str] = set()
        self._retelling_count = 0
        self._last_mention: Event | None = None

    def _is_new_occurrence(self, event: Event, last_mention: Event) -> bool:
        text, recent_events = event.passage.sentence.text.lower(), self.events[-_MAX_COMPARED_EVENTS:]
        words, event_type = _get_content_words(event), EVENT_TYPES[event.name]
        is_similar = any(
            words <= other_words or len(words & other_words) > _MAX_SHARED_WORD_FRACTION * len(words | other_words)
            for other_words in map(_get_content_words, recent_events)
        )
        if event.name == "peak":
            numbers = {word for word in words if word.isdigit()}
            return not any(numbers <= _get_content_words(other) for other in recent_events)
        if _REFERENCE.search(text[: event.span.start]):
            return False
        if _RECURRENCE.search(text, *find_clause(split_clauses(text), event.span.start)):
            return all(other.passage.normalized_text != event.passage.normalized_text for other in recent_events)
        sides = [side for side in map(_find_event_side, recent_events) if side]
        if sides and all(are_different(side, _find_event_side(event)) for side in sides):
            return True
        if event_type.has_subtypes and not event.is_predicted:
            return _get_wording(event) not in map(_get_wording, recent_events)
        # Another wording of a diagnosis may be another event, as a haemorrhage after an infarct is.
        is_repeated = _get_wording(event) in map(_get_wording, recent_events)
        is_known = event_type.has_synonyms_only or is_repeated
        if event_type.is_lasting and is_known and not _ONSET.search(text):
            return False
        is_same_note = event.passage.note_index == self.events[-1].passage.note_index
        if clock_times := set(_CLOCK_TIME.findall(text)):
            return not clock_times <= self._clock_times and not (is_same_note and is_similar and not self._clock_times)
        if _OCCURRENCE_TIME.search(text) and event.passage.note_index > self.events[-1].passage.note_index + 1:
            return True
        is_adjacent = event.passage.sentence_index - last_mention.passage.sentence_index <= _MAX_SENTENCE_GAP
        is_same_account = is_same_note and (is_repeated or (is_adjacent and _is_same_account(last_mention, event)))
        if is_similar or is_same_account or self._retelling_count >= _MAX_RETELLINGS:
            return False
        self._retelling_count += 1
        return True

    def add_mention(self, event: Event) -> None:
        if not self._last_mention or self._is_new_occurrence(event, self._last_mention):
            self.events.append(event)
            self._clock_times.update(_CLOCK_TIME.findall(event.passage.sentence.text))
        self._last_mention = event


def _find_extreme_values(passages: Iterable[Passage], stated_peaks: Sequence[Event]) -> Iterator[Event]:
    """Yield the worst value of each measurement that several notes report, unless a note states that peak."""
    series = defaultdict[str, list[tuple[float, Passage, Span]]](list)
    for passage in passages:
        for claim in passage.claims:
            if claim.state is State.MEASURED and claim.subject in _MAJOR_RANGES and isinstance(claim.value, float):
                series[claim.subject].append((claim.value, passage, claim.clause))
    for subject, values in series.items():
        is_maximum, ranges = _MAJOR_RANGES[subject]
        value, passage, clause = (max if is_maximum else min)(values, key=lambda item: item[0])
        is_stated = any(f"{value:g}" in peak.passage.text for peak in stated_peaks)
        is_series = values[0][1].note_index != values[-1][1].note_index
        if is_series and not is_stated and any(low <= value <= high for low, high in ranges):
            yield Event("peak" if is_maximum else "nadir", passage, clause)


def find_events(passages_by_note: Sequence[Sequence[Passage]]) -> list[Event]:
    """Return the first report of each major event, whether or not later copies of its note keep it."""
    originals = [passage for passages in passages_by_note for passage in passages if not passage.source]
    # The rules' events are also tracked alone, so that a wrong prediction cannot hide one as its repetition.
    occurrences, all_occurrences = (defaultdict[str, _Occurrences](_Occurrences) for _ in range(2))
    for passage in originals:
        for event in _find_mentions(passage):
            all_occurrences[event.name].add_mention(event)
            if not event.is_predicted:
                occurrences[event.name].add_mention(event)
    events = [event for occurrence in occurrences.values() for event in occurrence.events]
    events += [event for occurrence in all_occurrences.values() for event in occurrence.events if event.is_predicted]
    return [*events, *_find_extreme_values(originals, occurrences["peak"].events)]
