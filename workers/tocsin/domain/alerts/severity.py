"""Detects material worsening: a severity that the last page, and so its acknowledgement, does not cover."""

from collections.abc import Mapping

Severity = dict[str, float]
"""A level for each dimension of a condition, such as "high" and "low", in units of one material step."""
Baseline = dict[str, tuple[float, float]]
"""Each level that was paged, and when the patient was last within one step of it."""

# Slightly under 1, so that a step survives unit conversion and floating-point division.
_STEP = 0.995


def get_levels(baseline: Baseline) -> Severity:
    return {key: level for key, (level, _) in baseline.items()}


def is_worse(severity: Mapping[str, float], covered: Mapping[str, float]) -> bool:
    return any(key not in covered or level - covered[key] >= _STEP for key, level in severity.items())


def extend_baseline(baseline: Baseline, severity: Mapping[str, float], time: float) -> Baseline:
    """The baseline after a page for `severity`."""
    return baseline | {key: (max(level, baseline.get(key, (level,))[0]), time) for key, level in severity.items()}


def relax_baseline(baseline: Baseline, severity: Mapping[str, float], time: float, retention_s: float) -> Baseline:
    """Lowers each level whose improvement has lasted `retention_s`, so that a relapse pages and noise does not."""
    relaxed = {}
    for key, (level, last_seen) in baseline.items():
        if key in severity and level - severity[key] < _STEP:
            relaxed[key] = level, max(time, last_seen)
        elif time - last_seen < retention_s:
            relaxed[key] = level, last_seen
        elif key in severity:
            relaxed[key] = severity[key], time
    return relaxed
