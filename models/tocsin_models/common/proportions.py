"""The confidence interval of a proportion."""

import math
from statistics import NormalDist


def compute_wilson_interval(rate: float, sample_size: int) -> list[float]:
    """Return the 95% limits to four decimals. Unlike a bootstrap interval, it is not empty at a `rate` of 0 or 1."""
    z_term = NormalDist().inv_cdf(0.975) ** 2 / sample_size
    margin = math.sqrt(z_term * (rate * (1 - rate) + z_term / 4))
    return [round(abs(rate + z_term / 2 + sign * margin) / (1 + z_term), 4) for sign in (-1, 1)]
