"""Access to the facts that were folded into a chart earlier, loaded on demand and in bounded chunks."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tocsin.common.clock import get_hour_index
from tocsin.domain.patients.chart import NO_HOUR, Checkpoint
from tocsin.domain.patients.facts import Fact, Person, Results, StoredFact
from tocsin.domain.patients.result_versions import Version


class FactSource:
    """The facts of earlier batches, in order of arrival. This base class has none, for a record folded in memory."""

    def load_results(self, patients: Collection[str], first_hour: int, last_hour: int) -> Iterable[Results]:
        """A superset of the results that have an observation from `first_hour` to `last_hour`."""
        return ()

    def find_chunk_end(self, patients: Collection[str], first_hour: int) -> int:
        """The last hour of a range from `first_hour` whose results fit in memory. NO_HOUR if all of them do."""
        return NO_HOUR

    def search_results(self, patients: Collection[str], name: str, order: str, first_hour: int) -> Iterable[Results]:
        """A superset of the results that have `name` from `first_hour` on, under `order` unless that is empty."""
        return ()

    def load_facts(self, patients: Collection[str], kinds: Collection[type[Fact]]) -> Iterable[StoredFact]:
        return ()

    def load_checkpoint(self, patient: str, model_version: str, before_hour: int) -> Checkpoint | None:
        return None


class ResultHistory:
    """Every version of the results of `members` by hour: those in `source`, then those of the current batch."""

    def __init__(self, source: FactSource, members: Iterable[str]) -> None:
        self.members = set(members)
        self.demographics: dict[tuple[str, Person], float] = {}
        """The latest sending time of each identifier's demographics, among the facts loaded from `source`."""
        self._source = source
        self._batch_versions: dict[int, list[Version]] = defaultdict(list)

    def add_version(self, hour: int, version: Version) -> None:
        self._batch_versions[hour].append(version)

    def merge_from(self, other: "ResultHistory") -> None:
        self.members |= other.members
        for hour, versions in other._batch_versions.items():
            self._batch_versions[hour] += versions

    def find_chunk_end(self, first_hour: int) -> int:
        return self._source.find_chunk_end(self.members, first_hour)

    def load_versions(self, first_hour: int, last_hour: int) -> dict[int, list[Version]]:
        versions_by_hour: dict[int, list[Version]] = defaultdict(list)
        for results in self._source.load_results(self.members, first_hour, last_hour):
            self.demographics[results.patient, results.person] = results.sent
            for observation in results.observations:
                if first_hour <= (hour := get_hour_index(observation.time)) <= last_hour:
                    versions_by_hour[hour].append((results.sent, observation))
        is_narrow = last_hour - first_hour < len(self._batch_versions)
        for hour in range(first_hour, last_hour + 1) if is_narrow else self._batch_versions:
            if first_hour <= hour <= last_hour and hour in self._batch_versions:
                versions_by_hour[hour] += self._batch_versions[hour]
        return versions_by_hour

    def stream_versions(self, first_hour: int) -> Iterator[tuple[int, list[Version]]]:
        """Each hour from `first_hour` on, in order, with one chunk in memory at a time."""
        while first_hour <= NO_HOUR:
            last_hour = self.find_chunk_end(first_hour)
            yield from sorted(self.load_versions(first_hour, last_hour).items())
            first_hour = last_hour + 1

    def search_versions(self, name: str, start_time: float, order: str = "") -> Iterator[Version]:
        """The versions of the measurement `name` from `start_time` on, under `order` unless that is empty."""
        first_hour = get_hour_index(start_time)
        stored = self._source.search_results(self.members, name, order, first_hour)
        version_lists = (
            ((results.sent, observation) for results in stored for observation in results.observations),
            *(versions for hour, versions in self._batch_versions.items() if hour >= first_hour),
        )
        return (
            (sent, observation)
            for versions in version_lists
            for sent, observation in versions
            if observation.name == name and observation.time >= start_time and order in ("", observation.order)
        )
