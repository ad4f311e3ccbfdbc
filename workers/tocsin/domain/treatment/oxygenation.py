"""Pairs each arterial oxygen tension with the inspired oxygen at its time."""

from typing import NamedTuple

from tocsin.domain.patients.chart import Observations
from tocsin.domain.patients.samples import Sample, find_latest
from tocsin.domain.treatment.support import CHARTING_DELAY_S, MAX_SETTING_AGE_S

_ROOM_AIR_PERCENT = 21


class PfRatio(NamedTuple):
    value: float
    pao2: Sample
    fio2: Sample | None
    """None if room air is assumed, which gives the highest possible ratio."""


def compute_pf_ratio(observations: Observations, pao2: Sample) -> PfRatio:
    """An FiO2 that is charted after the sample may be the response to it, so an earlier one is preferred."""
    fio2_samples = observations.samples.get("fio2", [])
    fio2 = find_latest(fio2_samples, pao2.time, MAX_SETTING_AGE_S) or find_latest(
        fio2_samples, pao2.time + CHARTING_DELAY_S, CHARTING_DELAY_S
    )
    return PfRatio(100 * pao2.value / (fio2.value if fio2 else _ROOM_AIR_PERCENT), pao2, fio2)
