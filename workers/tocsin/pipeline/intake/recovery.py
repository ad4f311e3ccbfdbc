"""Compares a message's stored observations with those that it gives now, and selects the missing ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.domain.patients.facts import Observation, ResultKey, Status

_REVISION_STATUSES = (Status.CORRECTED, Status.WITHDRAWN)
_EPSILON_S = 0.001
_SeriesKey = tuple[str, str, str]
"""Order, code and sub-id: a slot without its time, which depends on the `timezone` setting."""


class _LaterVersion(NamedTuple):
    issued: float
    """Under the current settings."""
    stored: Observation | None
    """None for a correction or withdrawal that is missing, and outside the requested range."""


def _group_series(observations: Iterable[Observation]) -> dict[_SeriesKey, list[Observation]]:
    series = defaultdict(list)
    for observation in sorted(observations, key=lambda observation: observation.time):
        series[observation.order, observation.code, observation.sub_id.partition("#")[0]].append(observation)
    return series


def _group_stored_series(stored_facts: Sequence[Sequence[Observation]]) -> dict[_SeriesKey, list[Observation]]:
    """One entry for each OBX value: a recovered value does not count beside its own valueless version."""
    series: dict[_SeriesKey, list[Observation]] = defaultdict(list)
    for observations in stored_facts:
        for key, versions in _group_series(observations).items():
            valueless_times = {version.time for version in series[key] if version.value is None}
            series[key] += [version for version in versions if version.time not in valueless_times]
    return series


def _pair_series(
    parsed: Sequence[Observation], stored_facts: Sequence[Sequence[Observation]]
) -> Iterator[list[tuple[Observation, Observation | None]]]:
    """Yield each series of parsed observations, each paired with its stored version or None.

    Pairs go by rank in time, which a change of `timezone` preserves. Values dropped as future were the last.
    """
    parsed_series, stored_series = _group_series(parsed), _group_stored_series(stored_facts)
    # The code map may now read an OBX by its other code.
    recoded_series = {
        (order, versions[0].name, sub_id): versions
        for (order, code, sub_id), versions in stored_series.items()
        if (order, code, sub_id) not in parsed_series
    }
    for (order, code, sub_id), versions in parsed_series.items():
        stored = iter(
            stored_series.get((order, code, sub_id)) or recoded_series.pop((order, versions[0].name, sub_id), [])
        )
        yield [(version, next(stored, None)) for version in versions]


def _get_identity(version: Observation) -> tuple[ResultKey, str, float | None]:
    return version.result_key, version.name, version.value


class ObservationRecovery:
    """Processes messages newest first, so that a value's corrections and withdrawals are known before it is added."""

    def __init__(self) -> None:
        self._later_versions: dict[tuple[str, ResultKey], _LaterVersion] = {}

    def find_missing(
        self, patient: str, parsed: Sequence[Observation], stored_facts: Sequence[Sequence[Observation]]
    ) -> list[Observation]:
        """Return the versions to add for one message. `stored_facts` has the observations of each of its facts."""
        if len(stored_facts) == 1 and tuple(parsed) == stored_facts[0]:
            for version in parsed:
                self._track_version(patient, version, version)
            return []
        existing_identities = {_get_identity(version) for observations in stored_facts for version in observations}
        missing_versions = []
        for pairs in _pair_series(parsed, stored_facts):
            later_versions = [self._later_versions.get((patient, version.result_key)) for version, _ in pairs]
            if any(later_version and later_version.stored is None for later_version in later_versions):
                continue
            occupied_slots = {stored.result_key for _, stored in pairs if stored and stored.value is not None}
            for (version, stored), later_version in zip(pairs, later_versions, strict=True):
                effective_version = stored
                if stored is None or (stored.value is None and version.value is not None):
                    effective_version = _align_version(version, stored, later_version)
                    if effective_version.result_key in occupied_slots:
                        effective_version = replace(effective_version, sub_id=f"{effective_version.sub_id}#recovered")
                    if _get_identity(effective_version) not in existing_identities:
                        missing_versions.append(effective_version)
                self._track_version(patient, version, effective_version)
        return missing_versions

    def track_excluded(
        self, patient: str, parsed: Sequence[Observation], stored_facts: Sequence[Sequence[Observation]]
    ) -> None:
        """Track the versions of a message that is newer than the requested range. Nothing is added for it."""
        for pairs in _pair_series(parsed, stored_facts):
            for version, stored in pairs:
                self._track_version(patient, version, stored)

    def discard_after(self, time: float) -> None:
        """Free the versions observed after `time`, which no remaining message can have."""
        self._later_versions = {
            key: later_version for key, later_version in self._later_versions.items() if key[1][3] <= time
        }

    def _track_version(self, patient: str, version: Observation, stored: Observation | None) -> None:
        if version.status in _REVISION_STATUSES or (stored and stored.result_key != version.result_key):
            self._later_versions[patient, version.result_key] = _LaterVersion(version.issued, stored)


def _align_version(
    version: Observation, valueless_version: Observation | None, later_version: _LaterVersion | None
) -> Observation:
    """Put `version` in the slot, and at the issue time, where the stored versions of its result apply to it."""
    aligned_version = version
    if valueless_version:
        aligned_version = replace(_move_to_slot(version, valueless_version), issued=valueless_version.issued)
    if later_version and later_version.stored and later_version.stored.result_key != aligned_version.result_key:
        aligned_version = _move_to_slot(version, later_version.stored)
        if version.issued <= later_version.issued:
            aligned_version = replace(
                aligned_version, issued=min(version.issued, later_version.stored.issued - _EPSILON_S)
            )
    return aligned_version


def _move_to_slot(version: Observation, target: Observation) -> Observation:
    return replace(version, code=target.code, sub_id=target.sub_id, time=target.time)
