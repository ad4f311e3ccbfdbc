import lightgbm
import numpy as np
import pytest

from tocsin_models.common.config import ModelSources
from tocsin_models.risk.predictor import Predictor
from tocsin_models.risk.training.boosting import train_booster


def predict_with_lightgbm(trees, features):
    return np.mean([lightgbm.Booster(model_str=text).predict(features, raw_score=True) for text in trees.boosters], 0)


@pytest.mark.parametrize("row_count", [1, 63, 65, 600])
def test_bundled_trees_match_lightgbm_at_split_thresholds(row_count):
    predictor, generator = Predictor.load(ModelSources().risk_weights), np.random.default_rng(row_count)
    for name, trees in predictor.trees.items():
        features = np.full((row_count, len(predictor.spec.tree_inputs[name].inputs)), np.nan, np.float32)
        for row in features:
            tests = generator.integers(len(trees._nodes.thresholds), size=600)
            thresholds = trees._nodes.thresholds[tests]
            row[trees._nodes.test_rows[tests] // 2] = np.where(
                tests % 2, thresholds, np.nextafter(thresholds, np.float32(np.inf))
            )
        # LightGBM treats near-zero and near-infinite thresholds specially.
        features[(np.abs(features) < 1e-30) | (np.abs(features) > 1e30)] = 0
        np.testing.assert_allclose(trees.compute_logits(features), predict_with_lightgbm(trees, features), atol=2e-5)


@pytest.mark.parametrize("is_learnable", [True, False])
def test_effects_sum_to_logit_with_missing_values_unseen_in_training(is_learnable):
    features = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32) * is_learnable
    trees = train_booster((features, (features[:, 1] > 0.5) | (np.arange(300) < 9), np.ones(300)), seed=0)
    features[::3, 1] = np.nan
    logits, *effects = trees.create_explainer(np.eye(3, dtype=np.float32))(features).T
    np.testing.assert_allclose(logits, predict_with_lightgbm(trees, features), atol=2e-5)
    assert np.ptp(logits - sum(effects)) < 1e-4 and (not is_learnable or np.abs(effects).mean(1).argmax() == 1)
