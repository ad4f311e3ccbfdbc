"""The interface of an inference backend, and its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from tocsin.common.errors import UnavailableError
from tocsin_schemas.tensors import ModelSpec, RequestPriority, Tensors, unpack_texts

NOT_LOADED = "not loaded yet"


class ModelUnavailable(UnavailableError):
    """The model cannot be called now. The work stays queued for a retry."""

    def __init__(self, message: str, model: ModelSpec | None = None) -> None:
        super().__init__(message)
        self.model = model


class ModelTimeout(ModelUnavailable):
    """The call exceeded its deadline. A smaller batch may succeed."""


class ModelCallFailed(ModelUnavailable):
    """The model returned an error. `probes.attribute_failure` determines whether the input caused it."""


class Runtime(NamedTuple):
    device: str
    precision: str


class CallStatusTracker:
    """The result of each model's latest call, because a server can report ready and fail every call."""

    def __init__(self) -> None:
        self._statuses: dict[str, str] = {}
        self.runtimes: dict[str, Runtime] = {}

    def record_outputs(self, model: ModelSpec, outputs: Tensors) -> Tensors:
        """Returns `outputs`."""
        if "runtime" in outputs:
            self.runtimes[model.name] = Runtime(*unpack_texts(outputs["runtime"][0]))
        return outputs

    def get_status(self, model: ModelSpec) -> str:
        return self._statuses.get(model.name, "ok")

    @contextmanager
    def record_call(self, model: ModelSpec) -> Iterator[None]:
        try:
            yield
        except ModelUnavailable as error:
            self._statuses[model.name] = str(error)
            raise
        self._statuses[model.name] = "ok"


class Inference(Protocol):
    """Calls are stateless, so any of them can be retried."""

    def get_status(self, model: ModelSpec) -> str:
        """Return "ok", or why the model is not ready or its latest call failed. Fast enough for a readiness probe."""

    def get_runtime(self, model: ModelSpec) -> Runtime | None:
        """Return what the model's latest response reported, if anything."""

    def check_ready(self, model: ModelSpec) -> None:
        """Raises ModelUnavailable unless the model is ready."""

    def infer(
        self,
        model: ModelSpec,
        inputs: Tensors,
        extra_time_s: float = 0,
        priority: RequestPriority = RequestPriority.LIVE,
    ) -> Tensors:
        """Raises ModelUnavailable. `extra_time_s` is added to the deadline of a large batch."""


def get_model_version(outputs: Tensors) -> str:
    return unpack_texts(outputs["version"])[0]
