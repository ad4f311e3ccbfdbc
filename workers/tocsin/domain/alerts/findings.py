"""Applies the policy's thresholds to an image's stored scores."""

from tocsin.domain.patients.facts import ImageScores
from tocsin.domain.policy.model import Policy


def is_finding_positive(image: ImageScores, name: str, policy: Policy) -> bool:
    """Whether the stored score for the finding `name` is at or above its threshold."""
    if name not in policy.findings or name not in image.findings:
        return False
    threshold = policy.findings[name].get_threshold(name, image.model_version)
    # The settings lose a model's thresholds when it is replaced. A stored heat map shows that one was reached.
    return image.findings[name] >= threshold.threshold or (threshold.is_stale and name in image.maps)
