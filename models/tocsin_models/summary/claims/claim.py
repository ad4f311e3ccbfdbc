"""One statement about one subject, and the rule for when a later one contradicts it."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence

_CLAUSE_SEPARATOR = re.compile(r",(?!\d)|;(?!\d)| (?:--? |(?i:but|so|then|however|whereas)(?= ))")
_PAST_CUE = re.compile(
    r"\b(?=\w)(?:(?:on|at) (?:admission|presentation|arrival|home)|initial(?:ly)?|previously|originally|formerly"
    r"|used to|had been|(?:was|were) on|pre-?op\w*|intra-?op\w*|home (?:dose|med\w*)|prior to|(?<=s )ago)\b",
    re.IGNORECASE,
)
_PAST_SECTIONS = (SectionKind.PAST_HISTORY, SectionKind.HOME_MEDICATIONS)
_SIDE = re.compile(r"\b(?:(?P<left>left|lt|l)|(?P<right>right|rt|r))\b(?!/)", re.IGNORECASE)


class Span(NamedTuple):
    start: int
    end: int


class State(Enum):
    ACTIVE = auto()
    STOPPED = auto()
    MENTIONED = auto()
    """A therapy is named, with no statement that it is being given."""
    PLANNED = auto()
    ALLERGY = auto()
    PRESENT = auto()
    ABSENT = auto()
    MEASURED = auto()


class Claim(NamedTuple):
    subject: str
    state: State
    value: str | float | None = None
    """A dose, a measured value or a finding's descriptor."""
    interval_hours: float | None = None
    side: str = ""
    site: str = ""
    group: str = ""
    """The subject's class, as "vasopressor" for norepinephrine."""
    is_change: bool = False
    """The sentence reports a transition ("stopped"), and not only a state ("continue")."""
    is_adjustment: bool = False
    is_past: bool = False
    clause: Span = Span(0, 0)
    offset: int = 0
    """The start of a therapy's name in the sentence."""

    @property
    def key(self) -> "Claim":
        """The claim without its position, for comparison between sentences."""
        return self._replace(clause=Span(0, 0), offset=0)

    @property
    def is_therapy(self) -> bool:
        return self.state in (State.ACTIVE, State.STOPPED, State.MENTIONED, State.PLANNED)


@lru_cache(16)
def split_clauses(text: str) -> Sequence[Span]:
    if not (separators := list(_CLAUSE_SEPARATOR.finditer(text))):
        return [Span(0, len(text))]
    starts, ends = [0, *(match.end() for match in separators)], [*(match.start() for match in separators), len(text)]
    return list(map(Span, starts, ends))


def find_clause(clauses: Sequence[Span], offset: int) -> Span:
    return next((clause for clause in clauses if offset < clause.end), clauses[-1])


def is_past_clause(sentence: Sentence, clause: Span) -> bool:
    return sentence.kind in _PAST_SECTIONS or bool(_PAST_CUE.search(sentence.text, *clause))


def find_side(text: str, start: int, end: int) -> str:
    """Return "left" or "right" if `text[start:end]` names exactly one side, else an empty string."""
    sides = {str(match.lastgroup) for match in _SIDE.finditer(text, start, end)}
    return sides.pop() if len(sides) == 1 else ""


def are_different(first: object, second: object) -> bool:
    return first not in (None, "") and second not in (None, "") and first != second


def _is_dose_changed(earlier: Claim, later: Claim) -> bool:
    if later.is_adjustment and later.value is None and later.interval_hours is None:
        return earlier.value is not None or earlier.interval_hours is not None
    return are_different(earlier.value, later.value) or are_different(earlier.interval_hours, later.interval_hours)


def is_contradiction(earlier: Claim, later: Claim) -> bool:
    """Return whether `earlier` no longer holds after `later`. They share a subject, or one names the other's group."""
    if are_different(earlier.side, later.side) or are_different(earlier.site, later.site):
        return False
    if earlier.subject != later.subject:
        if later.subject == earlier.group:
            return later.state in (State.STOPPED, State.ALLERGY) and earlier.state is not State.STOPPED
        return (earlier.state, later.state) == (State.STOPPED, State.ACTIVE)
    match earlier.state, later.state:
        case State.ACTIVE | State.MENTIONED | State.PLANNED, State.STOPPED | State.ALLERGY:
            return True
        case State.STOPPED, State.ACTIVE:
            return True
        case State.PLANNED, State.ACTIVE:
            return later.is_change or _is_dose_changed(earlier, later)
        case State.ACTIVE, State.ACTIVE:
            return _is_dose_changed(earlier, later)
        case (State.PRESENT, State.PRESENT) | (State.MEASURED, State.MEASURED):
            return earlier.value != later.value
        case (State.PRESENT, State.ABSENT) | (State.ABSENT, State.PRESENT):
            return earlier.value == later.value
    return False
