"""Distinguishes a report's text from device alarms and flowsheet answers, which use the same OBX value types."""

import re
from functools import cached_property

from tocsin.adapters.hl7.orders import read_accession
from tocsin.adapters.hl7.tokenizer import Message, Segment
from tocsin.adapters.text.sections import find_section_heading
from tocsin.domain.measurements.codes import normalize_system

TEXT_TYPES = ("TX", "FT", "ST", "")
_NURSING_SECTIONS = ("", "NRS", "ICU")
_MIN_SENTENCE_WORDS = 8


def _compile_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})", re.I)


_DEVICE_SYSTEM = re.compile(r"MDIL|99(?:MNDRY|PHILIPS)", re.I)
_FLOWSHEET_SYSTEM = _compile_words(r"\w*flo(?:w|\b|id|_)|fdc")
_FLOWSHEET_ORDER = _compile_words(r"alarm|alert|monitor|vital|flow.?sheet|assessment|nurs|care.?plan|device|spotcheck")
_FLOWSHEET_LABEL = _compile_words(r"alarm|alert|inop|rhythm|arrhythm|ectop|precaution|educat|teach|topic|goal|risk")
_REPORT_ORDER = _compile_words(
    r"report|note|summary|consult|x.?r|cxr|radio|imag|chest|thora|ct|mri?\b|us\b|ultras|echo|e[ck]g|holter|angio"
    r"|scan|\w*scopy|patho|cyto|biops|cultur|micro|smear"
)
_NOTE_LABEL = _compile_words(r"notes?\b|narrative")
_REPORT_LABEL = _compile_words(
    r"report|impression|finding|conclusion|interpret|diagnos|result|te?xt|body\b|line\b|comment|summary|history"
    r"|indication|exam|techni|compar|addend|gdt|imp\b|rec\b|adt\b"
)


def read_section_heading(message: Message, obx: Segment) -> str:
    """Return the heading of the section that OBX-3 names by its suffix, code or text, or an empty string."""
    components = message.get_components(obx, 3)
    suffix = message.get_component(components, 1, 2)
    return find_section_heading(suffix, *(message.get_component(components, index) for index in (1, 2, 4, 5)))


class NarrativeClassifier:
    """Classifies the text OBX segments of one order. Text in doubt is narrative, so that no finding is missed."""

    def __init__(self, message: Message, order_segments: dict[str, Segment], content: list[Segment]) -> None:
        self._message, self._order_segments, self._content = message, order_segments, content
        self._obr = order_segments.get("OBR", [])

    @cached_property
    def _service(self) -> str:
        return " ".join(self._message.get_value(self._obr, 4, component) for component in (1, 2)).strip()

    @cached_property
    def _is_report_order(self) -> bool:
        message, obr = self._message, self._obr
        has_section = message.get_value(obr, 24).upper() not in _NURSING_SECTIONS
        has_interpreter = any(message.get_components(obr, 32))
        return has_section or has_interpreter or bool(read_accession(message, self._order_segments))

    @cached_property
    def is_flowsheet_order(self) -> bool:
        has_flowsheet_name = bool(_FLOWSHEET_ORDER.search(self._service)) and not _NOTE_LABEL.search(self._service)
        return has_flowsheet_name and not self._is_report_order and "report" not in self._service.lower()

    @cached_property
    def _codes_with_sentences(self) -> set[str]:
        """The OBX-3 fields that have a sentence as a value. Their shorter values are lines of the same text."""
        texts = ((obx[3], obx[5].rstrip()) for obx in self._content if obx[0] == "OBX" and len(obx) > 5)
        return {code for code, text in texts if text.endswith(".") or text.count(" ") + 1 >= _MIN_SENTENCE_WORDS}

    @cached_property
    def _has_numbers(self) -> bool:
        return any(obx[0] == "OBX" and obx[2:3] == ["NM"] for obx in self._content)

    def is_narrative(self, obx: Segment) -> bool:
        message = self._message
        value_type = message.get_value(obx, 2).upper()
        if value_type not in TEXT_TYPES:
            # The standard gives an impression a coded type, with dictated text in its second component.
            is_impression = value_type in ("CE", "CWE") and message.get_value(obx, 3, 1, 2).upper() == "IMP"
            return value_type == "ED" or is_impression
        code, text, system = (message.get_value(obx, 3, component) for component in (1, 2, 3))
        label = obx[3] if len(obx) > 3 else ""
        if normalize_system(system) == "MDC" or _DEVICE_SYSTEM.match(system) or text.startswith("MDC_"):
            return False
        if _NOTE_LABEL.search(label):
            return True
        if _FLOWSHEET_SYSTEM.search(system):
            return False
        if self.is_flowsheet_order:
            return label in self._codes_with_sentences and not _FLOWSHEET_LABEL.search(f"{label} {self._service}")
        if self._is_report_order or _REPORT_ORDER.search(self._service) or not (code or text):
            return True
        if _FLOWSHEET_LABEL.search(label):
            return False
        if _REPORT_LABEL.search(label) or _REPORT_ORDER.search(label) or label in self._codes_with_sentences:
            return True
        if not self._has_numbers and read_section_heading(message, obx):
            return True
        if not any(obx[5:6]):
            # It may withdraw a report.
            return not self._has_numbers
        return value_type in ("TX", "FT") and bool(self._service) and not self._has_numbers
