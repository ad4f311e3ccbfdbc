"""Postoperative bleeding, from chest tube output, haemoglobin and transfused red cells."""

from typing import NamedTuple

from msgspec.structs import replace

from tocsin.common.clock import DAY_S, HOUR_S, MIN_TIMESTAMP
from tocsin.domain.alerts.drainage import Drainage, compute_drainage, compute_hourly_volumes
from tocsin.domain.alerts.rule_context import Finding, RuleContext, build_missing_data_signal, build_negative_signal
from tocsin.domain.alerts.transitions import Signal
from tocsin.domain.patients.chart import Chart, Observations
from tocsin.domain.patients.lookback import Series
from tocsin.domain.patients.samples import get_window
from tocsin.domain.policy.rules import BleedingRule
from tocsin.domain.treatment.surgery import find_last_operation, get_end_time, is_under_cardiac_surgery
from tocsin_schemas.events import Priority

BLEEDING = "postoperative_bleeding"
_DRAINS = ("chest_tube_output", "pleural_drain_output")
MEASUREMENTS = frozenset((*_DRAINS, "hemoglobin", "red_cells"))
_RETENTION_HOURS = 2
_STEP_ML_PER_HOUR = 200
_MAX_DRAINAGE_AGE_S = _TRANSFUSION_WINDOW_S = 6 * HOUR_S
# One unit of red cells raises the haemoglobin by about 1 g/dL.
_UNIT_VOLUME_ML = 300
_SUPPORTING_LOSS_G_DL, _CONCLUSIVE_LOSS_G_DL = 2, 3
_MAX_SUPPORTING_HEMOGLOBIN_G_DL = 10
# PR1 may have only a date.
_MAX_DRAIN_DELAY_S = 36 * HOUR_S
_BLOOD_LOSS_PERIOD_S = 3 * DAY_S
# An effusion drains fastest at first. Output that stays above this share of the previous hour's is not tapering.
_MIN_SUSTAINED_RATIO = 0.8


class _BloodLoss(NamedTuple):
    g_dl: float
    """The fall in haemoglobin, plus the rise that the red cells since then should have caused."""
    text: str
    basis: list[tuple[str, float]]


def _estimate_blood_loss(observations: Observations, start_time: float, time: float) -> _BloodLoss:
    """Takes the larger of the haemoglobin's fall in 24 hours and the red cells of the last 6 hours."""
    transfusions = get_window(observations.series.get("red_cells", []), start_time, time)
    recent = [entry for entry in transfusions if time - entry[0] <= _TRANSFUSION_WINDOW_S]
    volume_ml = sum(volume for _, volume in recent)
    basis = [("red_cells", entry_time) for entry_time, _ in recent]
    losses = [_BloodLoss(volume_ml / _UNIT_VOLUME_ML, f"{volume_ml:.0f} mL of red cells in 6 h", basis)]
    results = get_window(observations.series.get("hemoglobin", []), max(start_time, time - DAY_S), time)
    if results and results[-1][1] < _MAX_SUPPORTING_HEMOGLOBIN_G_DL:
        latest_time, latest = results[-1]
        for earlier_time, earlier in results[:-1]:
            # A unit that started within the last hour has not taken effect.
            given = [entry for entry in transfusions if earlier_time <= entry[0] <= latest_time - HOUR_S]
            volume_ml = sum(volume for _, volume in given)
            hours = (latest_time - earlier_time) / HOUR_S
            text = f"haemoglobin went from {earlier:.1f} to {latest:.1f} g/dL in {hours:.2g} h"
            text += f" despite {volume_ml:.0f} mL of red cells" if given else ""
            basis = [
                ("hemoglobin", earlier_time),
                ("hemoglobin", latest_time),
                *(("red_cells", entry[0]) for entry in given),
            ]
            losses.append(_BloodLoss(earlier - latest + volume_ml / _UNIT_VOLUME_ML + 1e-6, text, basis))
    return max(losses, key=lambda loss: loss.g_dl)


def _was_placed_at_surgery(series: Series, surgery_end_time: float | None) -> bool:
    """A tube that the surgeon left drains the wound. One that is inserted days later drains an effusion."""
    return surgery_end_time is not None and bool(
        get_window(series, surgery_end_time, surgery_end_time + _MAX_DRAIN_DELAY_S)
    )


def _implies_surgery(chart: Chart) -> bool:
    """Only a mediastinal tube has a rank above 0."""
    output = chart.observations.latest.get("chest_tube_output")
    return bool(output and output.rank > 0) or is_under_cardiac_surgery(chart.encounter)


def _is_unlike_effusion(series: Series, loss_g_dl: float, rule: BleedingRule) -> bool:
    """An effusion empties in the first entry and then tapers, and it does not lower the haemoglobin."""
    without_first = [(time, 0 if time == series[0][0] else volume) for time, volume in series]
    drainage = compute_drainage(without_first, None, rule.model_copy(update={"totals_ml": {}}))
    if not (drainage and drainage.violations):
        return loss_g_dl >= _CONCLUSIVE_LOSS_G_DL
    volumes = compute_hourly_volumes(series, drainage.time - _MAX_DRAINAGE_AGE_S)
    earlier_volumes = [volume for time, volume in volumes if time <= drainage.time - HOUR_S / 2]
    is_tapering = bool(earlier_volumes) and drainage.last_hour_ml < _MIN_SUSTAINED_RATIO * earlier_volumes[-1]
    return not is_tapering or loss_g_dl >= _SUPPORTING_LOSS_G_DL


def _build_drainage_finding(
    observations: Observations, drainage: Drainage, loss: _BloodLoss | None, priority: Priority
) -> Finding:
    times = set(drainage.times)
    drains = [(name, time) for name in _DRAINS for time, _ in observations.series.get(name, []) if time in times]
    volumes = " and ".join(drainage.violations[:2]) or f"{drainage.last_hour_ml:.0f} mL in the last hour"
    return Finding(
        f"Chest tubes drained {volumes}{f'; {loss.text}' if loss else ''}",
        priority,
        drainage.last_hour_ml / 1000,
        [*(drains or [("chest_tube_output", drainage.time)]), *(loss.basis if loss else [])],
        {"rate": drainage.last_hour_ml / _STEP_ML_PER_HOUR},
    )


def build_bleeding_signal(context: RuleContext) -> Signal:
    """A feed may send no procedures, so without one the output alerts unless it has the course of an effusion."""
    observations, rule = context.chart.observations, context.policy.bleeding
    latest = observations.latest
    time = max((latest[name].time for name in MEASUREMENTS if name in latest), default=0)
    operation = find_last_operation(context.chart.encounter, time)
    end_time = get_end_time(operation) if operation else None
    series, pleural_series = (observations.series.get(name, []) for name in _DRAINS)
    if _was_placed_at_surgery(pleural_series, end_time):
        series = sorted([*series, *pleural_series])
    is_surgical_drain = _was_placed_at_surgery(series, end_time)
    drainage = compute_drainage(series, end_time if is_surgical_drain else None, rule)
    if not (operation or drainage):
        return build_missing_data_signal(BLEEDING)
    loss = _estimate_blood_loss(observations, end_time or MIN_TIMESTAMP, time)
    supporting_loss = loss if loss.g_dl >= _SUPPORTING_LOSS_G_DL else None
    is_postoperative = is_surgical_drain or (end_time is None and (bool(operation) or _implies_surgery(context.chart)))
    finding = None
    if drainage and time - drainage.time <= _MAX_DRAINAGE_AGE_S:
        if drainage.violations and (is_postoperative or _is_unlike_effusion(series, loss.g_dl, rule)):
            finding = _build_drainage_finding(observations, drainage, supporting_loss, rule.priority)
        elif is_postoperative and supporting_loss and drainage.last_hour_ml >= rule.with_blood_loss_ml_per_hour:
            finding = _build_drainage_finding(observations, drainage, supporting_loss, Priority.HIGH)
    is_early = end_time is not None and time - end_time <= _BLOOD_LOSS_PERIOD_S
    if not finding and is_early and loss.g_dl >= rule.blood_loss_g_dl:
        finding = Finding(f"After surgery, {loss.text}", Priority.HIGH, loss.g_dl / 10, loss.basis, {"rate": 0})
    if finding:
        return context.build_present_signal(BLEEDING, time, finding, _RETENTION_HOURS)
    is_clear = drainage is None or drainage.last_hour_ml < rule.clear_below_ml_per_hour
    has_current_drainage = drainage is not None and drainage.time == time
    measured_names = MEASUREMENTS if has_current_drainage else MEASUREMENTS.difference(_DRAINS)
    signal = build_negative_signal(BLEEDING, time, measured_names, is_clear=is_clear)
    if drainage and drainage.violations and not is_postoperative:
        signal = replace(signal, reason="not_postoperative")
    return replace(signal, severity={}, retention_s=_RETENTION_HOURS * HOUR_S)
