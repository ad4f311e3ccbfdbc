"""Converts a computed step into each risk, its trend and its contributing factors."""

from collections.abc import Callable, Sequence
from math import isnan
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from tocsin.domain.patients.chart import RisksByVersion
from tocsin.domain.patients.risk_heads import HeadSelection
from tocsin.domain.patients.timeline import Step
from tocsin_schemas.events import FactorCause, Risks, RiskStatus
from tocsin_schemas.tensors import FACTOR_COUNT

_FACTOR_LABELS = {"age_years": "age", "is_male": "sex"}
_TREND_ODDS_RATIO = 1.5
_MIN_FACTOR_EFFECT = 0.05
# A head's outputs end with each factor's index, and then each factor's effect.
_EFFECT_COLUMNS = range(3 + FACTOR_COUNT, 3 + 2 * FACTOR_COUNT)

Trend = Literal["rising", "steady", "falling"]


class RiskFactor(Struct, frozen=True, gc=False):
    name: str
    value: float | None
    effect: float
    cause: FactorCause = "value"


class RiskDetail(Struct, frozen=True, gc=False):
    """The fields of `events.RiskDetail`."""

    trend: Trend | None
    beyond_training: bool
    factors: Sequence[RiskFactor]


RiskDetails = dict[str, RiskDetail]
"""For each risk that is not None, by "outcome.horizon"."""
encode_risk_details = msgspec.msgpack.Encoder().encode
decode_risk_details = msgspec.msgpack.Decoder(RiskDetails).decode


class _RiskTrend(Struct, frozen=True, gc=False):
    trend: Trend | None


decode_risk_trends = msgspec.msgpack.Decoder(dict[str, _RiskTrend]).decode
"""Decodes `RiskDetails` without their factors."""


class RiskSummary(NamedTuple):
    status: RiskStatus
    risks: Risks
    details: RiskDetails
    risks_by_head: dict[str, float]
    """The risks that are not None, by "outcome.horizon"."""
    compared_risks: RisksByVersion = {}  # noqa: RUF012

    def get_factors(self, outcome: str, horizon: str) -> Sequence[RiskFactor]:
        """Horizons that share their factors list them under only one."""
        for name in (horizon, *self.risks[outcome]):
            if (detail := self.details.get(f"{outcome}.{name}")) and detail.factors:
                return detail.factors
        return ()


def describe_factor(name: str, cause: FactorCause) -> str:
    label = _FACTOR_LABELS.get(name) or name.replace("_", " ")
    return {"value": label, "course": f"the course of {label}", "measured": f"{label} recently measured"}[cause]


def _classify_trend(risk: float, previous_risk: float) -> Trend:
    odds_ratio = risk * (1 - previous_risk) / (previous_risk * (1 - risk) or 1e-12)
    return "rising" if odds_ratio > _TREND_ODDS_RATIO else "falling" if odds_ratio < 1 / _TREND_ODDS_RATIO else "steady"


def build_risk_summary(
    step: Step | None, heads: HeadSelection, get_value: Callable[[str], float | None], unscored_status: RiskStatus
) -> RiskSummary:
    """`get_value` returns a measurement's latest value. `unscored_status` is the status if every risk is None."""
    risks = {outcome: horizons.copy() for outcome, horizons in heads.unknown_risks.items()}
    details: RiskDetails = {}
    risks_by_head: dict[str, float] = {}
    if not (step and heads.live):
        return RiskSummary(unscored_status, risks, details, risks_by_head)
    assert step.outputs is not None
    readings, model_factors = step.outputs.tolist(), heads.factors
    for index, name, outcome, horizon, _ in heads.live:
        if isnan(risk := (outputs := readings[index])[0]):
            continue
        risks[outcome][horizon] = risks_by_head[name] = risk
        factors = []
        # The effects are sorted by magnitude.
        for column in _EFFECT_COLUMNS:
            if -_MIN_FACTOR_EFFECT < (effect := outputs[column]) < _MIN_FACTOR_EFFECT:
                break
            factor_name, cause = model_factors[int(outputs[column - FACTOR_COUNT])]
            factors.append(RiskFactor(factor_name, get_value(factor_name) if cause == "value" else None, effect, cause))
        trend = _classify_trend(risk, outputs[1]) if outputs[1] else None
        details[name] = RiskDetail(trend, outputs[2] > 0, factors)
    compared_risks: RisksByVersion = {head.model_version: {} for head in heads.compared}
    for head in heads.compared:
        if not isnan(risk := readings[head.reading_index][0]):
            compared_risks[head.model_version][head.name] = risk
    return RiskSummary("scored" if details else unscored_status, risks, details, risks_by_head, compared_risks)
