"""Decides among the observations of one patient in one input, by what else was measured at the same time."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tocsin.adapters.results.types import METHOD_ASSUMED, Notice
from tocsin.domain.alerts.artefacts import is_line_flush
from tocsin.domain.measurements.methods import PRESSURES
from tocsin.domain.patients.facts import Observation, Status
from tocsin.domain.patients.result_versions import AMENDING_STATUSES
from tocsin_schemas.vocabulary import GCS_COMPONENTS, MEASURES

_DERIVED_GCS_CODE = "gcs/components"
_BLOOD_GAS_NAMES = frozenset(("ph", "pao2", "paco2", "pvco2", "base_excess"))
# A probe that reads this much below another has fallen off or out.
_DETACHED_PROBE_DIFFERENCE_CEL = 5


def _resolve_saturations(simultaneous: list[Observation]) -> list[Observation]:
    """A saturation with an unspecified method is not pulse oximetry beside a blood gas or an explicit SpO2."""
    if not any(
        item.name in _BLOOD_GAS_NAMES or (item.name == "spo2" and item.value and METHOD_ASSUMED not in item.flags)
        for item in simultaneous
    ):
        return simultaneous
    return [
        replace(item, name="sao2", flags=tuple(flag for flag in item.flags if flag != METHOD_ASSUMED))
        if METHOD_ASSUMED in item.flags
        else item
        for item in simultaneous
    ]


def _derive_gcs_total(simultaneous: list[Observation]) -> list[Observation]:
    components = {item.name: item for item in simultaneous if item.name in GCS_COMPONENTS}
    if not components or any(item.name == "gcs" and item.value for item in simultaneous):
        return []
    amendment = next((item for item in components.values() if item.status in AMENDING_STATUSES), None)
    total = replace(amendment or next(iter(components.values())), name="gcs", code=_DERIVED_GCS_CODE, sub_id="")
    scores = [item.value for item in components.values() if item.value]
    if len(scores) == len(GCS_COMPONENTS):
        flags = dict.fromkeys(flag for item in components.values() for flag in item.flags)
        return [replace(total, value=sum(scores), flags=tuple(flags))]
    # A total that was derived from the earlier version of an amended component is no longer valid.
    return [replace(total, value=None, status=Status.WITHDRAWN)] if amendment else []


def _select_best(candidates: list[Observation], is_arterial_line_flushed: bool) -> list[Observation]:
    """`candidates` are the simultaneous values of one monitored measurement."""
    name = candidates[0].name
    if name == "temperature":
        warmest = max(item.value or 0 for item in candidates)
        attached = (item for item in candidates if warmest - (item.value or 0) < _DETACHED_PROBE_DIFFERENCE_CEL)
        return [max(attached, key=lambda item: (item.rank, item.value or 0))]
    if name in PRESSURES and is_arterial_line_flushed:
        candidates = [item for item in candidates if item.rank <= 0] or candidates
    best_rank = max(item.rank for item in candidates)
    return [item for item in candidates if item.rank == best_rank]


def _drop_outranked(simultaneous: list[Observation], notices: list[Notice]) -> list[Observation]:
    candidates_by_name = defaultdict(list)
    for item in simultaneous:
        if item.value is not None and MEASURES[item.name].is_monitored:
            candidates_by_name[item.name].append(item)
    is_flushed = any(item.rank > 0 and is_line_flush(item) for item in simultaneous)
    selected_ids = {id(item) for items in candidates_by_name.values() for item in _select_best(items, is_flushed)}
    kept = []
    for item in simultaneous:
        if item.value is None or item.name not in candidates_by_name or id(item) in selected_ids:
            kept.append(item)
            continue
        notices.append(Notice("outranked", item.name))
        if item.status is Status.CORRECTED:
            # The version that it corrects may have been used.
            kept.append(replace(item, value=None, status=Status.WITHDRAWN))
    return kept


def _disambiguate_sub_ids(observations: Sequence[Observation]) -> list[Observation]:
    """Append `#n` to the `sub_id` of repeated results in one input, so that none is treated as a correction."""
    counts: dict[tuple[str, str, str, float, Status], int] = {}
    distinct = []
    for observation in observations:
        key = observation.order, observation.code, observation.sub_id, observation.time, observation.status
        counts[key] = count = counts.get(key, 0) + 1
        distinct.append(observation if count == 1 else replace(observation, sub_id=f"{observation.sub_id}#{count}"))
    return distinct


def select_observations(observations: Sequence[Observation], notices: list[Notice]) -> tuple[Observation, ...]:
    """Return the observations to store, and append a notice to `notices` for each that a better method outranks."""
    names = {observation.name for observation in observations}
    if (
        len(names) == len(observations)
        and names.isdisjoint(GCS_COMPONENTS)
        and ("spo2" not in names or names.isdisjoint(_BLOOD_GAS_NAMES))
        and len({observation.code for observation in observations}) == len(observations)
    ):
        return tuple(observations)
    observations_by_time = defaultdict(list)
    for observation in _disambiguate_sub_ids(observations):
        observations_by_time[observation.time].append(observation)
    selected: list[Observation] = []
    for simultaneous in observations_by_time.values():
        selected += _drop_outranked(_resolve_saturations(simultaneous), notices) + _derive_gcs_total(simultaneous)
    return tuple(selected)
