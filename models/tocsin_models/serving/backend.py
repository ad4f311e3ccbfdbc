"""Triton Python backend for every model in the registry. Importable only inside Triton."""

import gc
import json
import os
import sys
import traceback
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.tensor_function import ImagingFunction
from tocsin_models.serving.registry import Model, load_model
from tocsin_schemas.tensors import RISK, Tensors


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        # Importing torch allocates many objects and few reference cycles, so frequent collection delays startup.
        gc.set_threshold(200_000)
        sys.unraisablehook = _filter_capsule_errors
        config = json.loads(arguments["model_config"])
        parameters = {name: value["string_value"] for name, value in config["parameters"].items()}
        sources = ModelSources.model_validate_json(parameters["sources"])
        self._is_batched = config["max_batch_size"] > 0
        if arguments["model_instance_kind"] == "GPU":
            import torch

            if torch.cuda.is_available():
                torch.cuda.set_device(int(arguments["model_instance_device_id"]))
        if arguments["model_name"] == RISK.name:
            import torch

            # Risk steps are too small to parallelize, and idle threads would busy-wait on the workers' cores.
            torch.set_num_threads(1)
            threadpool_limits(1)
            # oneDNN would compile a kernel for each batch size that is not in its cache.
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        else:
            # Lower the priority, so that a backlog of images or notes does not delay risk scoring.
            os.nice(10)
            # Under CPU contention, a busy-waiting OpenMP thread takes CPU time from the threads that have work.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        if "onnx_device" in parameters:
            self._model: Model = _load_onnx_model(arguments, parameters["onnx_device"])
        else:
            self._model = load_model(arguments["model_name"], sources)
            # Triton's own `model_warmup` needs the input size, which is known only once the model has loaded.
            if isinstance(self._model, ImagingFunction):
                self._model.warm_up()
        gc.freeze()

    def execute(self, requests: list[Any]) -> list[Any]:
        responses: dict[int, Any] = {}
        if self._is_batched:
            indexes = [index for index, request in enumerate(requests) if not request.is_cancelled()]
            # After a failure each request runs alone, so that one worker's input cannot fail another's.
            with suppress(Exception):
                if len(indexes) > 1:
                    responses = dict(
                        zip(indexes, self._handle_batch([requests[index] for index in indexes]), strict=True)
                    )
        return [responses.get(index) or self._handle_request(request) for index, request in enumerate(requests)]

    def _handle_batch(self, requests: list[Any]) -> list[Any]:
        """Triton batches only requests that have the same inputs, in the same shapes."""
        inputs = [_read_tensors(request.inputs()) for request in requests]
        outputs = self._model({name: np.concatenate([tensors[name] for tensors in inputs]) for name in inputs[0]})
        offsets = accumulate((len(next(iter(tensors.values()))) for tensors in inputs), initial=0)
        return [
            _create_response({name: array[start:stop] for name, array in outputs.items()})
            for start, stop in pairwise(offsets)
        ]

    def _handle_request(self, request: Any) -> Any:
        # Timed-out requests stay in the queue. Processing them would make their retries time out too.
        if request.is_cancelled():
            return triton.InferenceResponse(
                [], triton.TritonError("request cancelled by the client", triton.TritonError.CANCELLED)
            )
        try:
            outputs = self._model(_read_tensors(request.inputs()))
        except Exception as error:
            # Triton would log and return the full traceback, whose message may contain note text.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            triton.Logger.log_error(cause)
            return triton.InferenceResponse([], triton.TritonError(cause))
        return _create_response(outputs)


def _load_onnx_model(arguments: dict[str, str], device: str) -> Model:
    from tocsin_models.imaging.onnx.model import OnnxImagingModel

    image_graph, text_graph = (
        partial(_call_triton_model, f"{arguments['model_name']}_{name}") for name in ("image", "text")
    )
    return OnnxImagingModel(
        Path(arguments["model_repository"], arguments["model_version"]), image_graph, text_graph, device
    )


def _call_triton_model(model_name: str, inputs: Tensors) -> Tensors:
    response = triton.InferenceRequest(
        model_name=model_name,
        inputs=[_create_tensor(name, array) for name, array in inputs.items()],
        requested_output_names=[],
        preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU),
    ).exec()
    if response.has_error():
        raise triton.TritonModelException(response.error().message())
    return {name: array.copy() for name, array in _read_tensors(response.output_tensors()).items()}


def _read_tensors(tensors: list[Any]) -> Tensors:
    return {tensor.name(): np.from_dlpack(tensor) for tensor in tensors}


def _create_response(outputs: Tensors) -> Any:
    return triton.InferenceResponse([_create_tensor(name, array) for name, array in outputs.items()])


def _create_tensor(name: str, array: NDArray[Any]) -> Any:
    # With NumPy 2, Triton 2.51 silently empties a plain array, and rejects an empty array passed through DLPack.
    if not array.size:
        return triton.Tensor(name, array)
    return triton.Tensor.from_dlpack(name, np.require(array, requirements=("C_CONTIGUOUS", "WRITEABLE")))


def _filter_capsule_errors(unraisable: Any) -> None:
    """Suppress the error that NumPy reports for each DLPack capsule, which Triton 2.51 renames after use."""
    if not str(unraisable.exc_value).startswith("PyCapsule_GetPointer"):
        sys.__unraisablehook__(unraisable)
