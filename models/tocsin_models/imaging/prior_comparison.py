"""Classifies a finding as new, worse, stable or better, from its scores on one patient's images."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tocsin_schemas.events import Change

# Posture and inspiration vary between images of an unchanged chest, so the odds must change by a factor of 1.5.
_MIN_LOG_ODDS_CHANGE = math.log(1.5)
_MIN_PEAK_SHIFT = 0.35


class FindingScore(NamedTuple):
    """One finding's score on one image."""

    score: float
    is_positive: bool
    horizontal_position: float | None = None
    """The heat map peak's position, from 0 at the patient's right to 1 at the patient's left."""


def _compute_log_odds(current: FindingScore) -> float:
    score = min(max(current.score, 1e-6), 1 - 1e-6)
    return math.log(score / (1 - score))


def _classify_change(baseline: FindingScore, current: FindingScore) -> Change | None:
    if not current.is_positive:
        return "better" if baseline.is_positive else None
    has_moved = (
        baseline.horizontal_position is not None
        and current.horizontal_position is not None
        and abs(current.horizontal_position - baseline.horizontal_position) > _MIN_PEAK_SHIFT
    )
    if not baseline.is_positive or has_moved:
        return "new"
    log_odds_change = _compute_log_odds(current) - _compute_log_odds(baseline)
    return (
        "worse"
        if log_odds_change > _MIN_LOG_ODDS_CHANGE
        else "better"
        if log_odds_change < -_MIN_LOG_ODDS_CHANGE
        else "stable"
    )


def classify_changes(finding_scores: Iterable[FindingScore]) -> Iterator[Change | None]:
    """Yield each image's change, oldest first: None without a prior, or if both images are negative.

    A stable image does not replace the baseline, so that gradual worsening is eventually reported as worse.
    """
    baseline = None
    for current in finding_scores:
        change = _classify_change(baseline, current) if baseline else None
        if change != "stable":
            baseline = current
        yield change
