"""Training from free text, on small random backbones and synthetic images, so that it takes seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.support.commands import run_cli, run_cli_json
from tests.support.drawn_images import draw_image
from tests.support.images import encode_png, load_chest_pixels
from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.weights import load_weights
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.encoders.bundled import HEADS_FILE
from tocsin_models.imaging.evaluation.zero_shot import evaluate_held_out_findings
from tocsin_models.imaging.input_check import InputCheckNetwork
from tocsin_models.imaging.input_check_result import InputCheckResult
from tocsin_models.imaging.model import ImagingModel
from tocsin_models.imaging.preprocessing import build_thumbnail, prepare_image
from tocsin_models.imaging.training import input_check, text
from tocsin_models.imaging.training.joint import JointTrainer, TrainingOptions


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    generator, rows = np.random.default_rng(0), []
    for index in range(96):
        mass, tube = (None, "left", None, "right")[index % 4], index % 3 == 0
        impression = (f"There is a {mass} mass." if mass else "No mass.") + (
            " Tube is present." if tube else " No tube."
        )
        report = f"HISTORY: Mass?\nFINDINGS: {impression} No hydrothorax.\nIMPRESSION: {impression}"
        rows.append(
            {
                "image": encode_png(draw_image(generator, mass, tube)),
                "report": report,
                "split": "train" if index < 72 else "val",
            }
        )
    path = tmp_path_factory.mktemp("table") / "pairs.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def fit_model(table, sources, directory, **options):
    return JointTrainer([table], directory, directory / "cache", sources, TrainingOptions(view_count=2, **options)).fit(
        directory
    )


def test_training_on_reports_learns_findings_negation_and_laterality(table, sources, tmp_path):
    environment = {f"TOCSIN_MODELS__{name.upper()}": getattr(sources, name) for name in ("image_tower", "text_tower")}
    options = ("--adapt-text", table, "--epochs", 60, "--views", 2, "--cache", tmp_path / "cache")
    (result,) = run_cli_json("train", "imaging", table, "--out", tmp_path, *options, env=environment)
    assert result["val_mean_auroc"] > 0.95 and result["new_words"] == 1

    client = ImageClient(ImagingModel(sources.model_copy(update={"imaging": str(tmp_path)})))
    prompts = client.embed_prompts(
        {phrase: Prompts.from_phrases(phrase) for phrase in ("mass", "left mass", "right mass", "tube", "No tube")}
    )
    generator = np.random.default_rng(1)
    images = [draw_image(generator, "left"), draw_image(generator, "right", tube=True), draw_image(generator)]
    left, right, clear = (
        embedded_image.embedding
        for embedded_image in client.embed_images(
            [prepare_image(pixels, prompts.space.geometry) for pixels in images], prompts.space
        )
    )
    for phrase, positive, negative in (
        ("mass", left, clear),
        ("mass", right, clear),
        ("tube", right, left),
        ("No tube", left, right),
    ):
        assert prompts.compute_logits(positive)[phrase] > prompts.compute_logits(negative)[phrase], phrase
    sides = ["left", "right"] * 20
    prepared_images = [prepare_image(draw_image(generator, side), prompts.space.geometry) for side in sides]
    is_peak_on_side = [
        (prompts.compute_similarity_map(image.embedding, f"{side} mass").horizontal_position > 0.5) == (side == "left")
        for side, image in zip(sides, client.embed_images(prepared_images, prompts.space), strict=True)
    ]
    # A tiny random backbone misplaces some peaks. Guessing would reach this count once in 50 runs.
    assert sum(is_peak_on_side) >= 27


def test_a_resumed_run_gives_the_same_weights_as_an_uninterrupted_run(table, sources, tmp_path, monkeypatch):
    fit_model(table, sources, tmp_path / "uninterrupted", epoch_count=4)
    validate, calls = JointTrainer._compute_val_auroc, []

    def interrupt_third_epoch(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(JointTrainer, "_compute_val_auroc", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit_model(table, sources, tmp_path / "resumed", epoch_count=4)
    fit_model(table, sources, tmp_path / "resumed", epoch_count=4)
    assert len(calls) == 5
    expected, resumed = (load_weights(tmp_path / name / HEADS_FILE).tensors for name in ("uninterrupted", "resumed"))
    torch.testing.assert_close(resumed, expected)


def test_tuned_backbones_are_saved_with_the_heads_and_others_are_rejected(table, sources, tmp_path):
    fit_model(table, sources, tmp_path, epoch_count=1, tune_backbones=True)
    assert TextBackbone(str(tmp_path / "text_tower")).digest != TextBackbone(sources.text_tower).digest
    tuned = sources.model_copy(update={"imaging": str(tmp_path)})
    ImagingModel(tuned)
    (tmp_path / "image_tower").rename(tmp_path / "lost")
    with pytest.raises(ModelInputError, match="not the backbone"):
        ImagingModel(tuned)


def test_a_held_out_finding_is_evaluated(table, sources, tmp_path):
    rows = pq.read_table(table).to_pylist()
    labelled = [
        row | {"labels": ["tube"] * ("Tube" in row["report"]) + ["mass"] * (" a " in row["report"]), "report": None}
        for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(labelled), tmp_path / "labels.parquet")
    tube, mean = evaluate_held_out_findings(
        [tmp_path / "labels.parquet"], "val", ["tube"], tmp_path, sources, TrainingOptions(1, 1)
    )
    assert tube["auroc"] == mean["auroc"] and tube["auroc_interval"][0] <= tube["auroc"] <= tube["auroc_interval"][1]


def test_text_adaptation_gives_common_terms_a_token_and_learns_to_match(table, sources, tmp_path):
    rows = pq.read_table(table).to_pylist()
    for row in rows:
        # The impression shares no word with the findings, so only training can match them.
        side = next((side for side in ("left", "right") if side in row["report"]), "small")
        impression = {"left": "Tube seen.", "right": "Lungs are clear.", "small": "Present in the lung."}[side]
        row["report"] = f"FINDINGS: There is a {side} mass. No hydrothorax.\nIMPRESSION: {impression}"
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "reports.parquet")
    metrics = text.adapt_text_backbone([tmp_path / "reports.parquet"], sources.text_tower, tmp_path, 60, 0)
    assert TextBackbone(str(tmp_path)).tokenizer.encode("hydrothorax").tokens[1:-1] == ["hydrothorax"]
    assert metrics["masked_word_accuracy"] > 0.2 and metrics["matching_accuracy"] > metrics["matching_accuracy_before"]


def test_the_input_check_learns_the_orientation(table, tmp_path):
    assert input_check.train_input_check([table], tmp_path / "gate.safetensors", 1, 0) > 0.5


@torch.no_grad()
def test_the_bundled_input_check_rejects_lateral_views_synthesized_from_an_image_that_it_accepts():
    torch.manual_seed(0)
    network = InputCheckNetwork.load(ModelSources().film_gate)
    frontal = torch.tensor(build_thumbnail(load_chest_pixels()))[None]
    laterals = (255 * input_check._synthesize_laterals(frontal.expand(50, -1, -1) / 255)).byte()
    assert network.classify_thumbnails(frontal) == [InputCheckResult.CHEST]
    assert set(network.classify_thumbnails(laterals)) == {InputCheckResult.NOT_A_CHEST}


def test_a_missing_column_is_named_in_the_error(tmp_path):
    pq.write_table(pa.table({"split": ["train"]}), tmp_path / "bare.parquet")
    assert (
        "no column image"
        in run_cli("train", "gate", tmp_path / "bare.parquet", "--out", tmp_path / "x", status=2).stderr
    )
