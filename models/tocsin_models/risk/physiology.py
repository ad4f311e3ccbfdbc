"""Each signal's normal range in an adult, and the direction in which it indicates illness."""

from enum import StrEnum, auto
from typing import NamedTuple


class Shape(StrEnum):
    """How a risk may depend on a signal. The trees are constrained to it."""

    RISING = auto()
    """Higher is never safer, even within the normal range."""
    FALLING = auto()
    """Lower is never safer, even within the normal range."""
    EXCESS = auto()
    """Only the distance above the normal range counts."""
    DEFICIT = auto()
    """Only the distance below the normal range counts."""
    BOTH = auto()
    """The distances above and below the normal range both count."""
    FREE = auto()


class Physiology(NamedTuple):
    """A weights file stores these fields in this order."""

    low: float
    high: float
    shape: Shape
    is_detailed: bool = False
    """Whether the trees read every rolling statistic. For the others, the latest, usual and worst values suffice."""


# A vital sign's range is that of lowest risk, which is narrower than the range that a clinician would accept.
PHYSIOLOGY = {
    "heart_rate": Physiology(60, 75, Shape.BOTH, True),
    "temperature": Physiology(36.3, 36.9, Shape.BOTH, True),
    "respiratory_rate": Physiology(12, 16, Shape.BOTH, True),
    "mean_bp": Physiology(80, 90, Shape.FALLING, True),
    "systolic_bp": Physiology(115, 135, Shape.FALLING, True),
    "diastolic_bp": Physiology(60, 76, Shape.FALLING, True),
    "spo2": Physiology(96, 98, Shape.FALLING, True),
    "fio2": Physiology(21, 21, Shape.RISING, True),
    "gcs": Physiology(15, 15, Shape.FALLING, True),
    "urine_output": Physiology(50, 110, Shape.FALLING, True),
    "chest_tube_output": Physiology(0, 50, Shape.RISING, True),
    "creatinine": Physiology(0.6, 1.2, Shape.RISING, True),
    "urea_nitrogen": Physiology(8, 20, Shape.RISING, True),
    "wbc": Physiology(4.5, 11, Shape.BOTH, True),
    "lactate": Physiology(0.5, 2, Shape.EXCESS, True),
    "ph": Physiology(7.35, 7.45, Shape.BOTH),
    "platelets": Physiology(150, 400, Shape.BOTH),
    "ast": Physiology(0, 40, Shape.EXCESS),
    "alt": Physiology(0, 40, Shape.EXCESS),
    "alkaline_phosphatase": Physiology(0, 120, Shape.EXCESS),
    "bilirubin": Physiology(0, 1.2, Shape.EXCESS),
    "bilirubin_direct": Physiology(0, 0.3, Shape.EXCESS),
    "troponin_i": Physiology(0, 0.04, Shape.EXCESS),
    "troponin_t": Physiology(0, 0.02, Shape.EXCESS),
    "ptt": Physiology(25, 35, Shape.EXCESS),
    "inr": Physiology(0.8, 1.2, Shape.EXCESS),
    "crp": Physiology(0, 10, Shape.EXCESS),
    "hematocrit": Physiology(36, 50, Shape.DEFICIT),
    "hemoglobin": Physiology(12, 17, Shape.DEFICIT),
    "albumin": Physiology(3.5, 5, Shape.DEFICIT),
    "etco2": Physiology(35, 45, Shape.FREE),
    "bicarbonate": Physiology(22, 28, Shape.FREE),
    "base_excess": Physiology(-2, 2, Shape.FREE),
    "paco2": Physiology(35, 45, Shape.FREE),
    "pao2": Physiology(80, 800, Shape.FREE),
    "sao2": Physiology(94, 100, Shape.FREE),
    "glucose": Physiology(70, 180, Shape.FREE),
    "calcium": Physiology(8.5, 10.5, Shape.FREE),
    "ionized_calcium": Physiology(1.1, 1.35, Shape.FREE),
    "chloride": Physiology(98, 107, Shape.FREE),
    "magnesium": Physiology(1.6, 2.6, Shape.FREE),
    "phosphate": Physiology(2.5, 4.5, Shape.FREE),
    "potassium": Physiology(3.5, 5.1, Shape.FREE),
    "sodium": Physiology(135, 145, Shape.FREE),
    "fibrinogen": Physiology(200, 400, Shape.FREE),
    "age_years": Physiology(50, 70, Shape.RISING),
    "shock_index": Physiology(0.5, 0.7, Shape.RISING, True),
    "pulse_pressure": Physiology(40, 60, Shape.FREE, True),
    "urea_to_creatinine": Physiology(10, 20, Shape.FREE),
    "spo2_to_fio2": Physiology(4.5, 4.7, Shape.FALLING, True),
    "pao2_to_fio2": Physiology(4, 5, Shape.DEFICIT),
    "urine_per_kg": Physiology(0.6, 1.4, Shape.FALLING, True),
    "organ_failure": Physiology(0, 0, Shape.RISING, True),
    "inflammation": Physiology(0, 0, Shape.RISING, True),
}
