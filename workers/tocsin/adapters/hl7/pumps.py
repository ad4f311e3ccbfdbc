"""Reads an infusion pump's status or event, as IHE's PCD-01 and PCD-10 send them."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tocsin.adapters.hl7.context import ParseContext
from tocsin.adapters.hl7.medications import build_rate_version, identify_drug, read_dose, read_number
from tocsin.adapters.hl7.observations import ObservationRequest, resolve_time
from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.adapters.results.types import Notice
from tocsin.domain.measurements import doses
from tocsin.domain.measurements.doses import Dose, DoseUnit
from tocsin.domain.patients.facts import PUMP_CHANNEL_PREFIX, Medication, Observation, Status
from tocsin.domain.patients.result_versions import AMENDING_STATUSES
from tocsin_schemas.vocabulary import INFUSIONS

# Each attribute's MDC numbers and reference ids.
_ATTRIBUTES = {
    code: attribute
    for attribute, codes in {
        "drug": "184514 MDC_DRUG_NAME_LABEL 184330 MDC_DRUG_NAME_TYPE",
        "dose_rate": "157924 MDC_RATE_DOSE",
        "flow": "157784 MDC_FLOW_FLUID_PUMP",
        "current_flow": "158014 MDC_FLOW_FLUID_PUMP_CURRENT",
        "concentration": "157760 MDC_CONC_DRUG",
        "status": "184519 MDC_PUMP_INFUSING_STATUS 184508 MDC_PUMP_STAT",
        "delivery_status": "158005 MDC_PUMP_CURRENT_DELIVERY_STATUS",
        "event": "MDC_ATTR_EVT_COND MDCX_ATTR_EVT_COND",
    }.items()
    for code in codes.split()
}
_RATE_ATTRIBUTES = ("dose_rate", "current_flow", "flow")
_STOPPED_STATUS = re.compile(r"not.(?:infusing|delivering)|paused|stopped|standby|idle|kvo|off\b|complete|ready", re.I)
_STOP_EVENT = re.compile(r"DELIV_(?:STOP|COMP)")
_Attributes = dict[str, Segment]


def _get_attribute(message: Message, obx: Segment) -> str | None:
    """An MDC number counts only in that system, as a local code may be any number."""
    code, name, system = (message.get_value(obx, 3, component) for component in (1, 2, 3))
    return _ATTRIBUTES.get(name) or (_ATTRIBUTES.get(code) if system == "MDC" or not code.isdigit() else None)


def is_pump_report(message: Message, obx_segments: list[Segment]) -> bool:
    return any(
        len(obx) > 3 and "MDC" in obx[3] and _get_attribute(message, obx) not in (None, "event") for obx in obx_segments
    )


def _group_by_drug(message: Message, obx_segments: list[Segment]) -> Iterator[tuple[str, _Attributes]]:
    """OBX-4 is system.module.channel.metric. A module's channels that name no drug apply to all of its drugs."""
    modules: dict[str, dict[str, _Attributes]] = defaultdict(lambda: defaultdict(dict))
    event: _Attributes = {}
    for obx in obx_segments:
        if (attribute := _get_attribute(message, obx)) == "event":
            event = {attribute: obx}
        elif attribute:
            path = message.get_value(obx, 4).split(".")
            is_containment_path = len(path) >= 4
            module, channel = (".".join(path[:2]), path[2]) if is_containment_path else ("", ".".join(path))
            modules[module][channel][attribute] = obx
    for module, channels in modules.items():
        sources = {channel: attributes for channel, attributes in channels.items() if "drug" in attributes}
        shared = dict(event)
        for channel, attributes in channels.items():
            shared |= {} if channel in sources else attributes
        for channel, attributes in (sources or {"": {}}).items():
            yield f"{module}.{channel}", shared | attributes


def _is_stopped(context: ParseContext, attributes: _Attributes) -> bool:
    """A change of rate also sends a stop event, but with a status that is still infusing."""
    message = context.message
    statuses = [message.get_text(attributes[name], 5) for name in ("status", "delivery_status") if name in attributes]
    if any(map(_STOPPED_STATUS.search, statuses)):
        return True
    if not statuses and _STOP_EVENT.search(message.get_text(attributes.get("event", []), 5)):
        return True
    return any(read_number(context, message.get_value(attributes.get(name, []), 5)) == 0 for name in _RATE_ATTRIBUTES)


def _read_rate(context: ParseContext, attributes: _Attributes, drug_name: str) -> Dose | None:
    rates = (read_dose(context, attributes[name], 5, 6) for name in _RATE_ATTRIBUTES if name in attributes)
    obx = attributes.get("concentration", [])
    amount = read_number(context, context.message.get_value(obx, 5)) or 0
    units = (context.message.get_value(obx, 6, component) for component in (1, 2, 4))
    stated = next(filter(None, (doses.parse_concentration(amount, unit) for unit in units if unit)), None)
    rate = next(filter(None, rates), None)
    return rate and doses.apply_concentration(rate, stated or doses.find_concentration(drug_name))


def read_pump_report(
    context: ParseContext, obr: Segment, obx_segments: list[Segment], request: ObservationRequest
) -> Iterator[Observation | Medication]:
    """Yield an observation for each drug that rules use, and a medication for any other."""
    message = context.message
    device_id = next(filter(None, (message.get_value(obx, 18) for obx in obx_segments)), "")
    for channel, attributes in _group_by_drug(message, obx_segments):
        drug = identify_drug(context, attributes["drug"], 5) if "drug" in attributes else identify_drug(context, obr, 4)
        is_stopped = _is_stopped(context, attributes)
        rate = Dose(0.0, DoseUnit("mL", period="h")) if is_stopped else _read_rate(context, attributes, drug.text)
        obx = next(attributes[name] for name in (*_RATE_ATTRIBUTES, *attributes) if name in attributes)
        time, flags = resolve_time(context, obx, request)
        sub_id = f"{PUMP_CHANNEL_PREFIX}{device_id}/{channel}"
        if context.is_future(time):
            context.notices.append(Notice("future_time", drug.measure or ""))
        elif drug.measure in INFUSIONS:
            status = context.read_status(obx, 11) or Status.FINAL
            status = status if status in AMENDING_STATUSES else Status.FINAL
            template = Observation(
                drug.measure, None, time, status, request.issued_at, "", drug.measure, sub_id, "", flags
            )
            version = template if status is Status.WITHDRAWN else build_rate_version(context, template, rate)
            yield from filter(None, [version])
        elif rate and drug.text:
            dose = "" if is_stopped else f"{rate.value:g} {rate.unit}"
            yield Medication(drug.text, "stopped" if is_stopped else "given", time, dose, key=sub_id)
