"""The results of the image input check."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

POSE_SHAPE = (2, 4, 2)
"""Intensity inversion, quarter turns and mirroring."""
_MIN_POSE_PROBABILITY = 0.5
_MIRRORED_THRESHOLD = 0.95


class InputCheckResult(IntEnum):
    CHEST = 0
    MIRRORED = 1
    """The heart is on the right, which dextrocardia also causes. The image is scored and flagged."""
    INVERTED = 2
    ROTATED = 3
    NOT_A_CHEST = 4

    @property
    def rejection_reason(self) -> str | None:
        return _REJECTION_REASONS.get(self)

    @property
    def flags(self) -> tuple[str, ...]:
        return ("may_be_mirrored",) if self is InputCheckResult.MIRRORED else ()


_REJECTION_REASONS = {
    InputCheckResult.INVERTED: "the image is inverted: bone is dark",
    InputCheckResult.ROTATED: "the image is on its side or upside down",
    InputCheckResult.NOT_A_CHEST: "the image does not look like a frontal chest film",
}


def classify_pose(probabilities: NDArray[np.float32]) -> InputCheckResult:
    mirror_marginal = probabilities.sum(-1)
    inversion, quarter_turns = divmod(int(mirror_marginal.argmax()), POSE_SHAPE[1])
    if mirror_marginal.max() < _MIN_POSE_PROBABILITY:
        return InputCheckResult.NOT_A_CHEST
    if inversion or quarter_turns:
        return InputCheckResult.INVERTED if inversion else InputCheckResult.ROTATED
    return (
        InputCheckResult.MIRRORED
        if probabilities[0, 0, 1] > _MIRRORED_THRESHOLD * mirror_marginal[0, 0]
        else InputCheckResult.CHEST
    )
