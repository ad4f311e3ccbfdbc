import math
import random
from types import SimpleNamespace

import torch

from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.training import joint
from tocsin_models.imaging.training.report_terms import match_terms, select_terms
from tocsin_models.imaging.training.targets import build_targets, list_labels

ABNORMAL = "HISTORY: Pneumonia.\nFINDINGS: Stable tortuous aorta. Heart size is normal. No effusion."
NORMAL = "FINDINGS: The aorta is not tortuous. Lungs are clear."


def test_terms_are_the_findings_that_enough_reports_affirm():
    reports = [ABNORMAL] * 10 + [NORMAL] * 10 + ["FINDINGS: Scoliosis."] * 9
    assert sorted(select_terms(reports)) == ["tortuous", "tortuous aorta"]


def test_a_term_matches_other_word_forms_within_one_statement():
    reports = ["Aortic tortuosity.", "Tortuous trachea. Calcified aorta.", NORMAL]
    assert match_terms(reports, ["tortuous aorta"])[:, 0].tolist() == [True, False, False]


def test_a_label_set_is_no_evidence_against_a_term_of_the_reports():
    images = [TableImage(b"", frozenset(["effusion"])), TableImage(b"", frozenset(), is_read_as_normal=True)]
    images += [TableImage(b"", None, report) for report in (NORMAL, *[ABNORMAL] * 10)]
    labels = list_labels(images)
    assert labels == ["effusion", "tortuous", "tortuous aorta"]
    expected = torch.tensor([[1, math.nan, math.nan], [0, math.nan, math.nan], [0, 0, 0], [0, 1, 1]])
    torch.testing.assert_close(build_targets(images, labels, torch.device("cpu")).truth[:4], expected, equal_nan=True)


def test_a_batch_has_one_kind_of_text_and_the_rarer_kind_is_repeated():
    examples = {index: SimpleNamespace(is_complete=index >= 64) for index in range(64 + 128)}
    batches = joint._sample_batches(examples, random.Random(0))
    assert sorted(sum(index < 64 for index in batch) for batch in batches) == [0] * 4 + [32] * 4
