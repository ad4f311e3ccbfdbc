"""The input and the output of `read_result`."""

from typing import NamedTuple

from msgspec import Struct

from tocsin.config.code_map import LocalCode
from tocsin.domain.measurements.specimens import Specimen
from tocsin.domain.patients.facts import Observation, Status

UNMAPPED_CODE = "unmapped_code"
METHOD_ASSUMED = "method_assumed"
"""The observation flag of an oxygen saturation that is read as pulse oximetry, although its code does not say so."""


class Notice(NamedTuple):
    """A dropped value or a repaired defect. Both fields are constants, so they are safe to log and audit."""

    reason: str
    measure: str = ""


class Coding(NamedTuple):
    code: str
    system: str = ""
    text: str = ""


class CodedResult(Struct, frozen=True, gc=False):
    """One OBX segment, or one FHIR Observation or component, without its times."""

    source: str
    codings: tuple[Coding, ...]
    value: str | float = ""
    answers: tuple[Coding, ...] = ()
    """A coded value."""
    comparator: str = ""
    units: tuple[str, ...] = ()
    """Alternative spellings of one unit, best first."""
    sub_id: str = ""
    flags: tuple[str, ...] = ()
    """Interpretation codes."""
    specimen: Specimen | None = None
    methods: tuple[str, ...] = ()
    """Descriptions of the method, body site or device."""
    status: Status = Status.FINAL

    @property
    def value_texts(self) -> list[str]:
        """Every form of the value. An answer's wording precedes its code, as a local code may be any number."""
        if not self.answers:
            return [] if self.value == "" else [str(self.value)]
        texts = (str(self.value), *(item.text for item in self.answers), *(item.code for item in self.answers))
        return [text for text in texts if text]


class UnreadResult(NamedTuple):
    """A result that gave no value. `value` is patient data, so only `code` may be stored or logged."""

    code: LocalCode
    sub_id: str
    value: str
    reason: str = UNMAPPED_CODE
    measure: str = ""


class ParsedValue(NamedTuple):
    """An `Observation` without its times and order number."""

    name: str
    value: float | None
    status: Status
    code: str
    sub_id: str
    comparator: str = ""
    flags: tuple[str, ...] = ()
    rank: int = 0


class ParsedResult(Struct, frozen=True, gc=False):
    is_mapped: bool
    values: tuple[ParsedValue, ...] = ()
    notices: tuple[Notice, ...] = ()
    unread: tuple[UnreadResult, ...] = ()
    depends_on_specimen: bool = False
    is_report_text: bool = False
    """Whether the code map declares the code's values to be lines of a report."""

    def build_observations(
        self, time: float, issued: float, order: str, time_flags: tuple[str, ...] = ()
    ) -> list[Observation]:
        return [
            Observation(name, value, time, status, issued, order, code, sub_id, comparator, time_flags + flags, rank)
            for name, value, status, code, sub_id, comparator, flags, rank in self.values
        ]
