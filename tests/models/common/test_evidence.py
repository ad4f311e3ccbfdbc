import re

import pytest
from scipy.stats import binomtest

from tocsin_models.common.evidence import Evidence


def test_the_lower_bound_is_the_exact_binomial_one():
    expected = binomtest(12, 40).proportion_ci().low
    assert Evidence(40, 100, 12 / 40, 0.05).sensitivity_lower_bound == pytest.approx(expected)
    assert Evidence(40, 100, 0, 0.05).sensitivity_lower_bound == 0


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence(1, 5, 0, 0), "needs at least 29 more patients with it and 55 more patients without it"),
        (Evidence(0, 500, 0, 0.1), "needs at least 30 more patients with it"),
        (Evidence(1, 500, 1, 0.1), "needs at least 29 more patients with it"),
        (Evidence(200, 59, 0.9, 0.1), "needs at least 1 more patients without it"),
        (Evidence(200, 500, 0.1, 0.12), "no better"),
    ],
)
def test_a_refusal_names_what_is_missing(evidence, expected):
    assert expected in evidence.find_refusal()


@pytest.mark.parametrize("evidence", [Evidence(30, 60, 0.5, 0.1), Evidence(50_000, 90_000, 0.11, 0.1)])
def test_enough_patients_and_a_bound_above_chance_may_page(evidence):
    assert evidence.find_refusal() is None and evidence.build_row()["result"] == "calibrated"


def test_the_estimated_number_of_further_patients_is_the_smallest_that_suffices():
    evidence = Evidence(40, 500, 0.2, 0.12)
    further_count = int(re.match(r"needs about (\d+) more patients with it, to confirm", evidence.find_refusal())[1])
    assert evidence._replace(positive_count=40 + further_count).find_refusal() is None
    assert evidence._replace(positive_count=39 + further_count).find_refusal()
