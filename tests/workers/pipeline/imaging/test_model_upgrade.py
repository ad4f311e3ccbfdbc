"""A database whose images an earlier model scored, opened with another model."""

import time
import tomllib
from functools import partial

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from tests.support import hl7
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom, build_effusion_pixels, load_chest_pixels
from tests.support.paths import RELEASED_IMAGE_MODEL
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.local import LocalInference
from tocsin.config.settings import Settings
from tocsin.store.tables import embeddings
from tocsin.tools.doctor.service_checks import _check_thresholds
from tocsin.tools.image_rescoring import rescore_images
from tocsin.tools.image_search import search_images
from tocsin.web.views.images import compute_grounding_view
from tocsin.web.views.worklist import load_study_view
from tocsin_models.common.config import ModelSources
from tocsin_models.common.weights import load_weights, save_weights
from tocsin_models.imaging.calibration import build_calibration_key
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.encoders.bundled import HEADS_FILE, BundledEncoder, load_backbones
from tocsin_models.imaging.language.vocabulary import Vocabulary
from tocsin_models.imaging.network import Heads

pytestmark = pytest.mark.usefixtures("backbones")
CALIBRATION = {"slope": 0.5, "intercept": -2}
DISABLED = {name: {"enabled": False} for name in Settings().policy.findings}
UIDS = {"StudyInstanceUID": "1.2", "SOPInstanceUID": "1.2.3"}
NOW_MINUTES = int(time.time() - hl7.START.timestamp()) // 60


def build_findings(model_version, **thresholds):
    """Each threshold goes into a calibration, so that it applies to that model alone."""
    return DISABLED | {
        name: {
            "calibration": CALIBRATION
            | {"made_for": build_calibration_key(model_version, Prompts.from_phrases(name)), "threshold": threshold}
        }
        for name, threshold in thresholds.items()
    }


@pytest.fixture(scope="module")
def earlier_inference(tmp_path_factory):
    """The released heads, with metadata that makes their version differ from that of any bundled model."""
    directory, weights = tmp_path_factory.mktemp("earlier"), load_weights(RELEASED_IMAGE_MODEL / HEADS_FILE)
    save_weights(directory / HEADS_FILE, torch.nn.Module(), weights.config | {"name": "earlier"}, weights.tensors)
    return LocalInference(ModelSources(imaging=str(directory)))


@pytest.fixture
def open_with_model(create_harness, database_url):
    def open_pipeline(inference, **thresholds):
        findings = build_findings(create_image_client(inference).embed_prompts({}).space.version, **thresholds)
        return create_harness(database_url, inference, findings=findings)

    return open_pipeline


@pytest.fixture
def open_earlier(open_with_model, earlier_inference):
    return partial(open_with_model, earlier_inference)


@pytest.fixture
def open_upgraded(open_with_model, inference):
    return partial(open_with_model, inference)


def test_an_open_alert_and_its_worklist_tier_survive_the_upgrade_and_rescoring(open_earlier, open_upgraded):
    earlier = open_earlier(pneumothorax=0.01).send_inputs(build_dicom(minutes=NOW_MINUTES - 60, **UIDS))
    assert earlier.get_alert_transitions("pneumothorax") == ["raised"]
    assert earlier.get_events("study")[0]["findings"]["pneumothorax"] < 0.5

    upgraded = open_upgraded(pneumothorax=1)
    upgraded.send_inputs(
        build_dicom(minutes=NOW_MINUTES - 30), hl7.build_order(study_uid="1.2", minutes=NOW_MINUTES - 20)
    )
    assert rescore_images(upgraded.context) == {"open_alert": 1, "up_to_date": 1}
    upgraded.replay.run_until_idle()
    assert upgraded.get_alert_transitions("pneumothorax") == []
    database, policy = upgraded.database, upgraded.settings.policy
    view = load_study_view(database, policy, time.time(), "1.2")
    assert view["tier"] == "critical" and view["films"][0]["findings"][0]["is_positive"]
    grounding = compute_grounding_view(database, upgraded.context.inference, policy.findings, "1.2.3", "effusion")
    assert grounding["heat_map"]["width"] == load_chest_pixels().shape[1]


def test_rescoring_replaces_scores_and_alerts_only_for_newly_positive_findings(
    open_earlier, open_upgraded, create_harness
):
    image = build_dicom(build_effusion_pixels("left")[:, ::-1], NOW_MINUTES - 60, PatientOrientation=["R", "F"], **UIDS)
    open_earlier(pneumothorax=0.01, effusion=1).send_inputs(image).submit_action("resolve", NOW_MINUTES - 50)

    upgraded = open_upgraded(pneumothorax=1e-6, effusion=1e-6)
    assert rescore_images(upgraded.context) == {"rescored": 1}
    assert rescore_images(upgraded.context) == {"up_to_date": 1}
    upgraded.replay.run_until_idle()
    assert upgraded.get_alert_history() == [("raised", "GH/1", "effusion")]
    heat_map = upgraded.get_events("alert")[0]["evidence"][0]["heat_map"]
    assert heat_map["peak"][0] < heat_map["width"] / 2

    (event,) = upgraded.get_events("study")
    (expected,) = (
        create_harness(findings=DISABLED | upgraded.settings.policy.findings).send_inputs(image).get_events("study")
    )
    assert event["model_version"] == expected["model_version"]
    assert event["findings"] == pytest.approx(expected["findings"], abs=0.05)


def test_rescoring_does_not_repeat_a_resolved_alert(open_earlier, open_upgraded):
    open_earlier(pneumothorax=0.01).send_inputs(build_dicom(minutes=NOW_MINUTES - 600)).submit_action(
        "resolve", NOW_MINUTES - 590
    )
    upgraded = open_upgraded(pneumothorax=1e-6)
    assert rescore_images(upgraded.context) == {"rescored": 1}
    upgraded.replay.run_until_idle()
    assert upgraded.get_alert_history() == [] and len(upgraded.get_events("study.scored")) == 1


def test_an_image_with_an_unreadable_preview_is_counted_and_keeps_its_scores(open_earlier, open_upgraded):
    open_earlier(pneumothorax=1).send_inputs(build_dicom())
    upgraded = open_upgraded(pneumothorax=1)
    with upgraded.database.write() as transaction:
        transaction.execute(embeddings.update().values(preview=b"truncated"))
    assert rescore_images(upgraded.context) == {"other_model": 1}


def create_unrelated_inference(directory):
    """A model with random weights, and another backbone and patch grid than the released one."""
    torch.manual_seed(0)
    config = Dinov2Config(image_size=252, patch_size=42, hidden_size=32, num_hidden_layers=2, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(directory / "image_tower")
    image_backbone, text_backbone = load_backbones(directory, ModelSources())
    side_px = image_backbone.side_px
    _, patch_count, feature_count = image_backbone(torch.zeros(1, side_px, side_px, dtype=torch.uint8)).shape
    heads = Heads(feature_count, round(patch_count**0.5), text_backbone.word_embeddings.shape[1])
    torch.nn.init.normal_(heads.film.components)
    vocabulary = Vocabulary({name: [name] for name in DISABLED})
    BundledEncoder(heads, image_backbone, text_backbone, vocabulary=vocabulary).save_heads(directory)
    return LocalInference(ModelSources(imaging=str(directory)))


def test_the_released_models_data_and_calibration_open_with_an_unrelated_model(create_harness, tmp_path):
    url = f"sqlite:///{tmp_path}/upgraded.db"
    findings = tomllib.loads((RELEASED_IMAGE_MODEL / "calibration.toml").read_text())["findings"]
    findings["pneumothorax"]["calibration"]["threshold"] = 1e-4
    released = create_harness(url, LocalInference(ModelSources(imaging=str(RELEASED_IMAGE_MODEL))), findings=findings)
    released.send_inputs(build_dicom(minutes=NOW_MINUTES - 60, **UIDS), build_dicom(PatientID="2"))
    released.submit_action("acknowledge", NOW_MINUTES - 50, "pneumothorax")
    open_alert_count = len({event["patient"] for event in released.get_events("alert.raised")})

    upgraded = create_harness(url, create_unrelated_inference(tmp_path / "model"), findings=findings)
    database, policy = upgraded.database, upgraded.settings.policy
    scorer = FindingScorer(create_image_client(upgraded.context.inference), policy.findings)
    assert search_images(database, scorer, "effusion", 5) == ([], 2)
    assert rescore_images(upgraded.context)["open_alert"] == open_alert_count > 0
    assert len(search_images(database, scorer, "effusion", 5)[0]) == 2
    assert load_study_view(database, policy, time.time(), "1.2")["tier"] == "critical"
    upgraded.replay.run_until_idle()
    assert upgraded.get_alert_transitions("pneumothorax") == []

    upgraded.send_inputs(*(hl7.build_adt("A03", NOW_MINUTES - 10, patient) for patient in "12"))
    rescore_images(upgraded.context)
    assert rescore_images(upgraded.context) == {"up_to_date": 2}
    upgraded.replay.run_until_idle()
    events = upgraded.get_events("study.scored")
    assert [(event["model_version"], "not_calibrated" in event["flags"]) for event in events] == [
        (scorer.version, True)
    ] * 2


def test_a_finding_that_the_model_cannot_assess_never_alerts_and_loses_its_stored_score(
    create_harness, inference, tmp_path, monkeypatch
):
    url, findings = f"sqlite:///{tmp_path}/upgraded.db", ALWAYS_PNEUMOTHORAX | {"rib_fracture": {"threshold": 1e-6}}
    with monkeypatch.context() as patch:
        # Release 0.1.0 scored every phrase.
        patch.setattr(BundledEncoder, "find_refusals", lambda *_: [])
        earlier = create_harness(url, inference, findings=findings).send_inputs(build_dicom(minutes=NOW_MINUTES - 60))
    assert earlier.get_alert_transitions("rib_fracture") == ["raised"]

    upgraded = create_harness(url, inference, findings=findings)
    upgraded.send_inputs(build_dicom(minutes=NOW_MINUTES - 30, PatientID="2", **UIDS))
    assert rescore_images(upgraded.context) == {"rescored": 1, "up_to_date": 1}
    upgraded.replay.run_until_idle()
    assert upgraded.get_alert_history("rib_fracture") == [("retracted", "GH/1", "rib_fracture")]
    assert [list(event["findings"]) for event in upgraded.get_events("study")] == [["pneumothorax"]] * 2
    view = compute_grounding_view(upgraded.database, inference, {}, "1.2.3", "rib fracture")
    assert (view["score"], view["heat_map"], len(view["nearest"])) == (None, None, 3) and "rib" in view["reason"]


def test_doctor_names_a_finding_that_the_model_cannot_assess(inference):
    policy = Settings(findings=DISABLED | {"rib_fracture": {}}).policy
    (result,) = _check_thresholds(inference, {"film": "any"}, policy)
    assert (result.check, result.status) == ("film findings", "fault") and "rib_fracture gets no score" in result.detail
