import pytest

from tocsin_models.imaging.language.report_findings import extract_report_statements, read_finding


@pytest.mark.parametrize(
    ("finding", "report", "expected"),
    [
        ("pneumothorax", "IMPRESSION: No pleural effusion. No pneumothorax.", "left right"),
        ("pneumothorax", "There is no focal consolidation, pleural effusion, or pneumothorax.", "left right"),
        ("pneumothorax", "No pneumothorax or other acute abnormality.", "left right"),
        ("pneumothorax", "NO EVIDENCE OF PNEUMOTHORAX", "left right"),
        ("pneumothorax", "No appreciable pneumothorax is identified.", "left right"),
        ("pneumothorax", "Pneumothorax: none.", "left right"),
        ("pneumothorax", "INDICATION: Pneumothorax.\nFINDINGS: Negative for pneumothorax.", "left right"),
        ("pneumothorax", "Left chest tube in place, without pneumothorax.", "left"),
        ("pneumothorax", "The previously seen left pneumothorax has resolved.", "left"),
        ("pneumothorax", "No effusion or pneumothorax on the right.", "right"),
        ("effusion", "No effusion or pneumothorax on the right.", "right"),
        ("effusion", "Pericardial effusion. No pleural effusions.", "left right"),
        ("cardiomegaly", "Heart size is normal.", "left right"),
        ("cardiomegaly", "The heart is not enlarged.", "left right"),
        ("consolidation", "The lungs are clear.", "left right"),
        ("pneumothorax", "The lungs are clear. No acute cardiopulmonary abnormality.", ""),
        ("pneumothorax", "No tension pneumothorax. No large pneumothorax. No apical pneumothorax.", ""),
        ("pneumothorax", "HISTORY: No pneumothorax yesterday.\nIMPRESSION: Line in place.", ""),
        ("effusion", "No pericardial effusion.", ""),
        ("pneumothorax", "No right pneumothorax. Small left hydropneumothorax.", "mentioned"),
        ("pneumothorax", "No change in the pneumothorax.", "mentioned"),
        ("pneumothorax", "No new effusion or pneumothorax.", "mentioned"),
        ("pneumothorax", "The pneumothorax has not resolved.", "mentioned"),
        ("pneumothorax", "The pneumothorax has almost completely resolved.", "mentioned"),
        ("pneumothorax", "No definite pneumothorax, but a tiny pneumothorax cannot be excluded.", "mentioned"),
        ("pneumothorax", "No effusion, small right pneumothorax.", "mentioned"),
        ("pneumothorax", "No pneumothorax.\nSigned by: A B\nADDENDUM: There is a small pneumothorax.", "mentioned"),
        ("pneumothorax", "No effusion or edema, right pneumothorax.", "mentioned"),
        ("edema", "No edema. Mild vascular congestion.", "mentioned"),
        ("atelectasis", "Lungs are clear, apart from basal atelectasis.", "mentioned"),
    ],
)
def test_only_a_plain_denial_denies_a_finding(finding, report, expected):
    is_mentioned, denied_sides = read_finding(extract_report_statements(report), finding, ())
    assert ("mentioned" if is_mentioned else " ".join(sorted(denied_sides))) == expected
