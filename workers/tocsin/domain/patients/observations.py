"""Folds results into a chart's latest values, look-back series and hourly bins.

A value newer than all others of its measurement needs only the chart. Any other loads the versions of its own hour.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S, MAX_TIMESTAMP, MIN_TIMESTAMP, get_hour_index
from tocsin.domain.patients.chart import FIRST_HOUR, NO_HOUR, Bin, Observations
from tocsin.domain.patients.facts import Observation, ResultKey, Results, Status
from tocsin.domain.patients.history import ResultHistory
from tocsin.domain.patients.lookback import LOOKBACK_S, PRE_ENCOUNTER_LOOKBACK_S, build_series, insert_into_series
from tocsin.domain.patients.result_versions import AMENDING_STATUSES, ResultVersions, Version, get_measurement_key
from tocsin.domain.patients.samples import ON_DEMAND_MEASUREMENT, SAMPLE_LOOKBACK_S, insert_sample
from tocsin.domain.patients.timeline import add_to_bins, build_bins
from tocsin_schemas.vocabulary import INFUSIONS

_MAX_UNMATCHED_AMENDMENTS = 50
_MAX_REPEATED_KEYS = 32
_MAX_CACHED_HOURS = 48
_SEARCH_WINDOWS_S = (HOUR_S, 8 * HOUR_S, 64 * HOUR_S, MAX_TIMESTAMP)
_MAX_SENT_TIME = MAX_TIMESTAMP


@dataclass(slots=True)
class ValueChanges:
    added: dict[ResultKey, Observation] = field(default_factory=dict)
    withdrawn: set[tuple[str, float]] = field(default_factory=set)
    """The name and time of each value that was removed or altered."""
    first_changed_hour: int = NO_HOUR
    """The risk model's steps from this hour on are invalid."""


def get_recency(observation: Observation) -> tuple[float, int, float, float, str, str]:
    # Of two temperature probes of one rank, the colder may have become detached.
    warmth = (observation.value or 0) if observation.name == "temperature" else 0
    return observation.time, observation.rank, warmth, observation.issued, observation.code, observation.order


def _is_same_test(first: Observation, second: Observation) -> bool:
    return first.order == second.order and first.code == second.code


class ObservationUpdater:
    """The only writer of `Chart.observations`. It covers the observations from `since` on."""

    def __init__(self, state: Observations, history: ResultHistory, since: float) -> None:
        self.history = history
        self.since = since
        self.bins: dict[int, Bin] = {} if state.open_hour is None else {state.open_hour: state.open_bin}
        self.bins_from_hour = FIRST_HOUR if state.open_hour is None else state.open_hour
        """`bins` is complete from this hour on."""
        self.document_bins: dict[int, Bin] = {}
        """Image scores and note vectors, for a risk model that has document features."""
        self._state = state
        self._versions_by_hour: dict[int, ResultVersions] = {}
        self._stale_latest: dict[str, float] = {}
        self._stale_series: dict[str, float] = {}
        """For each measurement to reload, the time of the value that was removed."""
        self._stale_samples: set[str] = set()
        self.add_withdrawals(state.implicit_withdrawals)
        for name in LOOKBACK_S.keys() & state.latest.keys() - state.series.keys():
            # The chart was stored before `name` had a series.
            insert_into_series(state.series, state.latest[name])

    @classmethod
    def from_history(
        cls, state: Observations, since: float, empty_history: ResultHistory, history: ResultHistory
    ) -> "ObservationUpdater":
        """Rebuilds `state` from `history`, in time proportional to the number of results from `since` on."""
        state.latest, state.series, state.samples, state.repeated_keys, state.open_hour = {}, {}, {}, [], None
        # `history` already has these withdrawals, so they must not be added to `empty_history`.
        withdrawals, state.implicit_withdrawals = state.implicit_withdrawals, []
        updater = cls(state, empty_history, since)
        state.implicit_withdrawals = withdrawals
        updater.merge_history(history, has_pre_encounter_values=since > MIN_TIMESTAMP)
        return updater

    def add_withdrawals(self, withdrawals: Iterable[Observation]) -> None:
        for withdrawal in withdrawals:
            self.history.add_version(get_hour_index(withdrawal.time), (_MAX_SENT_TIME, withdrawal))

    def combine_states(self, surviving: Observations, retired: Observations) -> None:
        """Sets the fields that `merge_history` cannot derive. One of the two arguments is this updater's state."""
        self._state.result_count = surviving.result_count + retired.result_count
        self._state.implicit_withdrawals = surviving.implicit_withdrawals + retired.implicit_withdrawals
        self._state.unmatched_amendments = surviving.unmatched_amendments + retired.unmatched_amendments

    def copy_amendments(self, source: Observations) -> None:
        """Adds the implicit withdrawals and unmatched amendments of `source` that this state lacks."""
        withdrawals, amendments = self._state.implicit_withdrawals, self._state.unmatched_amendments
        withdrawals += [version for version in source.implicit_withdrawals if version not in withdrawals]
        amendments += [version for version in source.unmatched_amendments if version not in amendments]

    def store_open_bin(self) -> None:
        """Call it before the chart is saved."""
        state = self._state
        state.open_bin = {} if state.open_hour is None else self.bins[state.open_hour]

    def merge_history(self, history: ResultHistory, *, has_pre_encounter_values: bool) -> None:
        """Adds the results of other identifiers, in time proportional to those results."""
        for hour, versions in history.stream_versions(get_hour_index(self.since)):
            result_versions, changes = self._get_hour_versions(hour), ValueChanges()
            for sent, version in self._filter_to_encounter(versions):
                self._advance_newest_time(version)
                self._apply_version(version, sent, result_versions, changes)
        self.history.merge_from(history)
        if has_pre_encounter_values:
            self._stale_series |= dict.fromkeys(PRE_ENCOUNTER_LOOKBACK_S, MIN_TIMESTAMP)
        self._reload_stale_values()

    def apply_results(self, results: Results, changes: ValueChanges) -> None:
        self._state.result_count += 1
        for version in results.observations:
            if version.time >= self.since:
                self._add_version(version, results.sent, changes)
                continue
            self.history.add_version(get_hour_index(version.time), (results.sent, version))
            if version.time >= self.since - PRE_ENCOUNTER_LOOKBACK_S.get(version.name, 0):
                self._stale_series[version.name] = MIN_TIMESTAMP
        if self._stale_latest or self._stale_series or self._stale_samples:
            self._reload_stale_values()

    def set_document_bins(self, document_bins: dict[int, Bin]) -> int:
        """Returns the first hour that changed, or NO_HOUR."""
        previous, self.document_bins = self.document_bins, document_bins
        hours = [
            hour for hour in previous.keys() | document_bins.keys() if previous.get(hour) != document_bins.get(hour)
        ]
        for hour in hours:
            if hour >= self.bins_from_hour:
                self.bins.pop(hour, None)
                self.bins |= self.load_bins(hour, hour)
            if hour in document_bins:
                self._extend_hours(hour)
        self._reload_stale_values()
        # The initial model state is stored for the hour before the first bin, so removing a bin invalidates it too.
        return min((hour - (hour not in document_bins) for hour in hours), default=NO_HOUR)

    def load_bins(self, first_hour: int, last_hour: int) -> dict[int, Bin]:
        bins: dict[int, Bin] = {}
        for versions in self.history.load_versions(first_hour, last_hour).values():
            bins |= build_bins(ResultVersions(self._filter_to_encounter(versions)).get_distinct_values())
        for hour, values in self.document_bins.items():
            if first_hour <= hour <= last_hour:
                bins.setdefault(hour, {}).update(values)
        return bins

    def extend_bins(self, first_hour: int) -> None:
        """Makes `bins` complete from `first_hour` on."""
        if first_hour < self.bins_from_hour:
            self.bins |= self.load_bins(first_hour, self.bins_from_hour - 1)
            self.bins_from_hour = first_hour

    def load_value_times(self) -> set[tuple[str, float]]:
        hours = self.history.stream_versions(get_hour_index(self.since))
        return {
            (value.name, value.time)
            for _, versions in hours
            for value in ResultVersions(self._filter_to_encounter(versions))
        }

    def release_cache(self) -> None:
        self._versions_by_hour.clear()

    def _filter_to_encounter(self, versions: Iterable[Version]) -> Iterable[Version]:
        return (version for version in versions if version[1].time >= self.since)

    def _get_hour_versions(self, hour: int) -> ResultVersions:
        if hour not in self._versions_by_hour:
            if len(self._versions_by_hour) >= _MAX_CACHED_HOURS:
                del self._versions_by_hour[next(iter(self._versions_by_hour))]
            self._versions_by_hour[hour] = ResultVersions(
                self._filter_to_encounter(self.history.load_versions(hour, hour).get(hour, ()))
            )
        return self._versions_by_hour[hour]

    def _advance_newest_time(self, version: Observation) -> bool:
        """Returns whether `version` is later than every other version of its measurement."""
        if is_newest := version.time > self._state.newest_version_times.get(version.name, MIN_TIMESTAMP):
            self._state.newest_version_times[version.name] = version.time
        return is_newest

    def _add_version(self, version: Observation, sent: float, changes: ValueChanges) -> None:
        state, hour = self._state, get_hour_index(version.time)
        is_new_result = self._advance_newest_time(version)
        if is_new_result and hour not in self._versions_by_hour:
            if version.value is not None:
                self._update_latest(version)
                self._add_value(version, changes)
        elif hour in self._versions_by_hour or not self._is_cached_repeat(version):
            result_versions = self._get_hour_versions(hour)
            is_new_result = version.result_key not in result_versions
            if self._apply_version(version, sent, result_versions, changes):
                self._cache_repeat(version)
        self.history.add_version(hour, (sent, version))
        if is_new_result and version.order and (version.status in AMENDING_STATUSES or state.unmatched_amendments):
            self._withdraw_amended_result(version, changes)

    def _is_cached_repeat(self, version: Observation) -> bool:
        """Some senders repeat the admission weight in every message. Loading its hour would load all those messages."""
        state = self._state
        has_pending_amendment = any(_is_same_test(amendment, version) for amendment in state.unmatched_amendments)
        if is_cached := get_measurement_key(version) in state.repeated_keys and not has_pending_amendment:
            self._cache_repeat(version)
        return is_cached

    def _cache_repeat(self, version: Observation) -> None:
        key = get_measurement_key(version)
        self._state.repeated_keys = [
            *(cached_key for cached_key in self._state.repeated_keys if cached_key != key),
            key,
        ][-_MAX_REPEATED_KEYS:]

    def _withdraw_amended_result(self, version: Observation, changes: ValueChanges) -> None:
        """An amendment may change the time or sub-id. It then replaces the only other result of its order and code."""
        pair = (
            self._find_amended_result(version) if version.status in AMENDING_STATUSES else self._find_amendment(version)
        )
        if pair:
            amended, amendment = pair
            issued = max(amended.issued, amendment.issued)
            withdrawal = replace(amended, value=None, status=Status.WITHDRAWN, issued=issued)
            self._apply_version(
                withdrawal, _MAX_SENT_TIME, self._get_hour_versions(get_hour_index(amended.time)), changes
            )
            self._state.implicit_withdrawals.append(withdrawal)
            self.add_withdrawals([withdrawal])

    def _find_amended_result(self, amendment: Observation) -> tuple[Observation, Observation] | None:
        result_versions = ResultVersions(self.history.search_versions(amendment.name, self.since, amendment.order))
        other_results = (
            value
            for value in result_versions
            if value.code == amendment.code and value.result_key != amendment.result_key
        )
        candidates = list(islice(other_results, 2))
        if not candidates:
            self._state.unmatched_amendments = [*self._state.unmatched_amendments, amendment][
                -_MAX_UNMATCHED_AMENDMENTS:
            ]
        return (candidates[0], amendment) if len(candidates) == 1 and candidates[0].issued < amendment.issued else None

    def _find_amendment(self, result: Observation) -> tuple[Observation, Observation] | None:
        for amendment in self._state.unmatched_amendments:
            if _is_same_test(amendment, result) and amendment.issued > result.issued:
                self._state.unmatched_amendments.remove(amendment)
                return result, amendment
        return None

    def _apply_version(
        self, version: Observation, sent: float, result_versions: ResultVersions, changes: ValueChanges
    ) -> bool:
        """Returns whether `version` only repeated the effective state of its result."""
        state = self._state
        previous, current = result_versions.add_version(version, sent)
        if previous and state.latest.get(previous.name) == previous:
            del state.latest[previous.name]
            if current is None or current.name != previous.name:
                self._stale_latest[previous.name] = max(
                    previous.time, self._stale_latest.get(previous.name, MIN_TIMESTAMP)
                )
        if current:
            self._update_latest(current)
        previous_key, current_key = (value and get_measurement_key(value) for value in (previous, current))
        added = (
            current if current and current_key != previous_key and result_versions.count_copies(current) == 1 else None
        )
        removed = previous if previous and not result_versions.count_copies(previous) else None
        if not (added or removed):
            return get_measurement_key(version) == current_key or (current is None and version.value is None)
        state.repeated_keys = [key for key in state.repeated_keys if key[:2] != (version.name, version.time)]
        if (
            added
            and removed
            and (added.name, added.value) == (removed.name, removed.value)
            and added.name not in INFUSIONS
        ):
            changes.added[added.result_key] = added
            return False
        if removed:
            self._remove_value(removed, changes, is_replaced=added is not None and added.name == removed.name)
        if added:
            self._add_value(added, changes)
        return False

    def _update_latest(self, value: Observation) -> None:
        latest = self._state.latest.get(value.name)
        if latest is None or value.time > latest.time or get_recency(value) >= get_recency(latest):
            self._state.latest[value.name] = value

    def _extend_hours(self, hour: int) -> None:
        state = self._state
        if state.open_hour is None:
            state.first_hour = state.open_hour = hour
        elif hour > state.open_hour:
            state.open_hour = hour
        elif hour < state.first_hour:
            state.first_hour = hour

    def _add_value(self, value: Observation, changes: ValueChanges) -> None:
        hour = get_hour_index(value.time)
        if hour != self._state.open_hour:
            self._extend_hours(hour)
        if hour >= self.bins_from_hour:
            add_to_bins(self.bins, hour, value, +1)
        insert_into_series(self._state.series, value)
        if value.name in SAMPLE_LOOKBACK_S:
            insert_sample(self._state.samples, value)
        elif value.name == "chest_tube_output" and ON_DEMAND_MEASUREMENT not in self._state.samples:
            self._stale_samples.add(ON_DEMAND_MEASUREMENT)
        changes.added[value.result_key] = value
        if hour < changes.first_changed_hour:
            changes.first_changed_hour = hour

    def _remove_value(self, value: Observation, changes: ValueChanges, *, is_replaced: bool) -> None:
        hour, entry = get_hour_index(value.time), (value.time, value.value or 0)
        series = self._state.series.get(value.name, [])
        if hour >= self.bins_from_hour:
            add_to_bins(self.bins, hour, value, -1)
        if entry in series:
            if not is_replaced and entry in (series[0], series[-1]):
                self._stale_series[value.name] = min(value.time, self._stale_series.get(value.name, value.time))
            series.remove(entry)
        if value.name in self._state.samples:
            self._stale_samples.add(value.name)
        changes.added.pop(value.result_key, None)
        changes.withdrawn.add((value.name, value.time))
        # The initial model state is stored for the hour before the first bin, so emptying a bin invalidates it too.
        changes.first_changed_hour = min(changes.first_changed_hour, hour if is_replaced else hour - 1)

    def _reload_stale_values(self) -> None:
        state = self._state
        while self._stale_latest:
            self._reload_latest(*self._stale_latest.popitem())
        while self._stale_series:
            self._reload_series(*self._stale_series.popitem())
        while self._stale_samples:
            self._reload_samples(self._stale_samples.pop())
        if state.open_hour is not None and state.open_hour not in self.bins:
            hours = (*(get_hour_index(value.time) for value in state.latest.values()), *self.document_bins)
            state.open_hour = max(hours, default=None)
            if state.open_hour is None:
                self.bins_from_hour = FIRST_HOUR
            else:
                self.extend_bins(state.open_hour)

    def _reload_latest(self, name: str, removed_time: float) -> None:
        for window_s in _SEARCH_WINDOWS_S:
            start_time = max(self.since, removed_time - window_s)
            if values := list(ResultVersions(self.history.search_versions(name, start_time))):
                self._state.latest[name] = max(values, key=get_recency)
            if values or start_time == self.since:
                return

    def _reload_samples(self, name: str) -> None:
        self._state.samples[name] = []
        if latest := self._state.latest.get(name):
            start_time = max(self.since, latest.time - SAMPLE_LOOKBACK_S[name])
            for value in ResultVersions(self.history.search_versions(name, start_time)):
                insert_sample(self._state.samples, value)

    def _reload_series(self, name: str, removed_time: float) -> None:
        series, start_time = self._state.series.pop(name, []), self.since - PRE_ENCOUNTER_LOOKBACK_S.get(name, 0)
        if series and series[0][0] < removed_time and name in self._state.latest:
            # The first entry is still effective, so only the window before the newest one can have changed.
            start_time = max(start_time, self._state.latest[name].time - LOOKBACK_S[name])
        first_entry = [entry for entry in series[:1] if entry[0] < start_time]
        values = ResultVersions(self.history.search_versions(name, start_time)).get_distinct_values()
        if entries := first_entry + build_series(values).get(name, []):
            self._state.series[name] = entries
