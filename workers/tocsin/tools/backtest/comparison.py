"""Pairs the alerts and pages of two runs, and summarizes the differences."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tocsin.common.clock import HOUR_S, format_iso
from tocsin.tools.detection import AlertPeriod, Page, detect_onsets, group_by_condition
from tocsin.tools.outcomes import Onset
from tocsin_schemas.events import Priority

Row = dict[str, Any]
Change = Literal["gained", "lost", "earlier", "later", "priority", "joined", "split"]
_MAX_SHIFT_HOURS = 6
"""Two occurrences of one patient's condition that are further apart are paired only if they overlap."""


class Occurrence(NamedTuple):
    """The raising of an alert, or a page."""

    kind: Literal["alert", "page"]
    patient: str
    condition: str
    time: float
    priority: Priority
    reason: str
    end_time: float

    def overlaps(self, other: "Occurrence") -> bool:
        return self.time < other.end_time and other.time < self.end_time


class Run(NamedTuple):
    occurrences: list[Occurrence]
    alerts: list[AlertPeriod]
    pages: list[Page]


class Difference(NamedTuple):
    change: Change
    occurrence: Occurrence
    """The candidate's, unless it is lost or joined."""
    original: Occurrence | None = None

    def build_row(self) -> Row:
        kind, patient, condition, time, priority, reason, _ = self.occurrence
        original = self.original
        return {
            "time": format_iso(time),
            "patient": patient,
            "condition": condition,
            "kind": kind,
            "change": self.change,
            "shift_minutes": original and round((time - original.time) / 60),
            "priority": priority.value,
            "previous_priority": original and original.priority.value,
            "reason": reason,
        }


def _pair_occurrences(originals: Sequence[Occurrence], candidates: Sequence[Occurrence]) -> Iterator[Difference]:
    """Pair one to one, the closest in time first."""
    pairs = sorted(
        (shift_s, original.priority != candidate.priority, original_index, candidate_index)
        for original_index, original in enumerate(originals)
        for candidate_index, candidate in enumerate(candidates)
        if (shift_s := abs(candidate.time - original.time)) <= _MAX_SHIFT_HOURS * HOUR_S or original.overlaps(candidate)
    )
    lost, gained = dict(enumerate(originals)), dict(enumerate(candidates))
    for shift_s, has_other_priority, original_index, candidate_index in pairs:
        if original_index in lost and candidate_index in gained:
            original, candidate = lost.pop(original_index), gained.pop(candidate_index)
            if shift_s:
                yield Difference("earlier" if candidate.time < original.time else "later", candidate, original)
            elif has_other_priority:
                yield Difference("priority", candidate, original)
    for original in lost.values():
        yield Difference("joined" if any(map(original.overlaps, candidates)) else "lost", original)
    for candidate in gained.values():
        yield Difference("split" if any(map(candidate.overlaps, originals)) else "gained", candidate)


def find_differences(originals: Iterable[Occurrence], candidates: Iterable[Occurrence]) -> list[Difference]:
    """In order of time."""
    sides: dict[tuple[str, str, str], tuple[list[Occurrence], list[Occurrence]]] = defaultdict(lambda: ([], []))
    for side, occurrences in enumerate((originals, candidates)):
        for occurrence in occurrences:
            sides[occurrence.kind, occurrence.patient, occurrence.condition][side].append(occurrence)
    differences = (difference for pair in sides.values() for difference in _pair_occurrences(*pair))
    return sorted(differences, key=lambda difference: (difference.occurrence.time, difference.occurrence[:3]))


def summarize_differences(current: Run, candidate: Run, differences: Sequence[Difference], kind: str) -> list[Row]:
    """Return the total of `kind`, then a row for each condition that has a difference."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    labelled_occurrences = (
        *(("current", occurrence) for occurrence in current.occurrences),
        *(("candidate", occurrence) for occurrence in candidate.occurrences),
        *((difference.change, difference.occurrence) for difference in differences),
    )
    for label, occurrence in labelled_occurrences:
        if occurrence.kind == kind:
            counts[occurrence.condition][label] += 1
    changed = {difference.occurrence.condition for difference in differences if difference.occurrence.kind == kind}
    named_counts = [("all", sum(counts.values(), Counter())), *((name, counts[name]) for name in sorted(changed))]
    labels = (
        "current",
        "candidate",
        "gained",
        "lost",
        "earlier",
        "later",
        "priority",
        *(("joined", "split") if kind == "alert" else ()),
    )
    return [{"condition": name, **{label: count[label] for label in labels}} for name, count in named_counts]


def compare_detections(current: Run, candidate: Run, onsets: Sequence[Onset], window_s: float) -> Iterator[Row]:
    """Count each outcome's onsets that the alerts of its own name catch, and those that any page precedes."""
    for outcome, outcome_onsets in sorted(group_by_condition(onsets).items()):
        flags: dict[str, list[list[bool]]] = defaultdict(list)
        for run in (current, candidate):
            alerts, pages = group_by_condition(run.alerts)[outcome], group_by_condition(run.pages)[outcome]
            own_detections = detect_onsets(outcome_onsets, alerts, pages, window_s)
            flags["own_alert"].append([lead_s is not None for lead_s in own_detections.leads_s])
            flags["own_page"].append(own_detections.is_paged)
            flags["any_page"].append(detect_onsets(outcome_onsets, [], run.pages, window_s).is_paged)
        for name, (before, after) in flags.items():
            if name == "any_page" or any(before + after):
                changes = Counter(zip(before, after, strict=True))
                counts = {"current": sum(before), "candidate": sum(after)}
                counts |= {"gained": changes[False, True], "lost": changes[True, False]}
                yield {"outcome": outcome, "onsets": len(outcome_onsets), "caught_by": name, **counts}
