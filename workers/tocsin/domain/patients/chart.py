"""A patient's stored state, in parts that each have one writer."""

from datetime import date
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import FieldInfo, astuple, fields

from tocsin.common.clock import HOUR_S, MAX_TIMESTAMP, MIN_TIMESTAMP, get_hour_index, to_datetime
from tocsin.domain.patients.annotations import Annotations
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import Observation, Person
from tocsin.domain.patients.lookback import Series
from tocsin.domain.patients.result_versions import MeasurementKey
from tocsin.domain.patients.samples import Samples
from tocsin_schemas.events import Priority, Risks, RiskStatus

FIRST_HOUR = get_hour_index(MIN_TIMESTAMP)
NO_HOUR = -FIRST_HOUR
CHECKPOINT_INTERVAL_HOURS = 4
RISK_HISTORY_HOURS = 11
_DAY_S = 24 * HOUR_S
_LISTED_WITHOUT_ADMISSION_S = 48 * HOUR_S

Bin = dict[str, tuple[float, int]]
"""The sum and count of each measurement in one hour."""
RisksByVersion = dict[str, dict[str, float]]
"""By model version, then by "outcome.horizon"."""
DebounceState = dict[str, dict[Priority, float]]
"""For each condition, and for its worsening: when unverified values first reached each priority."""


class Checkpoint(Struct, frozen=True, array_like=True):
    """The risk model's recurrent state at the end of `hour`. An empty `state` is the initial state."""

    hour: int
    last_data_hour: int
    model_version: str
    state: bytes


class SuppressionWindow(Struct, frozen=True, array_like=True):
    """The period after an alert closes during which the same condition does not raise another."""

    until: float
    priority: Priority
    strength: float
    documents: tuple[str, ...]
    """The sources of image and note evidence that stay suppressed after `until`."""
    sent_until: float = MAX_TIMESTAMP
    """`until` on the sender's clock, so that the window also ends within a backlog that arrives at once."""
    severity: dict[str, float] = {}
    """The highest levels that the window suppresses. See `alerts.severity`."""


class SupportingMention(Struct, frozen=True, array_like=True):
    """A note's mention that is listed in a story, and raises no alert."""

    time: float
    source: str
    text: str


class HourlySnapshot(Struct, frozen=True, array_like=True):
    """The last scores and vital signs displayed for a patient in `hour`."""

    hour: int
    unit: str
    risks: dict[str, float]
    news2: int | None
    vitals: dict[str, float]
    model_version: str | None = None
    compared_risks: RisksByVersion = {}
    """While a candidate model is served: the other models' risks for its outcomes, and last its own."""


class Observations(Struct):
    """The results of the current encounter. Only `ObservationUpdater` writes them."""

    latest: dict[str, Observation] = {}
    newest_version_times: dict[str, float] = field(default_factory=dict, name="seen_until")
    """By measurement. A value with a later time cannot be a correction."""
    series: dict[str, Series] = field(default_factory=dict, name="recent")
    implicit_withdrawals: list[Observation] = field(default_factory=list, name="displaced")
    """One for each result whose amendment has another time or sub-id."""
    unmatched_amendments: list[Observation] = field(default_factory=list, name="unmatched")
    """Amendments whose original result has not arrived."""
    repeated_keys: list[MeasurementKey] = field(default_factory=list, name="repeated")
    """An LRU cache of effective values that a sender repeats, oldest first."""
    result_count: int = 0
    """The number of `Results` facts folded so far, which estimates the cost of loading the history."""
    first_hour: int = FIRST_HOUR
    """A lower bound on the hours of the encounter's values."""
    open_hour: int | None = None
    """The newest hour that has a value."""
    open_bin: Bin = {}
    samples: Samples = {}


class ModelState(Struct, frozen=True):
    """The risk model's checkpoint and the current scores. Only `alerts.risk_updates` replaces it."""

    checkpoint: Checkpoint | None = field(default=None, name="closed")
    """The last valid step before `Observations.open_hour`."""
    is_scoring_deferred: bool = field(default=False, name="scoring_deferred")
    risk_version: int = 0
    risk_status: RiskStatus = "too_little_data"
    risks: Risks = {}
    risk_details: Raw = field(default=Raw(msgspec.msgpack.encode({})), name="details")
    """`RiskDetails` as MessagePack. They are half of a chart, and only displays decode them."""
    news2: int | None = None
    news2_is_partial: bool = False
    snapshot: HourlySnapshot | None = field(default=None, name="shown")
    sepsis_history: list[float | None] = field(default_factory=list, name="trail")
    """The sepsis risk of up to `RISK_HISTORY_HOURS` hours before `snapshot`."""


class PatientAlertState(Struct, frozen=True):
    """The state of a patient's alert decisions, apart from the alerts. Only `AlertEngine` replaces it."""

    debounce: DebounceState = field(default_factory=dict, name="suspected")
    suppression_windows: dict[str, SuppressionWindow] = field(default_factory=dict, name="quiet")
    supporting_mentions: dict[str, SupportingMention] = field(default_factory=dict, name="supporting")
    acuity: float = 0
    """The highest priority among open value and model alerts, scaled to 0..1, for the worklist."""


class Chart(Struct):
    """The state needed to process a new value. Its size does not grow with the length of the stay.

    Only `ChartUpdater` writes the demographics, the encounter and the annotations.
    """

    patient: str
    person: Person = Person()
    person_sent: float = MIN_TIMESTAMP
    encounter: Encounter = Encounter()
    ended_encounter: Encounter | None = None
    """The encounter according to ADT messages, while `encounter` is one that later results opened implicitly."""
    adt_sent: float | None = None
    """When the latest visit or merge was sent. None if unknown: the next one then refolds all ADT facts."""
    monitor_location: str | None = None
    annotations: Annotations = Annotations()
    observations: Observations = field(default_factory=Observations)
    model_state: ModelState = field(default_factory=ModelState)
    alert_state: PatientAlertState = field(default_factory=PatientAlertState)

    @property
    def adt_encounter(self) -> Encounter:
        return self.ended_encounter or self.encounter

    @property
    def location(self) -> str | None:
        return self.encounter.location or self.monitor_location

    @property
    def listed_until(self) -> float:
        """When the board stops listing the patient. Without an admission no discharge is expected, so it times out."""
        if self.encounter.ended is not None:
            return MIN_TIMESTAMP
        return MAX_TIMESTAMP if self.encounter.is_inpatient else self.newest_value_time + _LISTED_WITHOUT_ADMISSION_S

    @property
    def is_comfort_care(self) -> bool:
        directive = self.observations.latest.get("comfort_care")
        return directive is not None and bool(directive.value)

    @property
    def newest_value_time(self) -> float:
        return max([observation.time for observation in self.observations.latest.values()], default=MIN_TIMESTAMP)


# `charts.body` is one flat MessagePack map of the fields of `Chart` and of its three parts.
_FIELD_GROUPS = (fields(Chart)[:-3], fields(Observations), fields(ModelState), fields(PatientAlertState))
_HEADER_END, _OBSERVATIONS_END, _MODEL_STATE_END, _ = accumulate(map(len, _FIELD_GROUPS))


def _copy_field(info: FieldInfo) -> tuple[str, Any, Any]:
    if info.default_factory is not msgspec.NODEFAULT:
        return info.name, info.type, field(default_factory=info.default_factory, name=info.encode_name)
    return info.name, info.type, field(default=info.default, name=info.encode_name)


_FlatChart = msgspec.defstruct("_FlatChart", [_copy_field(info) for info in chain(*_FIELD_GROUPS)], omit_defaults=True)
_encode_flat_chart = msgspec.msgpack.Encoder().encode
_decode_flat_chart = msgspec.msgpack.Decoder(_FlatChart).decode


def encode_chart(chart: Chart) -> bytes:
    *header, observations, model_state, alert_state = astuple(chart)
    return _encode_flat_chart(_FlatChart(*header, *astuple(observations), *astuple(model_state), *astuple(alert_state)))


def decode_chart(body: bytes) -> Chart:
    """Raises `msgspec.DecodeError` if `body` is corrupt."""
    values = astuple(_decode_flat_chart(body))
    chart_values: tuple[Any, ...] = (
        *values[:_HEADER_END],
        Observations(*values[_HEADER_END:_OBSERVATIONS_END]),
        ModelState(*values[_OBSERVATIONS_END:_MODEL_STATE_END]),
        PatientAlertState(*values[_MODEL_STATE_END:]),
    )
    return Chart(*chart_values)


_ChartHeader = msgspec.defstruct("_ChartHeader", list(map(_copy_field, _FIELD_GROUPS[0])))
_decode_chart_header = msgspec.msgpack.Decoder(_ChartHeader).decode


def decode_chart_header(body: bytes) -> Chart:
    """Skip the observations, the model state and the alert state, which take most of the time to decode."""
    return Chart(*astuple(_decode_chart_header(body)))


def compute_age_years(birth_date: str | None, time: float) -> int | None:
    """`birth_date` is YYYY, YYYY-MM or YYYY-MM-DD. A missing month is July, and a missing day the first."""
    return _compute_age_on_day(birth_date, time // _DAY_S) if birth_date else None


@lru_cache(8192)
def _compute_age_on_day(birth_date: str, day_index: float) -> int:
    birthday = date.fromisoformat(birth_date + "-07-01"[len(birth_date) - 4 :])
    today = to_datetime(day_index * _DAY_S)
    return today.year - birthday.year - ((today.month, today.day) < (birthday.month, birthday.day))


def is_younger(chart: Chart, years: int, time: float) -> bool:
    """False if the birth date is unknown."""
    age = compute_age_years(chart.person.born, time)
    return age is not None and age < years
