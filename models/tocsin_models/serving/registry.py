"""Registry of the models by name. Each is imported lazily, because the imports take seconds."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name

from tocsin_models.common.config import ONNX_MANIFEST_FILE, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.malloc_tuning import raise_mmap_threshold
from tocsin_schemas.tensors import DIAGNOSIS, IMAGING, IMAGING_CANDIDATE, NOTES, RISK, SUMMARY, Tensors

Model = Callable[[Tensors], Tensors]

_MODEL_CLASS_PATHS = {
    RISK.name: "tocsin_models.risk.model:RiskModel",
    IMAGING.name: "tocsin_models.imaging.model:ImagingModel",
    NOTES.name: "tocsin_models.complications.model:NotesModel",
    DIAGNOSIS.name: "tocsin_models.diagnosis.model:DiagnosisModel",
    SUMMARY.name: "tocsin_models.summary.model:SummaryModel",
}
GPU_MODEL_NAMES = (IMAGING.name, IMAGING_CANDIDATE.name, NOTES.name)
"""The models that have a transformer, which runs on a GPU if there is one."""
# transformers replaces its entry in `sys.modules` during import, so a concurrent import would get the stale module.
_transformers_import_lock = threading.Lock()


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise ModelInputError(
            f"models.device is gpu, but torch {torch.__version__} (CUDA {torch.version.cuda}) finds no usable GPU"
        )


def is_onnx_model(sources: ModelSources) -> bool:
    return Path(sources.imaging, ONNX_MANIFEST_FILE).is_file()


def load_model(name: str, sources: ModelSources) -> Model:
    if name == IMAGING_CANDIDATE.name:
        if sources.imaging_candidate is None:
            raise ModelInputError("models.imaging_candidate is not set")
        return load_model(IMAGING.name, sources.model_copy(update={"imaging": sources.imaging_candidate}))
    if name == IMAGING.name and is_onnx_model(sources):
        from tocsin_models.imaging.onnx.model import OnnxImagingModel

        return OnnxImagingModel.load(sources)
    with _transformers_import_lock if name in GPU_MODEL_NAMES else nullcontext():
        model_class = resolve_name(_MODEL_CLASS_PATHS[name])
    if sources.device == "gpu" and name in GPU_MODEL_NAMES:
        _require_gpu()
    raise_mmap_threshold()
    model: Model = model_class(sources)
    return model
