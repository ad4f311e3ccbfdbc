from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from tests.support import hl7
from tests.support.images import build_dicom
from tocsin.adapters.inference.imaging import create_image_client
from tocsin.config.settings import Settings
from tocsin.domain.drift import Agreement, Distribution, DriftReference, compare_agreement, compare_distribution
from tocsin.pipeline.model_monitoring.drift import update_drift
from tocsin.pipeline.problems import find_work_problems
from tocsin.store.model_monitoring import load_drift_results
from tocsin.tools.demo.scenarios import build_stay_messages
from tocsin.tools.risk_calibration import build_drift_reference, score_members
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.datasets.physionet import read_physionet_2019
from tocsin_models.risk.members import load_members


def measure_drift(harness, references):
    settings = harness.settings.model_copy(update={"drift_references": references})
    update_drift(replace(harness.context, settings=settings))
    with harness.database.read() as transaction:
        problems = [problem.detail for problem in find_work_problems(transaction)]
        return {(result.kind, result.name): result for result in load_drift_results(transaction)}, problems


def test_a_shift_counts_only_with_enough_patients():
    generator = np.random.default_rng(0)
    reference = Distribution.from_values(generator.normal(80, 15, 5000), 200)
    same, shifted = (generator.normal(mean, 15, 2000) for mean in (80, 90))
    assert not compare_distribution(reference, same, 200)[1]
    assert compare_distribution(reference, shifted, 200)[1] and not compare_distribution(reference, shifted, 20)[1]


def test_charted_values_fall_in_the_same_bins_in_float32_and_float64():
    temperatures = [36.1, 36.6, 36.6, 36.8, 37.2, 37.2, 37.9] * 20
    reference = Distribution.from_values(np.array(temperatures, np.float32), 100)
    assert compare_distribution(reference, temperatures, 100) == (0, False)


@pytest.mark.parametrize(
    ("true_positives", "positives", "is_drifting"), [(40, 100, True), (2, 5, False), (99, 100, False)]
)
def test_only_a_certain_loss_of_agreement_is_drift(true_positives, positives, is_drifting):
    reference = Agreement(positives=100, true_positives=80, negatives=900, true_negatives=855)
    recent = Agreement(positives=positives, true_positives=true_positives, negatives=0, true_negatives=0)
    assert [(kind, flag) for kind, _, flag in compare_agreement(reference, recent)] == [("sensitivity", is_drifting)]


def test_real_stays_drift_only_after_a_device_changes(create_harness, shared_data):
    table = shared_data / "icu" / "sepsis2019_hourly.parquet"
    scores = score_members(load_members(ModelSources()), [table], "val", "hospital=A")
    references = {version: build_drift_reference(scored) for version, scored in scores.items()}
    # The table starts with hospital A.
    stays = list(islice(read_physionet_2019(table, "test").iter_records(), 40))

    def send_stays(spo2_offset):
        payloads = []
        for stay in stays:
            hours = [row | {"spo2": row["spo2"] + spo2_offset} if "spo2" in row else row for row in stay.hours[:48]]
            messages = build_stay_messages(stay._replace(hours=hours), "ICU^1", hl7.START.timestamp())
            payloads.append(b"\r".join(payload for _, payload in messages))
        return create_harness().send_inputs(*payloads)

    results, problems = measure_drift(send_stays(0), references)
    assert {("input", "spo2"), ("score", "sepsis.6h")} <= results.keys() and problems == []
    results, problems = measure_drift(send_stays(-3), references)
    assert results["input", "spo2"].is_drifting and not results["input", "heart_rate"].is_drifting
    assert "spo2 values" in problems[0]


def test_agreement_is_measured_against_final_reports(harness, inference, backbones):
    version = create_image_client(inference).embed_prompts({}).space.version
    for index in range(3):
        image = build_dicom(SOPInstanceUID=f"1.{index}", StudyInstanceUID=f"2.{index}", AccessionNumber=f"A{index}")
        harness.send_inputs(image, hl7.build_report("IMPRESSION: Right pleural effusion.", 30, accession=f"A{index}"))
    assert not harness.get_alert_history("effusion") and len(harness.get_events("study.scored")) == 3
    agreement = Agreement(positives=100, true_positives=90, negatives=100, true_negatives=95)
    references = {version: DriftReference(agreement=dict.fromkeys(Settings().policy.findings, agreement))}
    results, problems = measure_drift(harness, references)
    assert results["sensitivity", "effusion"][3:] == (-0.9, True) and ("specificity", "effusion") not in results
    assert "effusion sensitivity against reports" in problems[0]
    assert measure_drift(harness, {}) == ({}, [])
