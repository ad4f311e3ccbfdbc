import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from deploy.local.triton import Triton
from tests.support.images import load_chest_pixels
from tests.support.services import run_test_service
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.local import LocalInference
from tocsin.adapters.inference.triton import TritonInference
from tocsin.config.settings import TritonSettings
from tocsin.domain.policy.rules import Finding
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.onnx.cache import select_fast_start
from tocsin_models.imaging.preprocessing import prepare_image
from tocsin_models.serving.repository import write_repository
from tocsin_schemas.tensors import IMAGING

# NVIDIA's wheel has only the Python backend, so each graph runs in that, under its exported configuration.
GRAPH_BACKEND = """
from pathlib import Path
from tocsin_models.imaging.onnx.model import load_graph
from tocsin_models.serving import backend

class TritonPythonModel(backend.TritonPythonModel):
    def initialize(self, arguments):
        self._is_batched, self._model = False, load_graph(Path(__file__).with_name("model.onnx"))
"""


@pytest.fixture(scope="module")
def exported(backbones):
    sources = select_fast_start(ModelSources())
    assert sources.imaging != "bundled"
    return sources


def check_equal_results(backend, reference_backend):
    def compute_results(inference):
        client = create_image_client(inference)
        phrases = ("effusion", "large left pneumothorax", "no edema", "efusion", "mass " * 300)
        scorer = FindingScorer(client, dict.fromkeys(phrases, Finding()))
        space = scorer.prompts.space
        images = [prepare_image(pixels, space.geometry) for pixels in (load_chest_pixels(), load_chest_pixels()[::-1])]
        results = client.embed_images(images, space)
        scores = [list(scorer.compute_scores(result.embedding).values()) for result in results]
        return scores, space, scorer.prompts.refusals, [result.input_check for result in results]

    (scores, *details), (expected_scores, *expected_details) = map(compute_results, (backend, reference_backend))
    assert details == expected_details and len(details[1]) == 2
    np.testing.assert_allclose(
        scores, expected_scores, atol=1e-2 if reference_backend.get_runtime(IMAGING).precision != "float32" else 5e-4
    )
    assert backend.get_runtime(IMAGING) == ("cpu", "float32")


def test_the_exported_model_gives_the_scores_and_refusals_of_torch(exported, inference):
    check_equal_results(LocalInference(exported), inference)


def test_scoring_with_the_export_imports_no_torch_and_disables_telemetry(exported, tmp_path):
    script = """
import atexit, os, sys
from tocsin.cli import main
atexit.register(lambda: print("torch" in sys.modules, "onnxruntime" in sys.modules, os.getenv("ORT_DISABLE_TELEMETRY")))
main()
"""
    (tmp_path / "empty.png").touch()
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output([sys.executable, "-c", script, "score", tmp_path], text=True, env=environment)
    assert output.split()[-3:] == ["False", "True", "1"]


def test_an_unwritable_cache_leaves_the_model_on_torch(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert select_fast_start(ModelSources()) == ModelSources()


def test_triton_serves_the_exported_graphs_through_the_image_model(exported, inference, monkeypatch, tmp_path_factory):
    def write_image_models(directory, sources):
        write_repository(directory, sources, use_onnx=True)
        for path in directory.iterdir():
            config = (path / "config.pbtxt").read_text()
            if 'backend: "onnxruntime"' in config:
                (path / "config.pbtxt").write_text(config.replace("onnxruntime", "python"))
                (path / "1" / "model.py").write_text(GRAPH_BACKEND)
            elif path.name != IMAGING.name:
                shutil.rmtree(path)
        assert sorted(path.name for path in directory.iterdir()) == ["film", "film_image", "film_text"]

    monkeypatch.setattr("deploy.local.triton.write_repository", write_image_models)
    with run_test_service(Triton, tmp_path_factory, sources=exported) as triton:
        check_equal_results(TritonInference(TritonSettings(url=triton.url)), inference)
