"""The inputs and outputs of each model. Triton's configuration is generated from these."""

import json
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tocsin_schemas.events import FactorCause

Tensors = dict[str, NDArray[Any]]

THUMBNAIL_PX = 64
PHRASE_BYTES = 1024
MAX_REQUEST_ROWS = 16
"""Of a batched model. On a CPU it is also the largest batch, which bounds the wait of an urgent request."""
GPU_BATCH_ROWS = 64
PERSON_COLUMNS = ("age_years", "is_male")
IMAGE_PREFIX = "film."
NOTE_PREFIX = "note."
VERSION_SEPARATOR = "+"
"""Joins the versions of several models."""
FACTOR_COUNT = 4
TREND_HOURS = 6
INITIAL_STATE = -1


class RequestPriority(IntEnum):
    """Triton's priority levels, for a batched model."""

    URGENT = 1
    LIVE = 2
    BACKGROUND = 3


class TensorSpec(BaseModel, frozen=True):
    name: str
    dtype: Literal["FP16", "FP32", "INT8", "INT32", "INT64", "UINT8"]
    dims: tuple[int, ...]
    is_optional: bool = False


class ModelSpec(BaseModel, frozen=True):
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    is_batched: bool = False
    """If True, every tensor has a leading dimension of rows that `dims` omits, and Triton joins requests along it."""


class Factor(NamedTuple):
    name: str
    cause: FactorCause


class RiskModelMetadata(BaseModel, frozen=True):
    """The version, input columns and output heads of the risk models that are served together."""

    version: str
    """Identifies the layout and meaning of a stored state."""
    columns: list[str]
    heads: dict[str, str]
    """The version of the model that predicts each "outcome.horizon", in the order of `readings`."""
    candidate_heads: dict[str, str] = {}
    """The same for the candidate model, whose readings follow those of `heads`."""
    note_encoder_version: str = ""
    """The joined versions of the models that read notes. A note's vector has an equal part for each."""
    factors: list[Factor]
    """What the indexes in `readings` refer to."""

    def __hash__(self) -> int:
        return hash(self.version)

    @cached_property
    def column_indexes(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.columns)}

    @cached_property
    def has_document_features(self) -> bool:
        return any(name.startswith((IMAGE_PREFIX, NOTE_PREFIX)) for name in self.columns)


def _build_text_spec(name: str) -> TensorSpec:
    return TensorSpec(name=name, dtype="UINT8", dims=(-1,))


# Every response includes the model version, so that a score has the right version during an upgrade.
_VERSION = _build_text_spec("version")

RISK = ModelSpec(
    name="risk",
    inputs=(
        # One row per hourly step, in the order of `RiskModelMetadata.columns`. NaN where nothing was measured.
        TensorSpec(name="bins", dtype="FP32", dims=(-1, -1)),
        # Each step's input state: INITIAL_STATE, a row index of `states`, or len(states) + an earlier step's index.
        TensorSpec(name="parents", dtype="INT32", dims=(-1,)),
        TensorSpec(name="states", dtype="FP32", dims=(-1, -1)),
        # The indexes of the steps whose output state is returned in `kept_states`.
        TensorSpec(name="keep", dtype="INT32", dims=(-1,)),
        # The model version that `bins` and `states` were built for. On a mismatch, the response has no steps.
        _VERSION,
        _build_text_spec("notes"),
    ),
    outputs=(
        # For each step and head: the risk (NaN with too little data), the risk up to TREND_HOURS earlier (or 0),
        # whether the stay is longer than training covered, then FACTOR_COUNT factor indexes and their log-odds effects.
        TensorSpec(name="readings", dtype="FP32", dims=(-1, -1, -1)),
        TensorSpec(name="kept_states", dtype="FP32", dims=(-1, -1)),
        # Empty unless the model reads notes.
        TensorSpec(name="note_vectors", dtype="FP32", dims=(-1, -1)),
        _build_text_spec("card"),
    ),
)

# A request has either images or phrases. The outputs of the other kind have no columns.
IMAGING = ModelSpec(
    name="film",
    is_batched=True,
    inputs=(
        # The size must match the response's `space`. Otherwise the response has no embeddings.
        TensorSpec(name="pixels", dtype="UINT8", dims=(-1, -1), is_optional=True),
        TensorSpec(name="thumbnails", dtype="UINT8", dims=(THUMBNAIL_PX, THUMBNAIL_PX), is_optional=True),
        # UTF-8. An empty phrase asks only for `space`.
        TensorSpec(name="phrase", dtype="UINT8", dims=(PHRASE_BYTES,), is_optional=True),
    ),
    outputs=(
        TensorSpec(name="pooled", dtype="FP16", dims=(-1,)),
        # In row-major order. Each unit vector is scaled so that its largest component is 127.
        TensorSpec(name="patches", dtype="INT8", dims=(-1, -1)),
        # The index of the input check's result.
        TensorSpec(name="verdict", dtype="INT32", dims=(-1,)),
        TensorSpec(name="prompt", dtype="FP32", dims=(-1,)),
        # JSON: null, or why the model cannot assess the phrase and the nearest findings that it can.
        _build_text_spec("refusal"),
        # JSON: the model's version, its input size, and how its embeddings are compared.
        _build_text_spec("space"),
        # JSON: the device and the precision that the image network runs in.
        _build_text_spec("runtime"),
    ),
)

IMAGING_CANDIDATE = IMAGING.model_copy(update={"name": "film_candidate"})
"""Served only if `models.imaging_candidate` is set, so it is not in MODELS."""

# The request and the response are JSON: see `tocsin_schemas.records`, and `tocsin_schemas.mentions` for NOTES.
DIAGNOSIS = ModelSpec(name="diagnosis", inputs=(_build_text_spec("request"),), outputs=(_build_text_spec("reply"),))
SUMMARY = DIAGNOSIS.model_copy(update={"name": "summary"})
NOTES = DIAGNOSIS.model_copy(update={"name": "notes"})

MODELS = {spec.name: spec for spec in (RISK, IMAGING, NOTES, DIAGNOSIS, SUMMARY)}


def pack_json(value: BaseModel) -> NDArray[np.uint8]:
    return np.frombuffer(bytearray(value.model_dump_json().encode()), dtype=np.uint8)


def pack_texts(texts: Sequence[str]) -> NDArray[np.uint8]:
    """Encode `texts` as a JSON array in a byte tensor, because DLPack has no string type."""
    return np.frombuffer(bytearray(json.dumps(list(texts)).encode()), dtype=np.uint8)


def pack_rows(rows: Sequence[bytes], width: int | None = None) -> NDArray[np.uint8]:
    """Return [rows, width], padded with zeros. The default `width` is that of the longest row."""
    width = max(map(len, rows)) if width is None else width
    return np.frombuffer(bytearray().join(row.ljust(width, b"\0") for row in rows), np.uint8).reshape(len(rows), width)


def unpack_rows(packed: NDArray[Any]) -> list[bytes]:
    return [row.tobytes().rstrip(b"\0") for row in packed]


def unpack_texts(packed: NDArray[Any]) -> list[str]:
    texts: list[str] = json.loads(packed.tobytes())
    return texts
