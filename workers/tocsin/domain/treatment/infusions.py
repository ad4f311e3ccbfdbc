"""The rate of each infusion over time, and the vasopressor dose in norepinephrine equivalents."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.measurements.doses import DEFAULT_WEIGHT_KG, convert_rate
from tocsin.domain.patients.chart import Observations
from tocsin.domain.patients.facts import IMPLIED_RANK, PUMP_CHANNEL_PREFIX
from tocsin.domain.patients.samples import Sample
from tocsin_schemas.vocabulary import MEASURES

NOREPINEPHRINE_FACTORS = {
    "norepinephrine": 1,
    "epinephrine": 1,
    "phenylephrine": 1 / 10,
    "dopamine": 1 / 100,
    "metaraminol": 1 / 8,
    "vasopressin": 2.5,
    "angiotensin_ii": 10,
}
"""For each drug's canonical unit. Goradia et al., J Crit Care 2021;61:233."""
MAX_RATE_AGE_S = 24 * HOUR_S
"""An infusion that has had no report for this long is assumed to have stopped."""
_MAX_PUMP_OVERLAP_S = 2 * HOUR_S


class InfusionTimeline:
    """One drug. The administration record and a pump may both report it, so the newest rate is used, never a sum."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._times: list[float] = []
        self._rates: list[Sample | None] = []
        self._charted: Sample | None = None
        self._pumps: dict[str, Sample] = {}
        self._started_orders: set[str] = set()
        for sample in samples:
            if sample.channel.startswith(PUMP_CHANNEL_PREFIX):
                self._apply_pump_report(sample)
            else:
                self._apply_charted_rate(sample)
            self._times.append(sample.time)
            self._rates.append(max(filter(None, (self._charted, *self._pumps.values())), default=None))

    def _apply_pump_report(self, sample: Sample) -> None:
        """A standby pump reports zero beside the one that is running, so a zero stops only its own pump."""
        if sample.value:
            self._pumps[sample.channel] = sample
        elif self._pumps.pop(sample.channel, None):
            self._charted = None
            self._pumps = {
                channel: other
                for channel, other in self._pumps.items()
                if sample.time - other.time <= _MAX_PUMP_OVERLAP_S
            }

    def _apply_charted_rate(self, sample: Sample) -> None:
        """An order is often stopped after its replacement has started, which must then continue."""
        is_explicit = sample.rank != IMPLIED_RANK
        if sample.value:
            self._charted = sample
            self._started_orders.add(sample.channel)
        elif (self._charted and self._charted.channel == sample.channel) or (
            is_explicit and sample.channel not in self._started_orders
        ):
            self._charted = None
            if is_explicit:
                self._pumps = {}

    def get_rate(self, time: float) -> Sample | None:
        """None if the drug is not running at `time`."""
        index = bisect_right(self._times, time) - 1
        rate = self._rates[index] if index >= 0 else None
        return rate if rate and time <= min(rate.end_time, rate.time + MAX_RATE_AGE_S) else None


class VasopressorDose(NamedTuple):
    total: float
    """In ug/kg/min of norepinephrine."""
    rates: dict[str, Sample]
    is_partial: bool
    """Whether `total` lacks a drug that has only a volume rate."""
    uses_assumed_weight: bool


def get_dosing_weight_kg(observations: Observations) -> float:
    weight = observations.latest.get("weight")
    return (weight and weight.value) or DEFAULT_WEIGHT_KG


class VasopressorTimeline:
    def __init__(self, observations: Observations) -> None:
        samples = {
            name: observations.samples[name] for name in NOREPINEPHRINE_FACTORS if observations.samples.get(name)
        }
        self.newest_time = max((drug_samples[-1].time for drug_samples in samples.values()), default=None)
        """None if no vasopressor has been reported."""
        self._timelines = {name: InfusionTimeline(drug_samples) for name, drug_samples in samples.items()}
        self._weight_kg = get_dosing_weight_kg(observations)
        self._has_weight = "weight" in observations.latest

    def get_dose(self, time: float) -> VasopressorDose:
        rates = {name: rate for name, timeline in self._timelines.items() if (rate := timeline.get_rate(time))}
        doses = {name: convert_rate(name, rate.value, rate.unit, self._weight_kg) for name, rate in rates.items()}
        total = sum((dose or 0) * NOREPINEPHRINE_FACTORS[name] for name, dose in doses.items())
        uses_assumed_weight = not self._has_weight and any(
            doses[name] and ("/kg" in rate.unit) != ("/kg" in MEASURES[name].unit) for name, rate in rates.items()
        )
        return VasopressorDose(round(total, 4), rates, None in doses.values(), uses_assumed_weight)


def format_rate(name: str, rate: Sample) -> str:
    return f"{name.replace('_', ' ')} {float(f'{rate.value:.3g}'):g} {rate.unit}"
