import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from deploy.local.service import find_free_port
from tests.support.images import load_chest_pixels
from tocsin.adapters.inference.base import ModelTimeout, ModelUnavailable
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.local import LocalInference
from tocsin.adapters.inference.notes import request_mentions
from tocsin.adapters.inference.risk import fetch_model_metadata, run_risk_steps
from tocsin.adapters.inference.triton import TritonInference
from tocsin.config.settings import TritonSettings
from tocsin.domain.patients.timeline import Step
from tocsin.domain.policy.rules import Finding
from tocsin_models.common.config import ModelSources
from tocsin_models.common.weights import select_device
from tocsin_models.imaging.embeddings import EmbeddingSpace
from tocsin_models.imaging.input_check_result import InputCheckResult
from tocsin_models.imaging.preprocessing import Geometry, prepare_image
from tocsin_models.risk.cohort import Cohort
from tocsin_models.risk.datasets.physionet import SEPSIS
from tocsin_models.risk.predictor import Predictor
from tocsin_models.serving.repository import write_repository
from tocsin_schemas.mentions import ConditionQuery, MentionRequest
from tocsin_schemas.tensors import IMAGING, NOTES, RISK, RiskModelMetadata


@pytest.fixture(params=["local", "triton"])
def server(request, inference):
    if request.param == "local":
        return inference
    return TritonInference(TritonSettings(url=request.getfixturevalue("triton").url))


def build_step_chain(rows, parent=None):
    steps = [parent or Step(0, 0)]
    for row in rows:
        steps.append(Step(0, 0, parent=steps[-1], row=row))
    return steps[1:]


ROWS = [
    {"heart_rate": 80 + 5 * hour, "respiratory_rate": 15 + hour, "age_years": 60} if hour % 3 else {}
    for hour in range(1, 12)
]


def test_resuming_from_stored_state_equals_scoring_the_full_sequence(server):
    first_steps, metadata = build_step_chain(ROWS[:5]), fetch_model_metadata(server)
    run_risk_steps(server, first_steps, first_steps[-1:], metadata)
    resumed_steps = build_step_chain(ROWS[5:], Step(0, 0, first_steps[-1].state))
    assert run_risk_steps(server, resumed_steps, [], metadata) == metadata

    values = np.array([[row.get(name, np.nan) for name in metadata.columns] for row in ROWS], np.float32)
    cohort = Cohort("", metadata.columns, values, np.array([0, len(ROWS)]), np.zeros(1), {SEPSIS: None})
    expected = Predictor.load(ModelSources().risk_weights).predict_risks(cohort)["sepsis.6h"]
    head_index = list(metadata.heads).index("sepsis.6h")
    assert [step.outputs[head_index][0] for step in first_steps + resumed_steps] == pytest.approx(expected, abs=1e-5)


def test_states_of_another_version_are_refused(server):
    steps, metadata = build_step_chain(ROWS, Step(0, 0, bytes(8))), fetch_model_metadata(server)
    assert (
        run_risk_steps(
            server, steps, steps, RiskModelMetadata(version="older", columns=["heart_rate"], heads={}, factors=[])
        )
        == metadata
    )
    assert not any(step.outputs is not None or step.state for step in steps)


def test_image_scores_are_independent_of_batch_and_other_findings(server, inference, backbones):
    def compute_scores(backend, images, **prompts):
        client = create_image_client(backend)
        scorer = FindingScorer(client, {name: Finding(prompts=[text]) for name, text in prompts.items()})
        space = scorer.prompts.space
        results = client.embed_images([prepare_image(image, space.geometry) for image in images], space)
        return (
            [scorer.compute_scores(result.embedding) for result in results],
            [result.input_check for result in results],
            scorer.version,
        )

    (single_scores,), _, version = compute_scores(inference, [load_chest_pixels()], a="effusion")
    batch_scores, verdicts, served_version = compute_scores(
        server, [load_chest_pixels()[::-1], load_chest_pixels()], b="épanchement 肺", a="Effusion"
    )
    assert served_version == version and verdicts == [InputCheckResult.ROTATED, InputCheckResult.CHEST]
    assert batch_scores[1]["a"] == pytest.approx(single_scores["a"], abs=2e-3)
    assert batch_scores[0] != batch_scores[1]


def test_images_prepared_for_another_model_are_rejected(server, backbones):
    other_space = EmbeddingSpace("another", Geometry(96), 1)
    with pytest.raises(ModelUnavailable, match="replaced"):
        create_image_client(server).embed_images(
            [prepare_image(load_chest_pixels(), other_space.geometry)], other_space
        )


def test_each_text_has_its_own_mentions(server, backbones):
    conditions = {"tamponade": ConditionQuery(), "bowel_perforation": ConditionQuery()}
    texts = ["Echo shows tamponade.", "", "No tamponade. CT shows perforated bowel."]
    response = request_mentions(server, MentionRequest(texts=texts, conditions=conditions))
    assert [[(mention.condition, mention.assertion) for mention in mentions] for mentions in response.mentions] == [
        [("tamponade", "present")],
        [],
        [("tamponade", "negated"), ("bowel_perforation", "present")],
    ]
    assert response.model_version.startswith("notes-")
    assert server.get_status(NOTES) == "ok"


def test_triton_skips_the_calls_that_have_timed_out(triton):
    """Measured in CPU time, which does not depend on the machine's load."""
    long_timeout, short_timeout = (
        TritonInference(TritonSettings(url=triton.url, timeout_s=seconds)) for seconds in (300, 0.03)
    )
    image = prepare_image(load_chest_pixels(), create_image_client(long_timeout).embed_prompts({}).space.geometry)
    inputs = {"pixels": np.stack([image.pixels] * 8), "thumbnails": np.stack([image.thumbnail] * 8)}

    def read_cpu_ticks():
        stubs = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(triton.pid)], text=True).split()
        return sum(int(Path(f"/proc/{pid}/stat").read_text().split()[13]) for pid in stubs)

    start = read_cpu_ticks()
    long_timeout.infer(IMAGING, inputs)
    after_first_call = read_cpu_ticks()
    for _ in range(12):
        with suppress(ModelTimeout):
            short_timeout.infer(IMAGING, inputs)
    long_timeout.infer(IMAGING, inputs)
    assert read_cpu_ticks() - after_first_call < 8 * (after_first_call - start)


def test_unreachable_triton_is_an_outage():
    server = TritonInference(TritonSettings(url=f"127.0.0.1:{find_free_port()}"))
    assert "(unreachable" in server.get_status(RISK)
    with pytest.raises(ModelUnavailable):
        fetch_model_metadata(server)


def test_backbone_without_tokenizer_files_is_an_outage(backbones, tmp_path):
    from transformers import AutoModel

    AutoModel.from_pretrained(ModelSources().text_tower, local_files_only=True).save_pretrained(tmp_path)
    server = LocalInference(ModelSources(text_tower=str(tmp_path), image_tower=str(tmp_path / "absent")))
    for model in (NOTES, IMAGING):
        with pytest.raises(ModelUnavailable, match="could not be loaded"):
            server.check_ready(model)


def test_the_image_model_reports_its_device_and_precision(server, backbones):
    create_image_client(server).embed_prompts({})
    device, precision = server.get_runtime(IMAGING)
    assert device == select_device().type and precision in ("float32", "float16", "bfloat16")
    assert server.get_runtime(RISK) is None


def test_a_required_gpu_is_never_replaced_by_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    sources = ModelSources(device="gpu")
    with pytest.raises(ModelUnavailable, match="finds no usable GPU"):
        LocalInference(sources).check_ready(IMAGING)
    write_repository(tmp_path, sources)
    gpu_models = {path.parent.name for path in tmp_path.glob("*/config.pbtxt") if "KIND_GPU" in path.read_text()}
    assert gpu_models == {"film", "notes"}
