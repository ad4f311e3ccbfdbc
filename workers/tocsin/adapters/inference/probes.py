"""Minimal valid requests, which distinguish a failing model from an input that makes a working model fail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tocsin.adapters.inference.base import Inference, ModelCallFailed, ModelTimeout
from tocsin.adapters.inference.imaging import create_image_client
from tocsin.adapters.inference.notes import request_diagnosis, request_mentions, request_summary
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.errors import InvalidInputError
from tocsin_models.imaging.preprocessing import prepare_image
from tocsin_schemas.mentions import ConditionQuery, MentionRequest
from tocsin_schemas.records import DiagnosisRequest, SummaryRequest
from tocsin_schemas.tensors import (
    IMAGING,
    IMAGING_CANDIDATE,
    INITIAL_STATE,
    RISK,
    ModelSpec,
    RequestPriority,
    Tensors,
    pack_texts,
)

_PROBES_PER_FAILURE = 3
"""A server that fails intermittently is unlikely to pass all of them."""


class ModelRejectedInput(InvalidInputError):
    """A model failed for this input, but succeeds for probe requests."""


def _probe_risk(inference: Inference) -> str:
    metadata = fetch_model_metadata(inference)
    inputs: Tensors = {
        "bins": np.full((1, len(metadata.columns)), np.nan, np.float32),
        "parents": np.array([INITIAL_STATE], np.int32),
        "states": np.empty((0, 0), np.float32),
        "keep": np.empty(0, np.int32),
        "version": pack_texts([metadata.version]),
        "notes": pack_texts([]),
    }
    inference.infer(RISK, inputs)
    return metadata.version


def _probe_imaging(inference: Inference, model: ModelSpec = IMAGING) -> str:
    client = create_image_client(inference, model, RequestPriority.URGENT)
    space = client.embed_prompts({}).space
    gradient = np.indices((256, 256)).sum(axis=0).astype(np.uint16)
    client.embed_images([prepare_image(gradient, space.geometry)], space)
    return space.version


def _probe_notes(inference: Inference) -> str:
    request = MentionRequest(texts=["Fever."], conditions={"fever": ConditionQuery()})
    return request_mentions(inference, request).model_version


_PROBES: dict[str, Callable[[Inference], str]] = {
    "risk": _probe_risk,
    "film": _probe_imaging,
    "film_candidate": lambda inference: _probe_imaging(inference, IMAGING_CANDIDATE),
    "notes": _probe_notes,
    "diagnosis": lambda inference: request_diagnosis(inference, DiagnosisRequest(notes=[])).model_version,
    "summary": lambda inference: request_summary(inference, SummaryRequest(notes=[])).model_version,
}


def probe_model(inference: Inference, model: ModelSpec) -> str:
    """Returns the served version, or raises ModelUnavailable."""
    inference.check_ready(model)
    return _PROBES[model.name](inference)


@contextmanager
def attribute_failure(inference: Inference, *, include_timeouts: bool = False) -> Iterator[None]:
    """Convert a failed model call to ModelRejectedInput if that model passes probes. Otherwise it is an outage."""
    try:
        yield
    except (ModelCallFailed, ModelTimeout) as error:
        if error.model is None or (isinstance(error, ModelTimeout) and not include_timeouts):
            raise
        for _ in range(_PROBES_PER_FAILURE):
            probe_model(inference, error.model)
        raise ModelRejectedInput(f"{error}, but it answers other inputs") from None
