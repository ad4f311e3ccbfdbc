"""The risk model's client. It computes the planned steps of any number of patients in one call."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tocsin.adapters.inference.base import Inference
from tocsin.domain.patients.timeline import Step
from tocsin_schemas.tensors import (
    FACTOR_COUNT,
    INITIAL_STATE,
    RISK,
    RiskModelMetadata,
    Tensors,
    pack_texts,
    unpack_texts,
)

_SECONDS_PER_STEP = 0.002
_SECONDS_PER_NOTE = 0.2
_EMPTY_INPUTS: Tensors = {
    "bins": np.empty((0, 0), np.float32),
    "parents": np.empty(0, np.int32),
    "states": np.empty((0, 0), np.float32),
    "keep": np.empty(0, np.int32),
    "version": pack_texts([""]),
    "notes": pack_texts([]),
}
_parse_metadata = lru_cache(4)(RiskModelMetadata.model_validate_json)


def _read_metadata(outputs: Tensors) -> RiskModelMetadata:
    return _parse_metadata(unpack_texts(outputs["card"])[0])


def fetch_model_metadata(inference: Inference) -> RiskModelMetadata:
    return _read_metadata(inference.infer(RISK, _EMPTY_INPUTS))


def encode_notes(inference: Inference, texts: Sequence[str]) -> tuple[list[tuple[float, ...]], str]:
    """Returns each note's vector, which is empty unless the model has note features, and the encoder's version."""
    outputs = inference.infer(
        RISK, _EMPTY_INPUTS | {"notes": pack_texts(texts)}, extra_time_s=len(texts) * _SECONDS_PER_NOTE
    )
    return list(map(tuple, outputs["note_vectors"].tolist())) or [()] * len(texts), _read_metadata(
        outputs
    ).note_encoder_version


def run_risk_steps(
    inference: Inference, steps: Sequence[Step], retained_steps: Sequence[Step], model_metadata: RiskModelMetadata
) -> RiskModelMetadata:
    """Sets the `outputs` of all `steps`, and the `state` of `retained_steps`.

    Returns the served model's metadata. If its version differs from that of `model_metadata`, nothing is set.
    """
    checkpoint_steps = list(
        dict.fromkeys(step.parent for step in steps if step.parent and step.parent.row is None and step.parent.state)
    )
    step_indexes = {step: position for position, step in enumerate((*checkpoint_steps, *steps))}
    column_indexes, column_count = model_metadata.column_indexes, len(model_metadata.columns)
    bins = np.full((len(steps), column_count), np.nan, dtype=np.float32)
    cells = {
        position * column_count + column_indexes[name]: value
        for position, step in enumerate(steps)
        for name, value in (step.row or {}).items()
        if name in column_indexes
    }
    bins.put(list(cells), list(cells.values()))
    states = np.frombuffer(bytearray().join(step.state for step in checkpoint_steps), dtype="<f4")
    inputs = _EMPTY_INPUTS | {
        "bins": bins,
        "parents": np.array([step_indexes.get(step.parent or step, INITIAL_STATE) for step in steps], dtype=np.int32),
        "states": states.reshape(len(checkpoint_steps), -1 if checkpoint_steps else 0),
        "keep": np.array([step_indexes[step] - len(checkpoint_steps) for step in retained_steps], dtype=np.int32),
        "version": pack_texts([model_metadata.version]),
    }
    outputs = inference.infer(RISK, inputs, extra_time_s=len(steps) * _SECONDS_PER_STEP)
    served_metadata = _read_metadata(outputs)
    if served_metadata.version == model_metadata.version and steps:
        rounded = outputs["readings"].astype(float)
        rounded[..., 0], rounded[..., -FACTOR_COUNT:] = rounded[..., 0].round(6), rounded[..., -FACTOR_COUNT:].round(2)
        for step, step_outputs in zip(steps, rounded, strict=True):
            step.outputs = step_outputs
        for step, state in zip(retained_steps, outputs["kept_states"], strict=True):
            step.state = state.astype("<f4").tobytes()
    return served_metadata
