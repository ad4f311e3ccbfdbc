"""Exchanges the live and the candidate image model for every caller, after a promotion."""

from tocsin.adapters.inference.base import Inference, Runtime
from tocsin_schemas.tensors import IMAGING, IMAGING_CANDIDATE, ModelSpec, RequestPriority, Tensors

_EXCHANGED_MODELS = {IMAGING: IMAGING_CANDIDATE, IMAGING_CANDIDATE: IMAGING}


class ExchangedImageModels:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def get_status(self, model: ModelSpec) -> str:
        return self._inference.get_status(_EXCHANGED_MODELS.get(model, model))

    def get_runtime(self, model: ModelSpec) -> Runtime | None:
        return self._inference.get_runtime(_EXCHANGED_MODELS.get(model, model))

    def check_ready(self, model: ModelSpec) -> None:
        self._inference.check_ready(_EXCHANGED_MODELS.get(model, model))

    def infer(
        self,
        model: ModelSpec,
        inputs: Tensors,
        extra_time_s: float = 0,
        priority: RequestPriority = RequestPriority.LIVE,
    ) -> Tensors:
        return self._inference.infer(_EXCHANGED_MODELS.get(model, model), inputs, extra_time_s, priority)
