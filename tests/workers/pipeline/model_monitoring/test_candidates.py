"""A candidate model: scored in shadow, promoted and rolled back."""

from dataclasses import replace

import pytest

from tests.support import hl7
from tests.support.images import build_dicom
from tests.support.paths import RELEASED_IMAGE_MODEL
from tocsin.adapters.inference.imaging import create_image_client
from tocsin.adapters.inference.local import LocalInference
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.pipeline.model_monitoring.coverage import check_model_coverage
from tocsin.pipeline.promotions import apply_promotions
from tocsin.runtime.factory import create_shadow_scoring_stage
from tocsin.runtime.replay import ReplayRunner
from tocsin.store.charts import load_hourly_snapshots
from tocsin.store.images import iterate_scored_images
from tocsin.tools.audit_replay.alert import replay_alert
from tocsin.tools.promotion import list_model_roles, promote_candidate, roll_back_promotion
from tocsin_models.common.config import BUNDLED_RISK_WEIGHTS, ModelSources
from tocsin_models.imaging.calibration import build_calibration_key
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.risk.predictor import Predictor
from tocsin_schemas.tensors import IMAGING, IMAGING_CANDIDATE

STAY = [hl7.build_results(60 * hour, **(hl7.SEPTIC_VITALS if hour > 5 else hl7.NORMAL_VITALS)) for hour in range(10)]
RELEASED_RISK_WEIGHTS = RELEASED_IMAGE_MODEL.parents[1] / "risk" / "released" / "weights.safetensors"
NO_FINDINGS = {name: {"enabled": False} for name in Settings().policy.findings}


@pytest.fixture(scope="module")
def served():
    """The released models are the candidates. That risk model has sepsis, mortality and kidney injury only."""
    sources = ModelSources(risk_candidate=RELEASED_RISK_WEIGHTS, imaging_candidate=str(RELEASED_IMAGE_MODEL))
    return sources, LocalInference(sources)


@pytest.fixture(scope="module")
def risk_versions():
    return [Predictor.load(path).version for path in (BUNDLED_RISK_WEIGHTS, RELEASED_RISK_WEIGHTS)]


def build_thresholds(version, **changes):
    return {name: {"threshold": 0.01, "made_for": version, **changes} for name in ("sepsis", "kidney_injury")}


def switch_models(harness, configured_context):
    """Do what a worker does when it finds that the promotions have changed."""
    clock = harness.replay.clock
    harness.replay.close()
    harness.replay = ReplayRunner(apply_promotions(configured_context), harness._collect_event)
    harness.replay.clock.advance_to(clock.now())


def test_a_sites_model_leaves_the_other_outcomes_to_the_bundled_one(create_harness, risk_versions):
    bundled = create_harness().send_inputs(*STAY).get_events("risk")[-1]
    inference = LocalInference(ModelSources(risk_weights=(RELEASED_RISK_WEIGHTS,)))
    combined = create_harness(inference=inference).send_inputs(*STAY).get_events("risk")[-1]
    assert combined["model_version"] == "+".join(sorted(risk_versions))
    assert combined["risks"]["sepsis"].keys() == {"6h"} and combined["risks"]["sepsis"] != bundled["risks"]["sepsis"]
    assert combined["risks"]["hypotension"] == pytest.approx(bundled["risks"]["hypotension"], abs=1e-5)
    assert combined["details"]["hypotension.6h"] == bundled["details"]["hypotension.6h"]


def test_a_risk_candidate_changes_nothing_until_promoted_and_leaves_no_gap(create_harness, served, risk_versions):
    (sources, inference), (live_version, candidate_version) = served, risk_versions
    expected = create_harness().send_inputs(*STAY).get_events("risk")
    alone = create_harness(inference=LocalInference(ModelSources(risk_weights=RELEASED_RISK_WEIGHTS)))
    expected_promoted = alone.send_inputs(*STAY).get_events("risk")
    harness = create_harness(
        inference=inference, models=sources, candidate={"risks": build_thresholds(candidate_version)}
    )
    context = harness.context

    harness.send_inputs(*STAY[:6])
    assert not harness.get_alert_history("sepsis")
    promote_candidate(context, "risk", "engineer")
    switch_models(harness, context)
    harness.send_inputs(*STAY[6:8])
    roll_back_promotion(context, "risk", "engineer")
    switch_models(harness, context)
    harness.send_inputs(*STAY[8:])

    for event, source in zip(
        harness.get_events("risk"), [*expected[:6], *expected_promoted[6:8], *expected[8:]], strict=True
    ):
        assert (event["status"], event["model_version"]) == ("scored", source["model_version"])
        assert event["risks"]["sepsis"] == pytest.approx(source["risks"]["sepsis"], abs=1e-5)
    raised = next(event for event in harness.get_events("alert.raised") if event["condition"] == "sepsis")
    assert raised["evidence"][0]["model_version"] == candidate_version and "threshold 1.0%" in raised["reasons"][0]
    assert replay_alert(context, raised["alert_id"])["differences"] == []
    with harness.database.read() as transaction:
        snapshots = load_hourly_snapshots(transaction, ["GH/1"], 0)
    for version, events in ((live_version, expected), (candidate_version, expected_promoted)):
        stored_risks = [snapshot.compared_risks[version]["sepsis.6h"] for snapshot in snapshots]
        assert stored_risks == pytest.approx([event["risks"]["sepsis"]["6h"] for event in events[:-1]], abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"made_for": "risk-other"}, {}, "calibrate risk --candidate"),
        ({"calibrated": False}, {"risks": {"sepsis": {"calibrated": True}}}, "sepsis would stop paging"),
        ({"horizon": "12h"}, {}, "no risk model predicts kidney_injury.12h"),
        ({}, {"units": {"ICU": {"risks": {"sepsis": {"threshold": 0.5}}}}}, "units.ICU.risks.sepsis has a threshold"),
    ],
)
def test_a_promotion_that_would_lose_alerts_is_refused(
    create_harness, served, risk_versions, changes, settings, message
):
    candidate = {"risks": build_thresholds(risk_versions[1], **changes)}
    context = create_harness(inference=served[1], models=served[0], candidate=candidate, **settings).context
    with pytest.raises(SetupError, match=message):
        promote_candidate(context, "risk", "engineer")
    with pytest.raises(SetupError, match="no risk model is promoted"):
        roll_back_promotion(context, "risk", "engineer")


def test_a_promotion_does_not_apply_to_a_later_candidate(create_harness, served, risk_versions):
    candidate = {"risks": build_thresholds(risk_versions[1])}
    context = create_harness(inference=served[1], models=served[0], candidate=candidate).context
    promote_candidate(context, "risk", "engineer")
    assert apply_promotions(context).settings.policy.risks["sepsis"].threshold == 0.01
    later_settings = Settings(candidate={"risks": build_thresholds("risk-later")})
    assert apply_promotions(replace(context, settings=later_settings)).settings.policy == Settings().policy


def test_an_image_candidate_is_scored_in_shadow_and_changes_roles(create_harness, served, backbones):
    sources, inference = served
    live_version, candidate_version = (
        create_image_client(inference, model).embed_prompts({}).space.version for model in (IMAGING, IMAGING_CANDIDATE)
    )

    def build_findings(version):
        made_for = build_calibration_key(version, Prompts.from_phrases("pneumothorax"))
        calibration = {"slope": 0.5, "intercept": -2, "made_for": made_for, "threshold": 1e-4}
        return {"pneumothorax": {"calibrated": True, "calibration": calibration}}

    harness = create_harness(
        inference=inference,
        mode="live",
        models=sources,
        findings=NO_FINDINGS | build_findings(live_version),
        candidate={"findings": build_findings(candidate_version)},
    )
    context = harness.context
    harness.send_inputs(build_dicom(SOPInstanceUID="1.1", StudyInstanceUID="1", PatientID="1"))
    promote_candidate(context, "imaging", "engineer")
    stage = create_shadow_scoring_stage(context)
    assert stage.process_batch() and not stage.process_batch()
    switch_models(harness, context)
    harness.send_inputs(build_dicom(minutes=5, SOPInstanceUID="2.1", StudyInstanceUID="2", PatientID="2"))
    assert create_shadow_scoring_stage(apply_promotions(context)).process_batch()

    (page,) = iterate_scored_images(harness.database)
    versions = [(row.model_version, row.shadow_model_version) for _, row in page]
    assert versions == [(live_version, candidate_version), (candidate_version, live_version)]
    assert [(event["mode"], event["page"]) for event in harness.get_events("alert.raised")] == [("live", True)] * 2
    roles = {row["version"]: row["live"] for row in list_model_roles(context) if row["kind"] == "imaging"}
    assert roles == {live_version: [], candidate_version: ["pneumothorax"]}
    # An image that one worker scores before it sees a change is still decided correctly by another one that has.
    for promotions in ({}, {"imaging": candidate_version}):
        policy = apply_promotions(context, promotions).settings.policy
        for version in (live_version, candidate_version):
            assert policy.get_positive_findings({"pneumothorax": 0.01}, version) == ["pneumothorax"]


@pytest.mark.parametrize(
    ("settings", "role", "message"),
    [
        ({"risks": {"bleeding": {"threshold": 0.1}}}, "risk", "no risk model predicts bleeding.6h"),
        ({"units": {"ICU": {"risks": {"sepsis": {"horizon": "3h"}}}}}, "risk", "no risk model predicts sepsis.3h"),
        ({"findings": {"rib fracture": {}}}, "imaging", "findings.rib fracture: .* cannot be assessed"),
    ],
)
def test_an_enabled_condition_without_a_model_stops_the_worker_of_its_lane(
    inference, backbones, settings, role, message
):
    check_model_coverage(Settings(**settings), inference, ["notes"])
    with pytest.raises(SetupError, match=message):
        check_model_coverage(Settings(**settings), inference, [role])
