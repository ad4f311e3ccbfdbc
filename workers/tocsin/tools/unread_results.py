"""Summarizes the results that gave no value, by code, and drafts the code map rows that would read them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tocsin.adapters.results.types import UNMAPPED_CODE, UnreadResult
from tocsin.config.code_map import LocalCode
from tocsin.domain.measurements.answers import read_answer
from tocsin.domain.measurements.codes import BLOOD_PRESSURE
from tocsin.domain.measurements.suggestions import suggest_measure
from tocsin_schemas.vocabulary import MEASURES

_MAX_DISTINCT_VALUES = 200
_MAX_SAMPLE_SIZE = 50
_MAX_ROWS_PER_CODE = 20
_EXAMPLE_COUNT = 3
# A draft becomes a configuration file, so it has no free text or long number that could identify a patient.
_NUMBER = re.compile(r"[<>-]?\d{1,4}(?:[.,/]\d{1,3})?")
# The reasons that a row of the code map can remove.
_MAPPABLE_REASONS = (UNMAPPED_CODE, "unknown_unit", "missing_unit", "unknown_answer")


def get_examples(values: Counter[str]) -> list[str]:
    return [value for value, _ in values.most_common(_EXAMPLE_COUNT)]


@dataclass
class UnreadCode:
    """The results of one code that were not read for one reason."""

    reason: str
    measure: str
    """Empty if the code is unmapped."""
    variants: Counter[LocalCode] = field(default_factory=Counter)
    values_by_sub_id: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add_result(self, result: UnreadResult) -> None:
        self.variants[result.code] += 1
        is_tracked = result.sub_id in self.values_by_sub_id or len(self.values_by_sub_id) <= _MAX_ROWS_PER_CODE
        values = self.values_by_sub_id[result.sub_id] if is_tracked else Counter()
        if result.value and (result.value in values or len(values) < _MAX_DISTINCT_VALUES):
            values[result.value] += 1

    @property
    def code(self) -> LocalCode:
        """With its most common text and unit."""
        return self.variants.most_common(1)[0][0]

    @property
    def needs_measure(self) -> bool:
        """A blood pressure that is not of the form 120/80 needs a measurement for each sub-id."""
        return self.reason == UNMAPPED_CODE or (self.measure, self.reason) == (BLOOD_PRESSURE, "not_a_number")

    @property
    def values(self) -> Counter[str]:
        return sum(self.values_by_sub_id.values(), Counter())

    def suggest_measure(self, sub_id: str | None = None) -> str | None:
        """Return the suggestion for the results with `sub_id`, or for all of them."""
        if not self.needs_measure:
            return self.measure if self.reason in _MAPPABLE_REASONS else None
        code, values = self.code, self.values if sub_id is None else self.values_by_sub_id[sub_id]
        text = f"{code.text or code.code} {sub_id}" if sub_id else code.text
        return suggest_measure(code.code, text, code.unit, [value for value, _ in values.most_common(_MAX_SAMPLE_SIZE)])

    def _build_row(self, suggestion: str | None, values: Counter[str], count: int, **cells: str) -> dict[str, str]:
        code = self.code
        return code._asdict() | {
            "unit": "",
            "unit_sent": code.unit,
            "count": str(count),
            "suggestion": suggestion or "",
            "problem": self.reason,
            "examples": " | ".join(filter(_NUMBER.fullmatch, get_examples(values))),
            **cells,
        }

    def build_draft_rows(self) -> Iterator[dict[str, str]]:
        """Yield one row for the code, or one for each sub-id if they differ in meaning, then one per unknown answer."""
        if not self.needs_measure and self.reason not in _MAPPABLE_REASONS:
            return
        suggestions = {sub_id: self.suggest_measure(sub_id) for sub_id in self.values_by_sub_id if sub_id}
        has_meaningful_sub_ids = len(set(suggestions.values())) > 1 or bool(self.needs_measure and self.measure)
        if has_meaningful_sub_ids and len(suggestions) <= _MAX_ROWS_PER_CODE:
            for sub_id, values in self.values_by_sub_id.items():
                yield self._build_row(suggestions.get(sub_id), values, values.total(), sub_id=sub_id)
            return
        name = self.suggest_measure()
        if self.reason != "unknown_answer":
            yield self._build_row(name, self.values, self.variants.total())
        if name and name != BLOOD_PRESSURE and (MEASURES[name].labels or self.reason == "unknown_answer"):
            for value, count in self.values.most_common(_MAX_ROWS_PER_CODE):
                if not read_answer(name, value):
                    yield self._build_row(name, Counter(), count, value_sent=value, problem="unknown_answer")


class UnreadSummary:
    def __init__(self) -> None:
        self._codes: dict[tuple[str, ...], UnreadCode] = {}

    def add_results(self, results: Iterable[UnreadResult]) -> None:
        for result in results:
            key = (*result.code[:3], result.reason, result.measure)
            self._codes.setdefault(key, UnreadCode(result.reason, result.measure)).add_result(result)

    def rank_by_frequency(self) -> list[UnreadCode]:
        return sorted(self._codes.values(), key=lambda code: -code.variants.total())
