"""The simulated patient after cardiac surgery, whose pressure drifts down although norepinephrine is raised."""

from collections.abc import Iterator

import numpy as np

from tocsin.common.clock import HOUR_S
from tocsin.tools.demo import messages
from tocsin.tools.demo.messages import Bed

DESCRIPTION = "after bypass surgery, on norepinephrine"
HYPOTENSION_HOURS_AGO = 2
"""The mean pressure is under 65 mmHg from this hour on."""
_HOURS_AGO = (0, 2, 3, 6, 12, 24)
# The means at `_HOURS_AGO`, between which they are interpolated.
_COURSES = {
    "heart_rate": (116, 114, 112, 108, 96, 84),
    "systolic_bp": (86, 89, 95, 96, 100, 108),
    "diastolic_bp": (43, 45, 49, 49, 51, 56),
    "mean_bp": (58, 60, 65, 65, 67, 73),
}
_NOREPINEPHRINE_BY_HOURS_AGO = {24: 0.04, 7: 0.08, 4: 0.14, 1: 0.24}
_DRAINAGE_ML_PER_HOUR = 30


def compute_vitals(hours_ago: float) -> dict[str, float]:
    return {name: round(float(np.interp(hours_ago, _HOURS_AGO, course))) for name, course in _COURSES.items()}


def build_treatment_messages(bed: Bed, now: float, hours_ago: int) -> Iterator[bytes]:
    time = now - hours_ago * HOUR_S - 120
    if hours_ago == _HOURS_AGO[-1]:
        segment = messages.build_procedure_segment("02100Z9^Coronary artery bypass^I10P", time - HOUR_S / 2)
        yield messages.build_update(bed, time, segment)
    if rate := _NOREPINEPHRINE_BY_HOURS_AGO.get(hours_ago):
        yield messages.build_administration(bed, time, "NE-1", "Norepinephrine", rate, "ug/kg/min")
    yield messages.build_results(bed, time, {"chest_tube_output": _DRAINAGE_ML_PER_HOUR})
