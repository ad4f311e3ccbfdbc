"""Creates the Triton backend if `triton.url` is set, and otherwise the in-process backend."""

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.local import LocalInference
from tocsin.config.settings import Settings


def create_inference(settings: Settings) -> Inference:
    if settings.triton.url:
        from tocsin.adapters.inference.triton import TritonInference

        return TritonInference(settings.triton)
    return LocalInference(settings.models)
