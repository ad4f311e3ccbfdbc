"""Resolves the effective version of each result, independently of the order of arrival."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from tocsin.domain.patients.facts import Observation, ResultKey, Status
from tocsin_schemas.vocabulary import INFUSIONS, MEASURES

_FINAL_STATUSES = (Status.FINAL, Status.CORRECTED)
_PROVISIONAL_STATUSES = (Status.PRELIMINARY, Status.UNVERIFIED, Status.NOT_OBTAINED)
AMENDING_STATUSES = (Status.CORRECTED, Status.WITHDRAWN)
ADDITIVE_MEASUREMENTS = frozenset(name for name, measure in MEASURES.items() if measure.is_additive)

Version = tuple[float, Observation]
"""An observation, preceded by the time its message was sent."""
MeasurementKey = tuple[str, float, str, str, float | None, str, Status, str]
"""Name, time, code, sub-id, value, comparator (or an infusion's unit and duration), status and order."""


def get_measurement_key(value: Observation) -> MeasurementKey:
    """Equal for a value that is repeated under a new order number, unless it is additive or an amendment."""
    order = value.order if value.name in ADDITIVE_MEASUREMENTS or value.status in AMENDING_STATUSES else ""
    qualifier = " ".join(value.flags) if value.name in INFUSIONS else value.comparator
    return value.name, value.time, value.code, value.sub_id, value.value, qualifier, value.status, order


def _get_sort_key(version: Version) -> tuple[float, float, int]:
    sent, observation = version
    finality = 0 if observation.status in _PROVISIONAL_STATUSES else 1 if observation.status is Status.FINAL else 2
    return observation.issued, sent, finality


@dataclass(slots=True)
class _ResultState:
    versions: list[Version] = field(default_factory=list)
    """Sorted by `_get_sort_key`."""
    effective: Observation | None = None
    withdrawn_values: frozenset[float | None] = frozenset()

    def add_version(self, version: Version) -> None:
        self.versions.append(version)
        if len(self.versions) == 1 or _get_sort_key(self.versions[-2]) <= _get_sort_key(version):
            self._apply_version(version[1])
            return
        self.versions.sort(key=_get_sort_key)
        self.effective, self.withdrawn_values = None, frozenset()
        for _, observation in self.versions:
            self._apply_version(observation)

    def _apply_version(self, version: Observation) -> None:
        current, status = self.effective, version.status
        if status is Status.WITHDRAWN:
            self.withdrawn_values |= {current.value if current else None}
            self.effective = None
        elif status is Status.MADE_FINAL:
            if current and current.status in _PROVISIONAL_STATUSES:
                self.effective = replace(current, status=Status.FINAL)
        elif status is Status.CORRECTED:
            self.effective = version
        elif version.value in self.withdrawn_values:
            return  # A resend must not restore a value that was withdrawn, for example as another patient's.
        elif current is None or current.status not in _FINAL_STATUSES or status is current.status:
            self.effective = version if version.value is not None else None


class ResultVersions:
    def __init__(self, versions: Iterable[Version] = ()) -> None:
        self._states: dict[ResultKey, _ResultState] = {}
        self._copy_counts = Counter[MeasurementKey]()
        for sent, observation in versions:
            self.add_version(observation, sent)

    def __contains__(self, result_key: ResultKey) -> bool:
        return result_key in self._states

    def __iter__(self) -> Iterator[Observation]:
        return (state.effective for state in self._states.values() if state.effective)

    def get_distinct_values(self) -> Iterable[Observation]:
        """The effective values, with one copy of each that is repeated."""
        return {get_measurement_key(value): value for value in self}.values()

    def count_copies(self, value: Observation) -> int:
        return self._copy_counts[get_measurement_key(value)]

    def add_version(self, version: Observation, sent: float) -> tuple[Observation | None, Observation | None]:
        """Returns the effective value of the version's result, before and after."""
        if (state := self._states.get(result_key := version.result_key)) is None:
            state = self._states[result_key] = _ResultState()
        previous = state.effective
        state.add_version((sent, version))
        if previous:
            self._copy_counts[get_measurement_key(previous)] -= 1
        if state.effective:
            self._copy_counts[get_measurement_key(state.effective)] += 1
        return previous, state.effective
