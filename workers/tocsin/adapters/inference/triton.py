"""The Triton backend, over gRPC."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
from tritonclient import grpc as triton
from tritonclient.utils import InferenceServerException

from tocsin.adapters.inference.base import CallStatusTracker, ModelCallFailed, ModelTimeout, ModelUnavailable, Runtime
from tocsin.common.metrics import INFERENCE_SECONDS
from tocsin.config.connections import Tls, TritonSettings
from tocsin_schemas.tensors import ModelSpec, RequestPriority, Tensors

_READY_TIMEOUT_S = 1
_CONNECTION_ERROR = re.compile(r"failed to connect to all addresses; last error: [A-Z_]+: (.*)")
_CALL_ERRORS: dict[str, type[ModelUnavailable]] = {
    str(grpc.StatusCode.DEADLINE_EXCEEDED): ModelTimeout,
    **dict.fromkeys(
        (f"StatusCode.{name}" for name in ("INTERNAL", "UNKNOWN", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")),
        ModelCallFailed,
    ),
}
_STATUS_TEXTS = {
    "UNAVAILABLE": "unreachable",
    "DEADLINE_EXCEEDED": "timed out",
    "INTERNAL": "internal error",
    "UNKNOWN": "unknown error",
}
# Any channel option replaces all of the client's defaults, so the size limits have to be stated again.
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", 2**31 - 1),
    ("grpc.max_receive_message_length", 2**31 - 1),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.enable_http_proxy", 0),
    # A call's deadline does not close a half-open connection, but an unanswered ping does. The keepalive timeout is
    # also the socket's TCP_USER_TIMEOUT. Triton disconnects a client that pings while it has no call in progress.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
]


def _format_status(error: InferenceServerException) -> str:
    """Add gRPC's message for a failed connection. Any other message comes from Triton, and may quote an input."""
    connection_error = _CONNECTION_ERROR.match(error.message() or "")
    status_name = str(error.status()).removeprefix("StatusCode.")
    status = _STATUS_TEXTS.get(status_name) or status_name.lower().replace("_", " ")
    return f"{status}: {connection_error[1]}" if connection_error else status


@contextmanager
def _translate_errors(model: ModelSpec, *, is_inference: bool = False) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        error_type = _CALL_ERRORS.get(error.status(), ModelUnavailable) if is_inference else ModelUnavailable
        result = "returned an error" if error_type is ModelCallFailed else "did not answer"
        raise error_type(f"Triton {result} for the {model.name} model ({_format_status(error)})", model) from None


def _load_credentials(tls: Tls) -> grpc.ChannelCredentials:
    tls.create_context(server=False)  # Validates the files, which gRPC does only on a call.
    key = tls.certificate and (tls.key or tls.certificate)
    # Without a CA file, gRPC uses its bundled roots instead of the system's.
    ca = tls.ca or ssl.get_default_verify_paths().cafile
    return grpc.ssl_channel_credentials(*(path and Path(path).read_bytes() for path in (ca, key, tls.certificate)))


class TritonInference:
    def __init__(self, settings: TritonSettings) -> None:
        credentials = settings.tls and _load_credentials(settings.tls)
        self._client = triton.InferenceServerClient(settings.url, creds=credentials, channel_args=_CHANNEL_OPTIONS)
        self._timeout_s = settings.timeout_s
        self._call_statuses = CallStatusTracker()

    def get_status(self, model: ModelSpec) -> str:
        try:
            self.check_ready(model)
        except ModelUnavailable as error:
            return str(error)
        return self._call_statuses.get_status(model)

    def get_runtime(self, model: ModelSpec) -> Runtime | None:
        return self._call_statuses.runtimes.get(model.name)

    def check_ready(self, model: ModelSpec) -> None:
        with _translate_errors(model):
            if not self._client.is_model_ready(model.name, client_timeout=_READY_TIMEOUT_S):
                raise ModelUnavailable(f"Triton has not loaded the {model.name} model")

    def infer(
        self,
        model: ModelSpec,
        inputs: Tensors,
        extra_time_s: float = 0,
        priority: RequestPriority = RequestPriority.LIVE,
    ) -> Tensors:
        with self._call_statuses.record_call(model):
            return self._call_statuses.record_outputs(model, self._call_model(model, inputs, extra_time_s, priority))

    def _call_model(self, model: ModelSpec, inputs: Tensors, extra_time_s: float, priority: RequestPriority) -> Tensors:
        tensors = [
            triton.InferInput(spec.name, inputs[spec.name].shape, spec.dtype).set_data_from_numpy(inputs[spec.name])
            for spec in model.inputs
            if spec.name in inputs
        ]
        with _translate_errors(model, is_inference=True), INFERENCE_SECONDS.labels(model.name).time():
            response = self._client.infer(
                model.name, tensors, client_timeout=self._timeout_s + extra_time_s, priority=int(priority)
            )
        outputs = {spec.name: response.as_numpy(spec.name) for spec in model.outputs}
        if any(tensor is None for tensor in outputs.values()):
            raise ModelUnavailable(f"Triton's {model.name} model is from another version of Tocsin")
        return outputs
