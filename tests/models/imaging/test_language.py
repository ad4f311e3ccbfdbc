import random

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.evaluation.sample import HEADLINE_FINDINGS, load_paraphrases
from tocsin_models.imaging.language.captions import generate_captions, get_wordings, select_topics
from tocsin_models.imaging.language.labels import extract_report_label
from tocsin_models.imaging.language.locations import Area, Box, Location, parse_term_and_location
from tocsin_models.imaging.language.reports import extract_impression, extract_statements
from tocsin_models.imaging.training.examples import build_examples

LABELS = [*HEADLINE_FINDINGS, "infiltration", "mass", "nodule", "pleural thickening", "fibrosis", "emphysema", "hernia"]
LEFT_BASE = Area(0.6, 0.6, 0.9, 0.8)


@pytest.mark.parametrize(
    "report",
    [
        "INDICATION: ?pneumonia\nFINDINGS: Blunted angle.\nIMPRESSION: Left effusion. No edema.\nRECOMMENDATION: CT.",
        "Findings:\r\nBlunted angle.\r\n\r\nImpression:\r\n\r\n1. Left effusion.\r\n\r\n2. No edema.\r\n",
        "CONCLUSION\nLeft effusion. No\nedema.\nElectronically signed by: a radiologist",
        "History: cough. Findings: Left effusion. No edema.",
        "Left effusion. No edema.",
    ],
)
def test_the_impression_is_extracted(report):
    assert extract_impression(report) == ["Left effusion.", "No edema."]


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "There is no focal consolidation, effusion, or pneumothorax.",
            "-focal consolidation; -effusion; -pneumothorax",
        ),
        ("Cardiomegaly without evidence of edema.", "+cardiomegaly; -edema"),
        ("Pneumothorax is not seen.", "-pneumothorax"),
        ("The heart is not enlarged.", "-heart is enlarged"),
        ("Small left effusion with basal atelectasis.", "+small left effusion; +basal atelectasis"),
        ("Possible pneumonia.", "?pneumonia"),
    ],
)
def test_statements_have_the_expected_assertions(sentence, expected):
    prefixes = {"present": "+", "negated": "-", "possible": "?"}
    assert "; ".join(prefixes[assertion] + phrase for phrase, assertion in extract_statements(sentence)) == expected


def test_the_patients_left_is_on_the_right_of_the_image():
    assert parse_term_and_location("LLL effusions") == (frozenset(["effusion"]), Location("left", "lower"))
    assert Location.from_area(LEFT_BASE) == Location("left", "lower") and Location("left").area.left > 0.5


def test_captions_match_the_labels_and_boxes():
    table = [TableImage(b"", frozenset([label]), boxes=(Box(label, LEFT_BASE),)) for label in LABELS]
    *examples, normal = build_examples([*table, TableImage(b"", frozenset())], (), 0)
    for label, example in zip(LABELS, examples, strict=True):
        assert [wording for wording in get_wordings(label) if example.get_truth(wording) is not True] == []
        assert [other for other in HEADLINE_FINDINGS if example.get_truth(other) and other != label] == []
    effusion = examples[LABELS.index("effusion")]
    locations = ("left", "left basal", "right", "left apical")
    assert [effusion.get_truth(f"{location} effusion") for location in locations] == [True, True, False, False]
    assert normal.affirmed == [] and effusion.boxes["pleural fluid"] == [LEFT_BASE]


def generate_all_captions(topics):
    cases = [({label}, [Box(label, LEFT_BASE)]) for label in LABELS] + [((), [])] * 100
    rng = random.Random(0)
    return "\n".join(report for case in cases for report in generate_captions(*case, topics, rng).reports).lower()


def test_no_caption_contains_a_held_out_paraphrase():
    text = generate_all_captions(select_topics(LABELS))
    held_out_wordings = [
        wording for split in ("val", "test") for wordings in load_paraphrases(split).values() for wording in wordings
    ]
    assert [wording for wording in held_out_wordings if wording in text] == []


def test_a_held_out_finding_is_never_named_or_called_abnormal():
    table = [TableImage(b"", frozenset(labels)) for labels in (["effusion"], ["effusion", "edema"], ["mass"], [])]
    examples = build_examples([*table, TableImage(b"", None, "No pleural fluid.")], ["effusion"], 0)
    assert [example is None for example in examples] == [True, False, False, False, True]
    assert "effusion" not in repr([example.impressions for example in examples if example]).lower()


@pytest.mark.parametrize(
    ("report", "label"),
    [
        ("IMPRESSION: Small bilateral pleural effusions.", True),
        ("INDICATION: Effusion.\nIMPRESSION: Clear lungs.", False),
        ("No pneumothorax or effusion.", False),
        ("The effusion has resolved.", False),
        ("Pericardial effusion.", False),
        ("Possible small effusion.", None),
    ],
)
def test_labels_are_extracted_from_a_report(report, label):
    assert extract_report_label(report, "effusion") is label


def test_labels_agree_with_open_i_manual_codes(shared_data):
    rows = pq.read_table(
        shared_data / "imaging" / "openi_reports.parquet", filters=[("split", "=", "test")]
    ).to_pylist()
    codes = {"atelectasis": "Pulmonary Atelectasis", "edema": "Pulmonary Edema", "effusion": "Pleural Effusion"}
    pairs = [
        (codes.get(finding, finding.title()) in row["labels"], label)
        for row in rows
        for finding in HEADLINE_FINDINGS
        if (
            label := extract_report_label(
                f"FINDINGS: {row['findings'] or ''}\nIMPRESSION: {row['impression'] or ''}", finding
            )
        )
        is not None
    ]
    f1 = f1_score(*zip(*pairs, strict=True))
    print(f"F1 {f1:.3f} over {len(pairs)} labels")
    assert f1 > 0.8
