"""Weights and calibration files that release a3b14c5 wrote, and the scores that it printed for them."""

import pytest

from tests.support.commands import run_cli_json
from tests.support.images import build_dicom, build_effusion_pixels
from tests.support.paths import RELEASED_IMAGE_MODEL

FINDINGS = ("pneumothorax", "edema", "pneumonia", "consolidation", "effusion", "atelectasis", "cardiomegaly")
EXPECTED_SCORES = {
    "clear": (0.087063, 0.01543, 0.016569, 0.119223, 0.099303, 0.140025, 0.014459),
    "effusion": (0.099999, 0.014019, 0.016653, 0.112672, 0.167812, 0.127657, 0.001765),
}


def test_released_weights_and_calibration_give_the_released_scores(tmp_path, backbones):
    (tmp_path / "clear").write_bytes(build_dicom())
    (tmp_path / "effusion").write_bytes(build_dicom(build_effusion_pixels("left")))
    environment = {"TOCSIN_MODELS__IMAGING": str(RELEASED_IMAGE_MODEL), "TOCSIN_MODELS__PRECISION": "float32"}
    rows = run_cli_json("score", tmp_path, "--config", RELEASED_IMAGE_MODEL / "calibration.toml", env=environment)
    assert [row["model_version"] for row in rows] == ["film-a390758c64f0"] * 2
    assert [row["findings"] for row in rows] == [
        pytest.approx(dict(zip(FINDINGS, scores, strict=True)), abs=1e-3) for scores in EXPECTED_SCORES.values()
    ]
