"""Reads medication orders (RDE, RGV), administrations (RAS) and transfusions (BTS)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.tokenizer import MAX_VALUE_LENGTH, Segment
from tocsin.adapters.results.types import Notice
from tocsin.domain.measurements import doses
from tocsin.domain.measurements.doses import DURATION_FLAG_PREFIX, Dose, DoseUnit
from tocsin.domain.measurements.drugs import find_drug, is_systemic
from tocsin.domain.measurements.numbers import parse_number
from tocsin.domain.measurements.units import InvalidValueError
from tocsin.domain.patients.facts import IMPLIED_RANK, Medication, MedicationState, Observation, Status
from tocsin.domain.patients.result_versions import AMENDING_STATUSES
from tocsin_schemas.vocabulary import BLOOD_PRODUCTS, INFUSIONS, MEASURES

MEDICATION_TYPES = ("RAS", "RGV", "RDE", "BTS")
_ORDER_SEGMENTS = ("RXG", "RXE", "RXO")
# The fields of the drug, the amount and its unit.
_DOSE_FIELDS = {"RXA": (5, 6, 7), "RXG": (4, 5, 7), "RXE": (2, 3, 5), "RXO": (1, 2, 4)}
# The fields of the strength and of its volume. Each is followed by its unit.
_STRENGTH_FIELDS = {"RXA": (13, 23), "RXG": (17, 23), "RXE": (25, 33)}
_STOP_CONTROL_CODES = ("CA", "OC", "CR", "DC", "OD", "DR", "HD", "OH", "HR")
_STOP_ACTION = re.compile(r"(?:infusion |mar )?(?:stop(?:ped)?|paused?|held|hold|discontinued|off)", re.I)
_NOT_GIVEN_ACTION = re.compile(r"RE|NA|refused|not (?:given|administered)|missed|due|cancell?ed(?: entry)?", re.I)
_BOLUS_ACTION = re.compile(r"bolus(?: from bag)?", re.I)
_TIME_UNIT = re.compile(r"([SMHD])(\d{1,4})|(?:per |/)?(m)in(?:ute)?|(?:per |/)?(h)(?:r|our)?", re.I)
_TIME_UNIT_MINUTES = {"S": 1 / 60, "M": 1, "H": 60, "D": 1440}
_AMOUNT_WITH_UNIT = re.compile(r"([\d.,]+) ?(\D.*)")
_STATUSES = {"U": Status.CORRECTED, "D": Status.WITHDRAWN}
_UNKNOWN_AMOUNT = "999"
_MIN_INFUSION_S = 900
_MAX_COMPONENTS = 10
# The typical volume of one unit, for a transfusion that is charted in units.
_UNIT_VOLUMES_ML = {"red_cells": 300, "plasma": 250, "platelet_transfusion": 250, "cryoprecipitate": 15}


class Drug(NamedTuple):
    text: str
    measure: str | None
    """None unless rules use the drug."""


def identify_drug(context: ParseContext, segment: Segment, field: int) -> Drug:
    """The code map takes precedence over the codes and names of the primary and the alternate coding."""
    components = [context.message.get_value(segment, field, index) for index in range(1, 10)]
    codings = [(components[start], components[start + 2], components[start + 1]) for start in (0, 3)]
    text = components[1] or components[4] or components[8] or components[0] or components[3]
    for code, system, name in codings:
        if mapping := context.registry.code_map.find_mapping(context.source, code or name, system, name, "", ()):
            return Drug(text, mapping.name if mapping.name in (*INFUSIONS, *BLOOD_PRODUCTS) else None)
    return Drug(text, next(filter(None, (find_drug(*coding) for coding in (*codings, ("", "", text)))), None))


def read_number(context: ParseContext, text: str) -> float | None:
    with suppress(InvalidValueError):
        return parse_number(text, context.sender.decimal_mark)[0]
    return None


def read_dose(context: ParseContext, segment: Segment, amount_field: int, unit_field: int) -> Dose | None:
    """None unless the amount is a number and a component of the unit is recognized."""
    value = read_number(context, context.message.get_value(segment, amount_field))
    spellings = (context.message.get_value(segment, unit_field, component) for component in (1, 2, 4, 5))
    unit = next(filter(None, map(doses.parse_dose_unit, filter(None, spellings))), None)
    return Dose(value, unit) if value is not None and unit else None


def build_rate_version(context: ParseContext, template: Observation, rate: Dose | None) -> Observation | None:
    """Return `template` with the value `rate`. An unusable rate gives a notice, and None."""
    try:
        if rate is None:
            raise InvalidValueError("unknown_unit")
        flags = doses.build_rate_flags(template.name, rate.value, rate.unit)
    except InvalidValueError as error:
        context.notices.append(Notice(str(error), template.name))
        return None
    if rate.value and rate.unit.amount == "mL":
        context.notices.append(Notice("unknown_concentration", template.name))
    return replace(template, value=rate.value, flags=(*flags, *template.flags))


def _group_by_orc(segments: list[Segment]) -> Iterator[list[Segment]]:
    starts = [index for index, segment in enumerate(segments) if segment[0] == "ORC" or index == 0]
    return (segments[start:end] for start, end in zip(starts, [*starts[1:], len(segments)], strict=True))


class MedicationReader:
    """Collects one patient's medications, and the observations of those that rules use."""

    def __init__(self, context: ParseContext) -> None:
        self._context, self._message = context, context.message
        self.medications: list[Medication] = []
        self.observations: list[Observation] = []
        self._order: dict[str, Segment] = {}
        """The first segment of each name in the current order."""
        self._components: list[Segment] = []
        self._order_concentration: Dose | None = None
        self._order_number = ""

    def add_segments(self, message_type: str, segments: list[Segment]) -> None:
        for group in _group_by_orc(segments):
            self._order = {segment[0]: segment for segment in reversed(group)}
            self._components = [segment for segment in group if segment[0] == "RXC"][:_MAX_COMPONENTS]
            self._order_concentration = self._read_order_concentration()
            orc = self._order.get("ORC", [])
            # The placer's number is the one that an order and its administrations share.
            self._order_number = self._message.get_value(orc, 2) or self._message.get_value(orc, 3)
            is_stopped = self._message.get_value(orc, 1).upper() in _STOP_CONTROL_CODES
            for segment in group:
                if segment[0] == "RXA" and message_type == "RAS":
                    self._add_administration(segment)
                elif segment[0] == "BTX":
                    self._add_transfusion(segment)
            if message_type in ("RDE", "RGV") or is_stopped:
                self._add_order(is_stopped or self._message.get_value(orc, 5).upper() in ("CA", "DC", "HD"))

    def _identify_drug(self, segment: Segment) -> Drug:
        """A mixture may be named after its solvent, and list the drug as a component."""
        drug = identify_drug(self._context, segment, _DOSE_FIELDS[segment[0]][0])
        if drug.measure or not is_systemic(drug.text):
            return drug
        additives = (identify_drug(self._context, rxc, 2) for rxc in self._components)
        return next((additive for additive in additives if additive.measure), drug)

    def _read_concentration(self, segment: Segment) -> Dose | None:
        if fields := _STRENGTH_FIELDS.get(segment[0]):
            strength, volume = (read_dose(self._context, segment, field, field + 1) for field in fields)
            if strength and volume and volume.unit == DoseUnit("mL"):
                return doses.build_concentration(strength.value, str(strength.unit), volume.value)
        return doses.find_concentration(self._message.get_value(segment, _DOSE_FIELDS[segment[0]][0], 2))

    def _read_order_concentration(self) -> Dose | None:
        """From one additive and one base in RXC, or else from the ordered product."""
        amounts = {self._message.get_value(rxc, 1): read_dose(self._context, rxc, 3, 4) for rxc in self._components}
        additive, base = amounts.get("A"), amounts.get("B")
        if len(self._components) == 2 and additive and base and base.unit == DoseUnit("mL"):
            return doses.build_concentration(additive.value, str(additive.unit), base.value)
        products = (self._order[name] for name in _ORDER_SEGMENTS if name in self._order)
        return next(filter(None, map(self._read_concentration, products)), None)

    def _format_dose(self, segment: Segment, amount_field: int, unit_field: int) -> str:
        get_value = self._message.get_value
        code, text = get_value(segment, unit_field), get_value(segment, unit_field, 2)
        unit = doses.parse_dose_unit(code) if code.isdigit() else None
        amount = get_value(segment, amount_field)
        unit_text = str(unit or "") or (text if code.isdigit() else code) or text
        return f"{amount} {unit_text}".strip()[:MAX_VALUE_LENGTH] if amount not in ("", _UNKNOWN_AMOUNT) else ""

    def _add_medication(
        self, drug: Drug, state: MedicationState, time: float, dose: str, key: str, *, is_correction: bool = False
    ) -> None:
        route = self._message.get_value(self._order.get("RXR", []), 1)
        self.medications.append(
            Medication(drug.text, state, time, dose, route, self._order_number, key, is_correction=is_correction)
        )

    def _add_order(self, is_stopped: bool) -> None:
        """An order never starts an infusion. Its discontinuation stops one that was charted under its number."""
        context, orc = self._context, self._order.get("ORC", [])
        segment = next((self._order[name] for name in (*_ORDER_SEGMENTS, "RXA") if name in self._order), None)
        if segment is None:
            return
        drug, time = self._identify_drug(segment), context.read_past_time((orc, 15), (orc, 9)) or context.sent_at
        rate_field = {"RXG": 15, "RXE": 23}.get(segment[0])
        dose = self._format_dose(segment, *_DOSE_FIELDS[segment[0]][1:])
        dose = dose or (self._format_dose(segment, rate_field, rate_field + 1) if rate_field else "")
        if is_stopped:
            # ORC-9 and ORC-15 of a discontinuation are often still those of the original order.
            time = context.sent_at
        self._add_medication(drug, "discontinued" if is_stopped else "ordered", time, dose, "")
        if is_stopped and drug.measure in INFUSIONS:
            number = self._order_number
            self.observations.append(
                Observation(drug.measure, 0, time, Status.FINAL, time, "", "order", number, rank=IMPLIED_RANK)
            )

    def _read_rate(self, rxa: Segment, duration_s: float) -> Dose | None:
        """The rate is RXA-6 in a unit of rate, RXA-12, or RXA-6 over RXA-12 or the duration. None for a bolus."""
        context, per_time = self._context, self._message.get_value(rxa, 12)
        amount = None if self._message.get_value(rxa, 6) == _UNKNOWN_AMOUNT else read_dose(context, rxa, 6, 7)
        if amount and amount.unit.period:
            return amount
        if match := _AMOUNT_WITH_UNIT.fullmatch(per_time):
            value, unit = read_number(context, match[1]), doses.parse_dose_unit(match[2])
            if value is not None and unit and unit.period:
                return Dose(value, unit)
        minutes = duration_s / 60 if duration_s >= _MIN_INFUSION_S else 0
        if match := _TIME_UNIT.fullmatch(per_time):
            minutes = _TIME_UNIT_MINUTES[(match[1] or match[3] or match[4]).upper()] * int(match[2] or 1)
        if not (amount and minutes):
            return None
        is_per_minute = minutes <= 1
        value = round(amount.value / minutes * (1 if is_per_minute else 60), 6)
        return Dose(value, amount.unit._replace(period="min" if is_per_minute else "h"))

    def _read_state(self, rxa: Segment) -> tuple[MedicationState, bool]:
        """Return the state, and whether it is a bolus. Record systems put their own action in RXA-20 or RXA-9."""
        actions = [self._message.get_value(rxa, field, component) for field in (20, 9) for component in (1, 2)]
        is_bolus = any(map(_BOLUS_ACTION.fullmatch, actions))
        if any(map(_STOP_ACTION.fullmatch, actions)):
            return "stopped", is_bolus
        if any(map(_NOT_GIVEN_ACTION.fullmatch, actions)):
            return "not_given", is_bolus
        return "stopped" if read_number(self._context, self._message.get_value(rxa, 6)) == 0 else "given", is_bolus

    def _read_time(self, drug: Drug, *fields: tuple[Segment, int]) -> float | None:
        """None for a time in the future, which is a scheduled dose."""
        timestamp = next(filter(None, (self._context.read_timestamp(*field) for field in fields)), None)
        if timestamp and self._context.is_future(timestamp.time):
            self._context.notices.append(Notice("future_time", drug.measure or ""))
            return None
        return timestamp.time if timestamp else self._context.sent_at

    def _add_administration(self, rxa: Segment) -> None:
        context, message, drug = self._context, self._message, self._identify_drug(rxa)
        if (time := self._read_time(drug, (rxa, 3), (rxa, 4))) is None:
            return
        (state, is_bolus), status = (
            self._read_state(rxa),
            _STATUSES.get(message.get_value(rxa, 21).upper(), Status.FINAL),
        )
        key = f"{message.get_value(rxa, 1)}.{message.get_value(rxa, 2)}"
        shown_state: MedicationState = "deleted" if status is Status.WITHDRAWN else state
        dose = self._format_dose(rxa, 6, 7)
        self._add_medication(drug, shown_state, time, dose, key, is_correction=status is not Status.FINAL)
        if drug.measure is None or (state == "not_given" and status is Status.FINAL):
            return
        # Each administration is its own order, so that a correction of its time finds exactly one original.
        order = f"{self._order_number}#{key}" if self._order_number else ""
        version = Observation(
            drug.measure, None, time, status, context.sent_at, order, drug.measure, self._order_number
        )
        if status is Status.WITHDRAWN or state == "not_given":
            self.observations.append(replace(version, status=Status.WITHDRAWN))
        elif drug.measure in BLOOD_PRODUCTS:
            if state == "given":
                amount, duration_s = read_dose(context, rxa, 6, 7), self._read_duration_s(rxa, time)
                self._add_volume(version, doses.integrate_rate(amount, duration_s) if amount and duration_s else amount)
        else:
            self._add_rate(rxa, version, is_stopped=state == "stopped", is_bolus=is_bolus)

    def _read_duration_s(self, rxa: Segment, start_time: float) -> float:
        end = self._context.read_timestamp(rxa, 4)
        return max(0, end.time - start_time) if end else 0

    def _add_rate(self, rxa: Segment, version: Observation, *, is_stopped: bool, is_bolus: bool) -> None:
        context, duration_s = self._context, self._read_duration_s(rxa, version.time)
        rate = None if is_bolus else self._read_rate(rxa, duration_s)
        if is_stopped and not (rate and rate.value and duration_s):
            self.observations.append(replace(version, value=0.0))
            return
        if rate is None and (is_bolus or read_dose(context, rxa, 6, 7)):
            usable_version = None
        else:
            rate = rate and doses.apply_concentration(rate, self._read_concentration(rxa) or self._order_concentration)
            flags = (f"{DURATION_FLAG_PREFIX}{duration_s:.0f}",) if duration_s else ()
            usable_version = build_rate_version(context, replace(version, flags=flags), rate)
        if usable_version or version.status is Status.CORRECTED:
            self.observations.append(usable_version or replace(version, status=Status.WITHDRAWN))

    def _add_volume(self, version: Observation, amount: Dose | None, unit_count: float = 1) -> None:
        """An administration that gives neither a volume nor a count is `unit_count` units. A rate gives no volume."""
        if amount and amount.unit.period:
            self._context.notices.append(Notice("unknown_unit", version.name))
            return
        if amount and amount.unit == DoseUnit("mL"):
            volume_ml = amount.value
        else:
            volume_ml = (amount.value if amount else unit_count) * _UNIT_VOLUMES_ML[version.name]
        if MEASURES[version.name].is_possible(volume_ml):
            self.observations.append(replace(version, value=float(volume_ml)))
        else:
            self._context.notices.append(Notice("impossible_value", version.name))

    def _add_transfusion(self, btx: Segment) -> None:
        """BTX-11 is TX for a unit that was transfused, and TR for one that was transfused with a reaction."""
        context, message, drug = self._context, self._message, identify_drug(self._context, btx, 3)
        if (time := self._read_time(drug, (btx, 16), (btx, 13))) is None:
            return
        is_given = message.get_value(btx, 11).upper() in ("TX", "TR")
        status, key = (
            context.read_status(btx, 12) or Status.FINAL,
            message.get_value(btx, 2) or message.get_value(btx, 1),
        )
        is_correction = status in AMENDING_STATUSES
        state: MedicationState = "deleted" if status is Status.WITHDRAWN else "given" if is_given else "not_given"
        self._add_medication(drug, state, time, self._format_dose(btx, 9, 10), key, is_correction=is_correction)
        if drug.measure in BLOOD_PRODUCTS:
            order = f"{self._order_number}#{key}"
            version = Observation(drug.measure, None, time, status, context.sent_at, order, drug.measure)
            if state == "given":
                unit_count = read_number(context, message.get_value(btx, 8)) or 1
                self._add_volume(version, read_dose(context, btx, 9, 10), unit_count)
            elif is_correction:
                self.observations.append(replace(version, status=Status.WITHDRAWN))
