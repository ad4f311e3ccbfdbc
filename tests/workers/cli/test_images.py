import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pydicom import dcmread

from tests.support import images
from tests.support.commands import run_cli_json
from tocsin.config.settings import load_settings
from tocsin_models.imaging.calibration import build_calibration_key
from tocsin_models.imaging.encoders.registry import load_encoder

pytestmark = pytest.mark.usefixtures("backbones")


def test_bundled_calibration_matches_bundled_model_version():
    settings = load_settings()
    version = load_encoder(settings.models).space.version
    assert all(
        rule.calibration.made_for == build_calibration_key(version, rule.build_prompts(name))
        for name, rule in settings.policy.findings.items()
    )


def test_ground_locates_opacity_in_original_pixel_coordinates(tmp_path):
    padded_pixels = np.pad(images.build_effusion_pixels("right"), ((0, 0), (130, 0)))
    for name, content in {
        "a/image": images.build_dicom(images.build_effusion_pixels("left")),
        "b/image": images.encode_png(padded_pixels * 16),
        "c": b"junk",
    }.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    left, right, invalid = run_cli_json(
        "ground", tmp_path / "in", "--phrase", "pleural fluid", "--out", tmp_path / "out"
    )
    midline_x = images.load_chest_pixels().shape[1] / 2
    assert left["peak"][0] > midline_x and 130 < right["peak"][0] < 130 + midline_x
    assert [Image.open(row["overlay"]).size for row in (left, right)] == [
        images.load_chest_pixels().shape[::-1],
        padded_pixels.shape[::-1],
    ]
    assert (invalid["status"], invalid["peak"]) == ("not_scored", None)


def test_images_other_than_upright_chest_xrays_are_not_scored(tmp_path):
    non_chest_pixels = {
        name: dcmread(images.get_sample_path(f"{name}.dcm")).pixel_array
        for name in ("RG3_UNCR", "CT_small", "MR2_UNCR")
    }
    pixels_by_name = {
        "blank": np.full((300, 300), 7, np.uint8),
        "noise": np.random.default_rng(0).integers(0, 255, (300, 300), np.uint8),
        "ramp": np.tile(np.arange(256, dtype=np.uint8), (256, 1)),
        "inverted": 4095 - images.load_chest_pixels(),
        "rotated": np.rot90(images.load_chest_pixels()),
        **{name: pixels.astype(np.uint16) for name, pixels in non_chest_pixels.items()},
    }
    for name, pixels in pixels_by_name.items():
        (tmp_path / f"{name}.png").write_bytes(images.encode_png(pixels))
    assert [(row["status"], row["findings"]) for row in run_cli_json("score", tmp_path)] == [("not_scored", {})] * len(
        pixels_by_name
    )


def test_score_compares_with_prior_and_handles_negation(tmp_path):
    (tmp_path / "before").write_bytes(images.build_dicom())
    (tmp_path / "after").write_bytes(images.build_dicom(images.build_effusion_pixels("left")))
    findings = ("--finding", "effusion", "--finding", "pleural fluid", "--finding", "no pleural fluid")
    # The opacity is synthetic, so its score is below the bundled threshold.
    low_threshold = {"TOCSIN_FINDINGS__EFFUSION__THRESHOLD": "0.00001"}
    changed_row, unchanged_row = run_cli_json(
        "score", tmp_path, "--prior", tmp_path / "before", *findings, env=low_threshold
    )
    assert changed_row["changes"]["effusion"] in ("new", "worse") and unchanged_row["changes"].get("effusion") in (
        None,
        "stable",
    )
    assert changed_row["findings"]["pleural fluid"] + changed_row["findings"]["no pleural fluid"] == pytest.approx(
        1, abs=1e-5
    )


def test_calibration_from_reports_writes_usable_settings(tmp_path):
    rows = [
        {
            "image": images.encode_png(
                (images.build_effusion_pixels("left") if index % 2 else images.load_chest_pixels())[
                    index // 2 :, index // 3 :
                ]
                * 16
            ),
            "report": "IMPRESSION: " + ("Left pleural effusion." if index % 2 else "No effusion or pneumothorax."),
            "split": "val",
        }
        for index in range(20)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "pairs.parquet")
    results = run_cli_json(
        "calibrate",
        "imaging",
        tmp_path / "pairs.parquet",
        "--out",
        tmp_path / "fit.toml",
        "--prevalence",
        "effusion=0.1",
    )
    assert {row["finding"]: row["result"] for row in results if "threshold" in row} == {
        "effusion": "does not page: needs at least 20 more patients with it and 50 more patients without it"
    }
    (tmp_path / "site.toml").write_text('include = ["fit.toml"]\n[findings.effusion]\npriority = "high"')
    findings = load_settings(tmp_path / "site.toml").policy.findings
    assert (findings["effusion"].calibrated, findings["effusion"].priority) == (False, "high")
    assert findings["effusion"].calibration != load_settings().policy.findings["effusion"].calibration
    metric_rows = run_cli_json(
        "eval",
        "imaging",
        tmp_path / "pairs.parquet",
        "--split",
        "val",
        "--plots",
        tmp_path,
        "--config",
        tmp_path / "site.toml",
    )
    (effusion,) = (row for row in metric_rows if row["measure"] == "finding")
    assert effusion["auroc"] == effusion["sensitivity"] == 1 and (tmp_path / "pairs-roc.png").exists()


def test_a_phrase_that_the_model_cannot_assess_gets_no_score_and_no_overlay(tmp_path):
    (tmp_path / "image").write_bytes(images.build_dicom())
    findings = ("enlarged heart", "fluid at the left base", "pericardial effusion")
    (row,) = run_cli_json("score", tmp_path, *(f"--finding={text}" for text in findings))
    assert (row["status"], tuple(row["findings"]), row["unfamiliar"]) == ("scored", findings[:2], [findings[2]])
    assert row["refused"][findings[2]]["nearest"][0] == "effusion"
    (row,) = run_cli_json("ground", tmp_path, "--phrase", "efusion", "--out", tmp_path / "out")
    assert (row["status"], row["score"], row["peak"], row["overlay"]) == ("not_scored", None, None, None)
    assert 'did you mean "effusion"?' in row["reason"] and not (tmp_path / "out").exists()
