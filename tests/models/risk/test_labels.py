import numpy as np
import pytest

from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.labels import add_rule_labels, add_sepsis_labels, find_onsets

NAN = np.nan


def build_cohort(*stays):
    """Each stay maps a column to its hourly values."""
    values = np.hstack([np.array(list(stay.values()), np.float32) for stay in stays]).T
    starts = np.cumsum([0, *(len(next(iter(stay.values()))) for stay in stays)])
    return Cohort("", list(stays[0]), values, starts, np.arange(len(stays)), {})


def assert_labels(cohort, head, expected, **options):
    labels = add_rule_labels(cohort, [Head.parse(head)], **options).labels[Head.parse(head)]
    np.testing.assert_array_equal(labels, expected)


def test_hypotension_starts_in_the_third_low_hour_and_can_recur():
    cohort = build_cohort({"mean_bp": [80, 80, 80, 60, 60, 60, 60, *[80] * 8, 60, 60, 60]})
    assert np.flatnonzero(find_onsets(cohort, "hypotension")).tolist() == [5, 17]
    assert_labels(cohort, "hypotension.3h", [0, 0, 1, *[NAN] * 10, 0, 1, NAN, NAN, NAN])


@pytest.mark.parametrize(
    "stays", [[[60, 60, 70, 60, 60]], [[60, 60, NAN, 60]], [[65, 65, 65]], [[80, 60, 60], [60, 60, 80]]]
)
def test_low_pressures_that_are_not_consecutive_in_one_stay_are_no_event(stays):
    assert not find_onsets(build_cohort(*({"mean_bp": stay} for stay in stays)), "hypotension").any()


def test_training_also_labels_the_hours_of_an_episode():
    cohort = build_cohort({"mean_bp": [60, 60, 60, 60, 80]})
    assert_labels(cohort, "hypotension.2h", [1, 1, 1, 0, 0], labels_ongoing_hours=True)


def test_hypoxemia_uses_an_fio2_for_six_hours():
    fio2 = [70, *[NAN] * 8]
    assert find_onsets(build_cohort({"spo2": [*[NAN] * 5, 99, 99, 99, 99], "fio2": fio2}), "hypoxemia")[6]
    assert not find_onsets(build_cohort({"spo2": [*[NAN] * 6, 99, 99, 99], "fio2": fio2}), "hypoxemia").any()


def test_kidney_injury_needs_a_creatinine_before_and_after_and_occurs_once():
    cohort = build_cohort({"creatinine": [NAN, 1.1, 0.9, NAN, 1.2, 1.5]}, {"creatinine": [3, NAN, 3.2, NAN]})
    assert np.flatnonzero(find_onsets(cohort, "kidney_injury")).tolist() == [4]
    assert_labels(cohort, "kidney_injury.2h", [NAN, 0, 1, 1, NAN, NAN, 0, 0, NAN, NAN])


def test_a_truncated_stay_has_no_label_past_its_last_row():
    assert_labels(build_cohort({"mean_bp": [80] * 4}), "hypotension.2h", [0, 0, NAN, NAN], is_truncated=True)


def test_sepsis_horizons_extend_the_published_label():
    published = np.array([*[0] * 10, 1, 1, *[0] * 3], np.float32)
    labels = add_sepsis_labels(build_cohort({"heart_rate": [80] * 12}, {"heart_rate": [80] * 3}), published).labels
    np.testing.assert_array_equal(labels[Head("sepsis", "6h")], published)
    assert np.flatnonzero(labels[Head("sepsis", "12h")]).tolist() == list(range(4, 12))
