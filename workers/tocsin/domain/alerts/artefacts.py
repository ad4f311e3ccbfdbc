"""Classifies a monitored value as confirmed or a possible artefact, from the patient's concurrent values."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto

from tocsin.domain.measurements.methods import PRESSURES
from tocsin.domain.patients.facts import Observation, Status
from tocsin_schemas.vocabulary import MEASURES

_CONCURRENCY_WINDOW_S = 120
# Measurements of one sensor fail together, so they cannot corroborate each other.
_SENSORS = {"heart_rate": "ecg", "respiratory_rate": "ecg", **dict.fromkeys(PRESSURES, "pressure")}
_FLUSH_THRESHOLD_MMHG = {"systolic_bp": 280, "mean_bp": 220}
_MIN_BELOW_SYSTOLIC_MMHG = {"diastolic_bp": 8, "mean_bp": 4}
# A concurrent value in one of these ranges suggests that a critical value of the key is a sensor artefact.
_CONTRADICTING_RANGES = {
    "heart_rate": {"systolic_bp": (90, 250), "mean_bp": (65, 180)},
    "respiratory_rate": {"spo2": (92, 100)},
    "spo2": {"heart_rate": (50, 100)},
}


class Confidence(Enum):
    CONFIRMED = auto()
    """Charted by a person, or corroborated by another sensor."""
    UNCONFIRMED = auto()
    DOUBTFUL = auto()
    """It matches the pattern of a sensor failure."""


def is_line_flush(value: Observation) -> bool:
    return value.name in _FLUSH_THRESHOLD_MMHG and (value.value or 0) >= _FLUSH_THRESHOLD_MMHG[value.name]


def _is_pulseless_trace(time: float, latest: Mapping[str, Observation]) -> bool:
    """Detects a flushed, zeroed or sampled arterial line. A cardiac arrest matches too."""
    pressures = {name: value.value or 0 for name in PRESSURES if (value := latest.get(name)) and value.time == time}
    for name, limit in _FLUSH_THRESHOLD_MMHG.items():
        if pressures.get(name, 0) >= limit:
            return True
    if (systolic := pressures.get("systolic_bp")) is not None:
        for name, difference in _MIN_BELOW_SYSTOLIC_MMHG.items():
            if name in pressures and systolic - pressures[name] < difference:
                return True
    return False


def _is_line_artefact(value: Observation, latest: Mapping[str, Observation]) -> bool:
    return value.name in PRESSURES and _is_pulseless_trace(value.time, latest)


def select_unverified(values: Iterable[Observation], latest: Mapping[str, Observation]) -> list[Observation]:
    """Omits an unverified laboratory result, which no later reading will confirm within minutes."""
    unverified, checked_time, is_artefact = [], None, False
    for value in values:
        if value.status is Status.UNVERIFIED and MEASURES[value.name].is_monitored:
            unverified.append(value)
        elif value.name in PRESSURES:
            if value.time != checked_time:
                checked_time, is_artefact = value.time, _is_pulseless_trace(value.time, latest)
            if is_artefact:
                unverified.append(value)
    return unverified


def is_unverified(value: Observation, latest: Mapping[str, Observation]) -> bool:
    return bool(select_unverified((value,), latest))


def is_contradicted(value: Observation, latest: Mapping[str, Observation]) -> bool:
    return any(
        name in latest and latest[name].time >= value.time and low <= (latest[name].value or 0) <= high
        for name, (low, high) in _CONTRADICTING_RANGES.get(value.name, {}).items()
    )


def assess_confidence(
    value: Observation, latest: Mapping[str, Observation], critical_names: Collection[str]
) -> Confidence:
    """`critical_names` are the monitored measurements whose latest value violates a critical limit."""
    if not is_unverified(value, latest):
        return Confidence.CONFIRMED
    sensor = _SENSORS.get(value.name, value.name)
    concurrent = {name for name, other in latest.items() if abs(other.time - value.time) <= _CONCURRENCY_WINDOW_S}
    if any(name in concurrent and _SENSORS.get(name, name) != sensor for name in critical_names):
        return Confidence.CONFIRMED
    is_doubtful = is_contradicted(value, latest) or _is_line_artefact(value, latest)
    return Confidence.DOUBTFUL if is_doubtful else Confidence.UNCONFIRMED
