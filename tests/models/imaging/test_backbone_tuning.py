"""Backbone tuning, on a tiny random network and synthetic images."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.support.commands import run_cli_json
from tests.support.drawn_images import draw_image
from tests.support.images import encode_png
from tocsin_models.common.backbones import ImageBackbone
from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.dataset import TableImage, read_images
from tocsin_models.imaging.encoders.registry import load_encoder
from tocsin_models.imaging.language.locations import Area, Box
from tocsin_models.imaging.training import augmentation, backbone
from tocsin_models.imaging.training.backbone import BackboneOptions, tune_backbone
from tocsin_models.imaging.training.targets import build_targets, compute_sampling_weights, compute_source_log_odds

CPU = torch.device("cpu")
OPACITY_BOX = Box("lung opacity", Area(0.1, 0.2, 0.3, 0.4))


def build_image(*findings, **fields):
    return TableImage(b"", frozenset(findings), **fields)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    generator, rows = np.random.default_rng(0), []
    for index in range(96):
        side = (None, "left", None, "right")[index % 4]
        box = {"label": "Mass", "x": 10 + 63 * (side == "left"), "y": 40, "w": 45, "h": 45}
        rows.append(
            {
                "image": encode_png(draw_image(generator, side)),
                "labels": ["Mass"] if side else [],
                "codes": ["Tumour"] if side else ["normal"],
                "boxes": [box] if side else [],
                "width": 126,
                "height": 126,
                "view": "lateral" if index >= 92 else "frontal",
                "source_pixels": 299 if index % 3 else 1024,
                "split": "train" if index < 64 else "val",
            }
        )
    path = tmp_path_factory.mktemp("table") / "labels.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def run_tuning(table, sources, directory, options):
    tune_backbone(read_images([table], "train"), read_images([table], "val"), sources.image_tower, directory, options)
    return ImageBackbone(str(directory))


def test_one_command_writes_a_resized_model_that_is_served_and_evaluated(table, sources, tmp_path):
    environment = {"TOCSIN_MODELS__IMAGE_TOWER": sources.image_tower, "TOCSIN_MODELS__TEXT_TOWER": sources.text_tower}
    tuning = ("--tune-backbone", 5, "--side-px", 168, "--layers", 1)
    heads = ("--max-images", 40, "--epochs", 30, "--views", 1, "--cache", tmp_path / "cache")
    (result,) = run_cli_json("train", "imaging", table, "--out", tmp_path, *tuning, *heads, env=environment)
    assert result["val_mean_auroc"] > 0.9

    encoder = load_encoder(sources.model_copy(update={"imaging": str(tmp_path)}))
    assert encoder.space.geometry.side == 168 and len(encoder.image_backbone.network.encoder.layer) == 1
    arguments = ("--split", "val", "--label-column", "codes", "--finding", "mass=Tumour")
    rows = run_cli_json(
        "eval", "imaging", table, *arguments, env=environment | {"TOCSIN_MODELS__IMAGING": str(tmp_path)}
    )
    counts = {(row["measure"], row.get("source_pixels")): row.get("films") for row in rows}
    assert counts["gate", None] == counts["finding", None] == 28 and counts["lateral_views", None] == 4
    assert counts["source", 299] + counts["source", 1024] == 28
    assert next(row["auroc"] for row in rows if row["measure"] == "finding") > 0.9


@pytest.mark.parametrize(("frozen_layer_count", "expected"), [(0, [True, True]), (1, [False, True])])
def test_tuning_changes_the_unfrozen_layers_and_learns_the_label(
    table, sources, tmp_path, capsys, frozen_layer_count, expected
):
    tuned = run_tuning(
        table, sources, tmp_path / "backbone", BackboneOptions(10, 84, frozen_layer_count=frozen_layer_count)
    )
    layer_pairs = zip(
        ImageBackbone(sources.image_tower).network.encoder.layer, tuned.network.encoder.layer, strict=True
    )
    assert [not old.mlp.fc1.weight.half().float().equal(new.mlp.fc1.weight) for old, new in layer_pairs] == expected
    assert float(re.findall(r"val AUROC ([\d.]+)", capsys.readouterr().err)[-1]) > 0.9


def test_tuning_resumes_after_an_interruption_and_is_skipped_once_finished(table, sources, tmp_path, monkeypatch):
    options = BackboneOptions(3, 84)
    expected = run_tuning(table, sources, tmp_path / "uninterrupted", options)
    validate, calls = backbone._compute_val_auroc, []

    def interrupt_second_epoch(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(backbone, "_compute_val_auroc", interrupt_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        run_tuning(table, sources, tmp_path / "resumed", options)
    for _ in range(2):
        assert run_tuning(table, sources, tmp_path / "resumed", options).digest == expected.digest
        assert len(calls) == 4
    assert run_tuning(table, sources, tmp_path / "resumed", BackboneOptions(3, 84, seed=1)).digest != expected.digest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (BackboneOptions(1, 100), "--side-px"),
        (BackboneOptions(1, 126, 3), "--layers"),
        (BackboneOptions(1, 126, frozen_layer_count=2), "--frozen-layers"),
    ],
)
def test_options_that_do_not_fit_the_backbone_are_rejected(table, sources, tmp_path, options, message):
    with pytest.raises(ModelInputError, match=message):
        run_tuning(table, sources, tmp_path, options)


def test_a_label_that_a_radiologist_contradicts_is_unknown():
    images = [
        build_image("effusion"),
        build_image("effusion", is_read_as_normal=True),
        build_image(boxes=(OPACITY_BOX,)),
        build_image(),
    ]
    expected = torch.tensor([[1, math.nan], [math.nan, 0], [math.nan, 1], [0, 0]])
    torch.testing.assert_close(build_targets(images, ["effusion", "lung opacity"], CPU).truth, expected, equal_nan=True)


def test_rare_findings_are_sampled_more_often():
    weights = compute_sampling_weights([build_image("mass"), *[build_image("effusion")] * 49, *[build_image()] * 50])
    assert weights[0] > 4 * weights[1] and weights[1] == weights[-1] and weights.sum() == pytest.approx(1)


def test_source_log_odds_are_each_sources_prevalence():
    images = [build_image(*["mass"] * (index < 29), source_side_px=299) for index in range(38)]
    images += [build_image(*["mass"] * (index < 9), source_side_px=1024) for index in range(58)]
    log_odds = compute_source_log_odds(images, build_targets(images, ["mass"], CPU).truth, torch.full([96], 1 / 96))
    assert log_odds[[0, -1], 0].exp().tolist() == pytest.approx([30 / 10, 10 / 50], rel=1e-4)


def test_the_box_mask_follows_a_synthetic_lesion_through_any_transform():
    torch.manual_seed(0)
    images, boxes = augmentation.add_round_lesions(torch.zeros(64, 168, 168))
    transforms = augmentation.sample_affine_transforms(images)
    warped = augmentation.warp_images(images, transforms)
    masks = augmentation.compute_box_masks(boxes[:, None], transforms, 168).view(warped.shape)
    assert ((warped * masks).sum((1, 2)) > 0.8 * warped.sum((1, 2))).all() and masks.float().mean() < 0.03
