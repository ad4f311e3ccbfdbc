"""Each patient's risk at the end of every hour, for `tocsin risk`.

It uses the risk stage's fold, model call and risk summary. It evaluates no rules and stores nothing.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.risk import run_risk_steps
from tocsin.common.clock import HOUR_S
from tocsin.domain.patients.batch_timeline import Stay, build_stays
from tocsin.domain.patients.chart import is_younger
from tocsin.domain.patients.facts import AnyFact
from tocsin.domain.patients.risk_heads import HeadSelection, select_heads
from tocsin.domain.patients.risk_summary import RiskDetails, build_risk_summary
from tocsin.pipeline.risk.evaluator import require_same_model
from tocsin_schemas.events import Risks, RiskStatus
from tocsin_schemas.tensors import RiskModelMetadata
from tocsin_schemas.vocabulary import MIN_ADULT_AGE_YEARS

_STEP_BATCH_SIZE = 10_000


class HourlyRisk(NamedTuple):
    patient: str
    time: float
    """The end of the hour."""
    status: RiskStatus
    risks: Risks
    details: RiskDetails


def _batch_stays(stays: Iterable[Stay]) -> Iterator[list[Stay]]:
    batch: list[Stay] = []
    step_count = 0
    for stay in stays:
        batch.append(stay)
        if (step_count := step_count + len(stay.steps)) > _STEP_BATCH_SIZE:
            yield batch
            batch, step_count = [], 0
    yield batch


def _summarize_stay(stay: Stay, heads: HeadSelection) -> Iterator[HourlyRisk]:
    latest_values: dict[str, float] = {}
    for hour, step in stay.hours.items():
        if step and step.row:
            latest_values |= step.row
        if is_younger(stay.chart, MIN_ADULT_AGE_YEARS, hour * HOUR_S):
            summary = build_risk_summary(None, heads, latest_values.get, "not_adult")
        else:
            summary = build_risk_summary(step, heads, latest_values.get, "too_little_data")
        yield HourlyRisk(stay.chart.patient, hour * HOUR_S, summary.status, summary.risks, summary.details)


def compute_hourly_risks(
    facts: Iterable[AnyFact], inference: Inference, model_metadata: RiskModelMetadata
) -> Iterator[HourlyRisk]:
    """In order of each patient's first fact. Raises `ModelUnavailable` if the served model changes."""
    for stays in _batch_stays(build_stays(facts, model_metadata)):
        steps = [step for stay in stays for step in stay.steps]
        require_same_model(model_metadata, run_risk_steps(inference, steps, [], model_metadata))
        for stay in stays:
            yield from _summarize_stay(stay, select_heads(model_metadata))
