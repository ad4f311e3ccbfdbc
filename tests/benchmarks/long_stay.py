"""Latency of one update, from bytes to commit: on day 30 in a full database, and in hour 1 in an empty one."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from deploy.local.stack import Stack
from tests.benchmarks.risk_store import RiskStore
from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_durations, measure_duration_s, measure_interleaved
from tocsin.common.clock import HOUR_S
from tocsin.tools.demo import messages
from tocsin_models.risk.datasets.physionet import read_physionet_2019
from tocsin_schemas.vocabulary import MEASURES

_OBSERVATION_COUNT, _STAY_HOURS, _UPDATE_COUNT = 10_000_000, 30 * 24, 200
# Each copy of the patient's rows gets distinct IDs, keys and patient identifiers.
_COPY_STATEMENTS = (
    "INSERT INTO inputs SELECT id - n * 1e6, kind, origin, sha256(delivery_key || int8send(n)), "
    "sha256(content_key || int8send(n)), received, outcome, reason, payload FROM inputs, {}",
    "INSERT INTO facts SELECT id - n * 1e6, input_id - n * 1e6, patient || n, kind, latest_time, key, received, body "
    "FROM facts, {}",
    "INSERT INTO audit SELECT block - n * 1e6, position, time, kind, input_id, patient_hash || n, detail "
    "FROM audit, {}",
    "INSERT INTO hours SELECT patient || n, hour, unit, body FROM hours, {}",
    "INSERT INTO checkpoints SELECT patient || n, hour, last_data_hour, model_version, state FROM checkpoints, {}",
    "INSERT INTO charts SELECT patient || n, merged_into, body, on_ward_until, search_text FROM charts, {}",
)


def _process_results(store: RiskStore, *timed_values: tuple[float, Mapping[str, float]]) -> None:
    store.process_messages(
        messages.build_results(messages.Bed("CINC", "A", "1960", "F", "ICU"), *result) for result in timed_values
    )


def run_benchmark(stack: Stack) -> Iterator[Row]:
    stays = read_physionet_2019(DATA_DIRECTORY / "icu" / "sepsis2019_hourly.parquet", "test").iter_records()
    hours = filter(
        None, ({name: value for name, value in row.items() if name in MEASURES} for stay in stays for row in stay.hours)
    )
    now, full_store, empty_store = (
        (time.time() // HOUR_S - 1) * HOUR_S,
        RiskStore(stack, "full"),
        RiskStore(stack, "empty"),
    )
    history = [(now - (_STAY_HOURS - hour) * HOUR_S, next(hours)) for hour in range(_STAY_HOURS)]
    _process_results(full_store, *history)
    copy_series = f"generate_series(1::int8, {_OBSERVATION_COUNT // sum(len(row) for _, row in history) + 1}) AS n"
    full_store.execute_sql(*(statement.format(copy_series) for statement in _COPY_STATEMENTS), "ANALYZE", "CHECKPOINT")
    updates = [(now + 1 + second, row) for second, row in enumerate(islice(hours, _UPDATE_COUNT))]

    def time_next_update_ms(store: RiskStore, remaining_updates: Iterator[tuple[float, Mapping[str, float]]]) -> float:
        return 1000 * measure_duration_s(partial(_process_results, store, next(remaining_updates)))

    day_30_ms, hour_1_ms = measure_interleaved(
        _UPDATE_COUNT, *(partial(time_next_update_ms, store, iter(updates)) for store in (full_store, empty_store))
    )
    yield compare_durations(
        "one update on day 30 among 10 million observations, ms, against hour 1", day_30_ms, hour_1_ms, 1.3
    )
