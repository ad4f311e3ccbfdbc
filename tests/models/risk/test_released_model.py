"""The weights file that release a3b14c5 bundled, and the risks that this release computed with it."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import hl7
from tocsin.adapters.inference.local import LocalInference
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.predictor import Predictor

WEIGHTS_PATH = Path(__file__).parent / "released" / "weights.safetensors"
HOURS = [
    {
        "heart_rate": 80 + 8 * hour,
        "systolic_bp": 120 - 6 * hour,
        "respiratory_rate": 16 + 2 * hour,
        "temperature": 37 + 0.4 * hour,
        "creatinine": 1 + 0.2 * hour,
    }
    for hour in range(6)
]
EXPECTED_RISKS = {"sepsis.6h": 0.084283, "mortality.stay": 0.135790, "kidney_injury.24h": 0.383303}


def test_released_weights_give_the_released_risks_in_batch():
    predictor, values = Predictor.load(WEIGHTS_PATH), np.array([[*row.values(), 70] for row in HOURS], np.float32)
    labels = dict.fromkeys(map(Head.parse, EXPECTED_RISKS))
    risks = predictor.predict_risks(Cohort("", [*HOURS[0], "age_years"], values, np.array([0, 6]), np.zeros(1), labels))
    assert predictor.version == "risk-35638749995d"
    assert {head: series[-1] for head, series in risks.items()} == pytest.approx(EXPECTED_RISKS, abs=1e-5)


def test_released_weights_are_served_with_factors_for_every_head(create_harness):
    harness = create_harness(inference=LocalInference(ModelSources(risk_weights=WEIGHTS_PATH)))
    harness.send_inputs(*(hl7.build_results(60 * hour, **row) for hour, row in enumerate(HOURS)))
    details = harness.get_events("risk")[-1]["details"]
    assert all(details[head]["factors"] for head in EXPECTED_RISKS)
