"""Whether a calibration has enough evidence for its alerts to page."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

CALIBRATED = "calibrated"
MIN_POSITIVE_PATIENTS = 30
MIN_NEGATIVE_PATIENTS = 60
"""The smallest sample whose highest score exceeds the 95th percentile, with 95% confidence, is 59."""
_MAX_ESTIMATED_PATIENTS = 10_000
_LOWER_QUANTILE = 0.025


class Evidence(NamedTuple):
    positive_count: int
    negative_count: int
    """Both count patients, because one patient's images or hours are not independent."""
    sensitivity: float
    chance_sensitivity: float
    """Of alerts that are as frequent, but unrelated to the condition."""

    def _compute_lower_bounds(self, positive_counts: int | np.ndarray) -> np.ndarray:
        """Clopper-Pearson bounds of `sensitivity`, had it been measured on `positive_counts` patients."""
        detected_counts = self.sensitivity * positive_counts
        bounds = betaincinv(detected_counts, positive_counts - detected_counts + 1, _LOWER_QUANTILE)
        return np.asarray(np.nan_to_num(bounds))

    @property
    def sensitivity_lower_bound(self) -> float:
        return float(self._compute_lower_bounds(self.positive_count))

    def find_refusal(self) -> str | None:
        """Return why the alerts must not page, with the number of further patients that is needed."""
        comparison = f"a sensitivity of {self.sensitivity:.2f} against {self.chance_sensitivity:.2f} by chance"
        candidate_counts = max(self.positive_count, MIN_POSITIVE_PATIENTS) + np.arange(_MAX_ESTIMATED_PATIENTS)
        is_sufficient = self._compute_lower_bounds(candidate_counts) > self.chance_sensitivity
        if is_sufficient.any():
            required_count = int(candidate_counts[is_sufficient.argmax()])
        elif self.positive_count < MIN_POSITIVE_PATIENTS:
            required_count = MIN_POSITIVE_PATIENTS
        else:
            return f"{comparison} is no better, and more patients are unlikely to change that"
        shortfalls = {
            "with": required_count - self.positive_count,
            "without": MIN_NEGATIVE_PATIENTS - self.negative_count,
        }
        needs = [f"{count} more patients {word} it" for word, count in shortfalls.items() if count > 0]
        if required_count > max(self.positive_count, MIN_POSITIVE_PATIENTS):
            return f"needs about {' and '.join(needs)}, to confirm {comparison}"
        return f"needs at least {' and '.join(needs)}" if needs else None

    def build_row(self) -> dict[str, object]:
        refusal = self.find_refusal()
        return {
            "positive_patients": self.positive_count,
            "sensitivity_lower_bound": round(self.sensitivity_lower_bound, 4),
            "chance_sensitivity": round(self.chance_sensitivity, 4),
            "result": f"does not page: {refusal}" if refusal else CALIBRATED,
        }
