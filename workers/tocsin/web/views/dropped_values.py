"""The values that intake dropped, and the codes that are still unmapped."""

from collections import defaultdict
from collections.abc import Iterable

from tocsin.common.clock import HOUR_S, to_datetime
from tocsin.config.code_map import CodeMap
from tocsin.pipeline.intake.drop_reasons import DROP_REASONS
from tocsin.store.dropped_values import DropTotal
from tocsin.store.feeds import UnmappedCode
from tocsin.web.response_models.operations import DroppedValuesView, UnmappedCodeView


def build_dropped_values_views(totals: Iterable[DropTotal]) -> list[DroppedValuesView]:
    """One for each sender and reason. Those that reprocessing can recover come first, then the largest."""
    groups: dict[tuple[str, str], list[DropTotal]] = defaultdict(list)
    for total in totals:
        groups[total.sender, total.reason].append(total)
    views: list[DroppedValuesView] = [
        {
            "sender": sender,
            "reason": reason,
            "description": DROP_REASONS[reason].description,
            "remedy": DROP_REASONS[reason].remedy,
            "is_recoverable": DROP_REASONS[reason].is_recoverable,
            "count": sum(total.value_count for total in group),
            "measurements": [total.measure for total in group if total.measure],
            "since": to_datetime(min(total.first_hour for total in group) * HOUR_S),
            "until": to_datetime((max(total.last_hour for total in group) + 1) * HOUR_S),
        }
        for (sender, reason), group in groups.items()
    ]
    return sorted(views, key=lambda view: (not view["is_recoverable"], -view["count"]))


def _is_mapped(unmapped: UnmappedCode, code_map: CodeMap) -> bool:
    """A code that is mapped only for some sub-ids or values counts as mapped until it is dropped again."""
    source, code, system, text, _ = unmapped.code
    if code_map.find_mapping(source, code, system, text, "", ()):
        return True
    return unmapped.last_seen_at <= code_map.loaded_at and code_map.has_code(source, code, system, text)


def build_unmapped_code_views(codes: Iterable[UnmappedCode], code_map: CodeMap) -> list[UnmappedCodeView]:
    return [
        {
            "source": unmapped.code.source,
            "code": unmapped.code.code,
            "system": unmapped.code.system,
            "text": unmapped.code.text,
            "unit": unmapped.code.unit,
            "count": unmapped.occurrence_count,
            "seen": to_datetime(unmapped.last_seen_at),
        }
        for unmapped in codes
        if not _is_mapped(unmapped, code_map)
    ]
