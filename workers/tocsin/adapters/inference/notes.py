"""Calls the models that read notes: complications, diagnosis and summary."""

from pydantic import BaseModel

from tocsin.adapters.inference.base import Inference
from tocsin_schemas.mentions import MentionRequest, MentionResponse
from tocsin_schemas.records import DiagnosisRequest, Differential, Summary, SummaryRequest
from tocsin_schemas.tensors import DIAGNOSIS, NOTES, SUMMARY, ModelSpec, pack_json

_TIMEOUT_PER_BYTE_S = 2e-5
_MENTION_TIMEOUT_PER_TEXT_S = 2
_MENTION_TIMEOUT_PER_CHARACTER_S = 1e-4
_GENERATION_TIMEOUT_S = 60


def _call_json_model(inference: Inference, model: ModelSpec, request: BaseModel, extra_time_s: float = 0) -> bytes:
    packed = pack_json(request)
    extra_time_s += len(packed) * _TIMEOUT_PER_BYTE_S
    return inference.infer(model, {"request": packed}, extra_time_s)["reply"].tobytes()


def request_mentions(inference: Inference, request: MentionRequest) -> MentionResponse:
    extra_time_s = sum(
        _MENTION_TIMEOUT_PER_TEXT_S + len(text) * _MENTION_TIMEOUT_PER_CHARACTER_S for text in request.texts
    )
    return MentionResponse.model_validate_json(_call_json_model(inference, NOTES, request, extra_time_s))


def request_diagnosis(inference: Inference, request: DiagnosisRequest) -> Differential:
    return Differential.model_validate_json(_call_json_model(inference, DIAGNOSIS, request))


def request_summary(inference: Inference, request: SummaryRequest) -> Summary:
    extra_time_s = _GENERATION_TIMEOUT_S if request.is_abstractive else 0
    return Summary.model_validate_json(_call_json_model(inference, SUMMARY, request, extra_time_s))
