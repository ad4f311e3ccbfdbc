"""The notices that mean a value was dropped, with what an integration engineer can do about each."""

from collections.abc import Iterator
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.store.dropped_values import DropKey


class DropReason(NamedTuple):
    description: str
    """Follows the word "values"."""
    remedy: str
    is_recoverable: bool = True
    """Whether a change of settings can make reprocessing recover the value."""


DROP_REASONS = {
    "future_time": DropReason("timestamped after their arrival", "set `timezone`, or raise `limits.clock_skew_s`"),
    "unmapped_code": DropReason("with an unmapped code", "add it to `code_map`"),
    "unknown_unit": DropReason("with an unknown unit", "give the code a `unit` in `code_map`"),
    "missing_unit": DropReason("without a unit", "give the code a `unit` in `code_map`"),
    "ambiguous_number": DropReason("with an ambiguous number", "set the source's `decimal_mark`"),
    "unknown_answer": DropReason(
        "with an unknown answer", "give it a `value_sent` and a `maps_to_value` in `code_map`"
    ),
    "impossible_value": DropReason("outside the possible range", "check the sender's unit and device", False),
    "not_a_number": DropReason("with text in place of a number", "check what the sender puts in the value", False),
    "flagged_invalid": DropReason("flagged as invalid by the sender", "check the device", False),
    "unknown_concentration": DropReason("without the drug's concentration", "have the sender include it", False),
    "not_blood": DropReason("from a specimen other than blood", "check the specimen, if it is blood", False),
    "not_arterial": DropReason("from venous or capillary blood", "check the specimen, if it is arterial", False),
    "skin_temperature": DropReason("too low to trust from a skin probe", "measure a core temperature", False),
}


def iterate_drop_keys(parsed_input: ParsedInput) -> Iterator[DropKey]:
    """Yield one key for each value that was dropped from `parsed_input`."""
    for reason, measure in parsed_input.notices:
        if reason in DROP_REASONS:
            yield parsed_input.sender, reason, measure, int(parsed_input.received // HOUR_S)
