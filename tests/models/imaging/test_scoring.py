import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, matthews_corrcoef, roc_auc_score

from tocsin_models.common import bootstrap
from tocsin_models.imaging.calibration import fit_calibration
from tocsin_models.imaging.embeddings import Embedding, EmbeddingSpace, Prompts, Query
from tocsin_models.imaging.heatmap import compute_similarity_map
from tocsin_models.imaging.preprocessing import Geometry, Orientation, prepare_image
from tocsin_models.imaging.prior_comparison import FindingScore, classify_changes


@given(
    st.sampled_from([Geometry(112, stretch_first=False), Geometry(112, "crop", 128), Geometry(112, "pad")]),
    st.builds(Orientation, st.booleans(), st.booleans(), st.booleans()),
    st.tuples(st.integers(150, 400), st.integers(150, 400)),
    st.tuples(st.floats(-0.3, 0.3), st.floats(-0.3, 0.3)),
)
def test_the_peak_is_in_source_pixel_coordinates(geometry, turn, size, offset):
    x, y = (np.array(size) / 2 + np.array(offset) * min(size)).astype(int)
    stored = np.zeros(size[::-1], np.uint8)
    stored[y - 6 : y + 6, x - 6 : x + 6] = 255
    image = prepare_image(stored, geometry, turn)
    brightness = image.pixels.reshape(28, 4, 28, 4).mean((1, 3)).reshape(-1, 1) / 255
    embedding = Embedding(np.vstack([[0], brightness]), image.frame)
    similarity_map = compute_similarity_map(embedding, Query(np.ones(1), np.zeros(1)), EmbeddingSpace("", geometry, 1))
    assert np.abs(np.subtract(similarity_map.peak, (x, y))).max() < max(size) / 28


def test_storing_an_embedding_changes_no_value_and_takes_a_byte_for_each():
    vectors = np.random.default_rng(0).standard_t(3, (325, 128))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    frame = prepare_image(np.eye(64, dtype=np.uint8), Geometry(28)).frame
    patches = np.rint(127 * vectors[1:] / np.abs(vectors[1:]).max(1, keepdims=True)).astype(np.int8)
    embedding = Embedding.from_quantized(vectors[0], patches, frame)
    assert np.abs(embedding.vectors - vectors).max() < 0.005
    assert np.array_equal(Embedding.unpack(embedding.pack()).vectors, embedding.vectors)
    assert len(embedding.pack()) < 1.01 * vectors.size


def test_prompts_are_normalized_and_paired():
    assert Prompts.from_phrases(" Pleural  Effusion.") == (("pleural effusion",), ("no pleural effusion",), False)
    assert Prompts.from_phrases("No evidence of effusion") == (("effusion",), ("no effusion",), True)
    assert Prompts.from_phrases("nodule", absent=["Clear lungs"]) == (("nodule",), ("clear lungs",), False)


@pytest.mark.parametrize(
    ("scores", "changes"),
    [
        ([0.1, 0.1, 0.5, 0.55, 0.8, 0.5, 0.1], [None, None, "new", "stable", "worse", "better", "better"]),
        ([0.4, 0.44, 0.48, 0.52], [None, "stable", "stable", "worse"]),
    ],
    ids=["each step", "gradual increase"],
)
def test_changes_are_classified_against_the_baseline(scores, changes):
    assert list(classify_changes(FindingScore(score, score >= 0.3) for score in scores)) == changes


def test_the_same_score_on_the_other_side_is_new():
    assert list(classify_changes([FindingScore(0.5, True, 0.2), FindingScore(0.5, True, 0.8)])) == [None, "new"]


def test_calibration_on_an_enriched_sample_gives_true_probabilities():
    generator = np.random.default_rng(0)
    enriched, natural = generator.random(4000) < 0.4, generator.random(200_000) < 0.03
    sample, logits = (0.01 * generator.normal(1.5 * truth) for truth in (enriched, natural))
    calibration = fit_calibration(sample, enriched, "", prevalence=0.03, specificity=0.9)
    scores = calibration.compute_probability(logits)
    assert scores[scores > 0.1].mean() == pytest.approx(natural[scores > 0.1].mean(), rel=0.1)
    assert (scores[~natural] < calibration.threshold).mean() == pytest.approx(0.9, abs=0.015)
    assert fit_calibration(-sample, enriched, "", None, 0.9) is None


def test_bootstrap_metrics_match_scikit_learn():
    generator = np.random.default_rng(0)
    truth = generator.random(200) < 0.3
    scores, weights = generator.normal(truth).round(1), bootstrap.compute_bootstrap_weights(np.arange(200) // 2, 3)
    metrics = bootstrap.compute_classification_metrics(truth, scores > 0.5, weights)
    assert (weights[:, ::2] == weights[:, 1::2]).all()
    for row, auroc in enumerate(bootstrap.compute_auroc(truth, scores, weights)):
        assert auroc == pytest.approx(roc_auc_score(truth, scores, sample_weight=weights[row]))
        assert metrics["f1"][row] == pytest.approx(f1_score(truth, scores > 0.5, sample_weight=weights[row]))
        assert metrics["mcc"][row] == pytest.approx(matthews_corrcoef(truth, scores > 0.5, sample_weight=weights[row]))
