"""Builders of well-formed HL7 v2 messages."""

from collections.abc import Mapping
from typing import NamedTuple

from tocsin.adapters.hl7.times import format_timestamp
from tocsin.adapters.hl7.tokenizer import STANDARD_DELIMITERS
from tocsin.common.clock import DAY_S, to_datetime
from tocsin_schemas.vocabulary import MEASURES

TimedMessage = tuple[float, bytes]
"""The sending time and the message."""


class Bed(NamedTuple):
    authority: str
    patient_id: str
    birth_date: str
    sex: str
    location: str
    name: str = ""

    @property
    def patient(self) -> str:
        return f"{self.authority}/{self.patient_id}"


def format_birth_date(age_years: float, time: float) -> str:
    """The date is six months from a birthday at `time`, so that the age in years is constant during a stay."""
    return f"{to_datetime(time - (int(age_years) + 0.5) * 365.25 * DAY_S):%Y%m%d}"


def _build_message(bed: Bed, message_type: str, time: float, *segments: str) -> bytes:
    timestamp = format_timestamp(time)
    return "\r".join(
        (
            f"MSH|^~\\&|DEMO|{bed.authority}|TOCSIN||{timestamp}||{message_type}|{int(time)}|P|2.5.1",
            *([f"EVN||{timestamp}"] if message_type.startswith(("ADT", "MDM")) else []),
            f"PID|1||{bed.patient_id}^^^{bed.authority}^MR||{bed.name}||{bed.birth_date}|{bed.sex}",
            f"PV1|1|I|{bed.location}",
            *segments,
        )
    ).encode()


def build_admission(bed: Bed, time: float, *segments: str) -> bytes:
    return _build_message(bed, "ADT^A01^ADT_A01", time, *segments)


def build_update(bed: Bed, time: float, *segments: str) -> bytes:
    return _build_message(bed, "ADT^A08^ADT_A01", time, *segments)


def build_discharge(bed: Bed, time: float) -> bytes:
    return _build_message(bed, "ADT^A03^ADT_A03", time)


def build_diagnosis_segment(coding: str) -> str:
    return f"DG1|1||{coding}"


def build_procedure_segment(coding: str, time: float) -> str:
    return f"PR1|1||{coding}||{format_timestamp(time)}"


def build_result_segment(coding: str, value: float | str, unit: str = "", sub_id: str = "", set_id: int = 1) -> str:
    value_type, text = ("ST", value) if isinstance(value, str) else ("NM", f"{value:g}")
    return f"OBX|{set_id}|{value_type}|{coding}|{sub_id}|{text}|{unit}|||||F"


def build_results(
    bed: Bed, time: float, values: Mapping[str, float], *segments: str, sent: float | None = None
) -> bytes:
    """`segments` are further results. `sent` defaults to `time`, when the values were observed."""
    obx_segments = (
        build_result_segment(f"{MEASURES[name].loinc[0]}^{name}^LN", value, MEASURES[name].unit, set_id=set_id)
        for set_id, (name, value) in enumerate(values.items(), 1)
    )
    obr_segment = f"OBR|1||{int(time)}|FLOW^Flowsheet^L|||{format_timestamp(time)}"
    return _build_message(bed, "ORU^R01^ORU_R01", sent or time, obr_segment, *obx_segments, *segments)


def build_administration(bed: Bed, time: float, order: str, drug: str, amount: float, unit: str) -> bytes:
    """`amount` is an infusion's rate, with 0 for a stop, or the amount of a dose or a transfusion."""
    rxa_segment = f"RXA|0|1|{format_timestamp(time)}||^{drug}|{amount:g}|{unit}|||||||||||||CP|A"
    return _build_message(bed, "RAS^O17^RAS_O17", time, f"ORC|RE|{order}", rxa_segment)


def build_note(bed: Bed, time: float, text: str) -> bytes:
    txa_segment = f"TXA|1|PR||{format_timestamp(time)}||||||||{bed.patient_id}-{int(time)}|||||AU"
    return _build_message(
        bed,
        "MDM^T02^MDM_T02",
        time,
        txa_segment,
        f"OBX|1|TX|11506-3^Progress note^LN||{STANDARD_DELIMITERS.escape_text(text)}||||||F",
    )
