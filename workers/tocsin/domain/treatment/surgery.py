"""Distinguishes operations from the bedside procedures that PR1 also lists."""

import re
from functools import lru_cache

from tocsin.common.clock import DAY_S
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.facts import Procedure

_POSTOPERATIVE_PERIOD_S = 7 * DAY_S
_OPERATION_NAME = re.compile(
    r"bypass|cabg|valve|sternotomy|thoracotomy|laparotomy|ectomy|transplant|repair|surg|operat|explor|\bvats\b", re.I
)
_CARDIAC_SURGERY_SERVICE = re.compile(r"\b(?:csurg|cts|(?:cardi\w+|heart|ct|cv) ?surg\w*)\b", re.I)
_BEDSIDE_NAME = re.compile(
    r"centesis|pleural|chest (?:tube|drain)|thoracostomy|intercostal|cathet|\bline\b|dialysis|intubat|endotracheal"
    r"|ventilat|scopy|transfus|infusion|puncture|x.?ray|echocard|ultrasound|tomograph|angiogra|cardioversion",
    re.I,
)
# ICD-10-PCS outside the surgical section, or with an approach that is neither open nor thoracoscopic.
# ICD-9-CM's chapter 16 and its bedside procedures. CPT's drains, lines and medicine section.
_BEDSIDE_CODE = re.compile(
    r"(?=\w*[A-Z])(?:[1-9B-H]\w{6}|0\w{3}[378X]\w\w)"
    r"|(?:8[7-9]|9\d)\d\d?|34(?:0[49]|91)|389\d|3995|332[1-4]|372[1-3]"
    r"|3255[1-7]|31500|365[5-6]\d|36620|9\d{4}"
)


@lru_cache(maxsize=1024)
def _is_operation(code: str, name: str) -> bool:
    """An unrecognized procedure counts as an operation, so that its bleeding is not missed."""
    if _OPERATION_NAME.search(name):
        return True
    return not (_BEDSIDE_NAME.search(name) or _BEDSIDE_CODE.fullmatch(code.replace(".", "").upper()))


def is_under_cardiac_surgery(encounter: Encounter) -> bool:
    return bool(_CARDIAC_SURGERY_SERVICE.search(encounter.service or ""))


def get_end_time(procedure: Procedure) -> float | None:
    return procedure.ended or procedure.started


def find_last_operation(encounter: Encounter, time: float) -> Procedure | None:
    """The last operation of the 7 days before `time`, or else one that has no date."""
    operations = (
        procedure
        for procedure in encounter.procedures
        if _is_operation(procedure.code, procedure.name)
        and (procedure.started is None or 0 <= time - procedure.started <= _POSTOPERATIVE_PERIOD_S)
    )
    return max(operations, key=lambda procedure: get_end_time(procedure) or 0, default=None)
