"""Maps a prompt pair's logit to a probability and a threshold, for one model version and prompt set."""

import hashlib
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tocsin_models.imaging.embeddings import Prompts, compute_sigmoid

MIN_CLASS_COUNT = 10


def build_calibration_key(model_version: str, prompts: Prompts) -> str:
    return f"{model_version}/{hashlib.sha256(repr(tuple(prompts)).encode()).hexdigest()[:6]}"


class Calibration(BaseModel, frozen=True, extra="forbid"):
    made_for: str
    """The `build_calibration_key` of the model version and prompts. The calibration is invalid for any others."""
    slope: Annotated[float, Field(gt=0)]
    intercept: float
    threshold: Annotated[float, Field(gt=0, le=1)]

    def compute_probability(self, logits: Any) -> Any:
        return compute_sigmoid(self.slope * logits + self.intercept)


def fit_calibration(
    logits: NDArray[Any], truth: NDArray[np.bool_], made_for: str, prevalence: float | None, specificity: float
) -> Calibration | None:
    """Fit Platt scaling, with the threshold at `specificity`. Return None if the slope is not positive.

    Enriching a sample with positives shifts only the intercept, which `prevalence` corrects.
    """
    from sklearn.linear_model import LogisticRegression

    mean, std = logits.mean(), max(logits.std(), 1e-9)
    regression = LogisticRegression().fit(((logits - mean) / std)[:, None], truth)
    slope = float(regression.coef_[0, 0] / std)
    intercept = float(regression.intercept_[0] - slope * mean)
    if slope <= 0:
        return None
    if prevalence is not None:
        intercept += float(np.log(prevalence / (1 - prevalence) * (~truth).sum() / truth.sum()))
    slope, intercept = float(f"{slope:.5g}"), float(f"{intercept:.5g}")
    threshold = compute_sigmoid(slope * np.quantile(logits[~truth], specificity) + intercept)
    return Calibration(
        made_for=made_for, slope=slope, intercept=intercept, threshold=max(float(f"{threshold:.4g}"), 1e-6)
    )
