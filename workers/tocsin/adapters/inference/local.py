"""The in-process backend. Each model is loaded on first use."""

import threading
import time

from tocsin.adapters.inference.base import NOT_LOADED, CallStatusTracker, ModelCallFailed, ModelUnavailable, Runtime
from tocsin.common.logging import format_error
from tocsin.common.metrics import INFERENCE_SECONDS
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.serving.registry import Model, load_model
from tocsin_schemas.tensors import IMAGING_CANDIDATE, MODELS, ModelSpec, RequestPriority, Tensors

_LOAD_RETRY_DELAY_S = 60


class LocalInference:
    def __init__(self, sources: ModelSources) -> None:
        self._sources = sources
        self._models: dict[str, Model] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        self._locks = {name: threading.Lock() for name in (*MODELS, IMAGING_CANDIDATE.name)}
        self._call_statuses = CallStatusTracker()

    def get_status(self, model: ModelSpec) -> str:
        if model.name in self._models:
            return self._call_statuses.get_status(model)
        return self._failures.get(model.name, (0, NOT_LOADED))[1]

    def get_runtime(self, model: ModelSpec) -> Runtime | None:
        return self._call_statuses.runtimes.get(model.name)

    def check_ready(self, model: ModelSpec) -> None:
        with self._locks[model.name]:
            if model.name in self._models:
                return
            retry_at, reason = self._failures.get(model.name, (0, ""))
            if time.monotonic() >= retry_at:
                try:
                    self._models[model.name] = load_model(model.name, self._sources)
                    return
                except Exception as error:
                    # Loading involves no patient data, so the exception message is safe to report.
                    cause = str(error).strip().partition("\n")[0]
                    reason = f"the {model.name} model could not be loaded (see the `models` settings): {cause}"
                    self._failures[model.name] = time.monotonic() + _LOAD_RETRY_DELAY_S, reason
            raise ModelUnavailable(reason)

    def infer(
        self,
        model: ModelSpec,
        inputs: Tensors,
        extra_time_s: float = 0,
        priority: RequestPriority = RequestPriority.LIVE,
    ) -> Tensors:
        self.check_ready(model)
        with (
            self._locks[model.name],
            self._call_statuses.record_call(model),
            INFERENCE_SECONDS.labels(model.name).time(),
        ):
            try:
                return self._call_statuses.record_outputs(model, self._models[model.name](inputs))
            except ModelInputError:
                raise
            except Exception as error:
                raise ModelCallFailed(f"the {model.name} model failed ({format_error(error)})", model) from None
