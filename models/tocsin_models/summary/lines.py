"""Builds a summary's dated and cited lines."""

from collections.abc import Sequence

from tocsin_models.summary.content import Item
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.selection import format_passage
from tocsin_schemas.records import Line


def _add_dates(line: Line, passage: Passage) -> Line:
    line.written, line.day = passage.entry.written, passage.entry.day
    if passage.source:
        line.first_written, line.first_day = passage.source.entry.written, passage.source.entry.day
    return line


def build_line(item: Item) -> Line:
    passage = item.passage
    # A second arrest may be worded like the first, but does not replace it.
    is_current_note = item.kind == "note" and not item.is_superseded and item.event in (None, "peak", "nadir")
    previous_version = passage.previous_version if is_current_note else None
    line = Line(
        text=format_passage(passage) if item.kind == "note" else passage.text,
        kind="changed" if previous_version else item.kind,
        citations=[passage.citation],
        was=previous_version.text if previous_version else None,
        event=item.event,
        is_superseded=item.is_superseded,
        conflict=item.conflict.text if item.conflict else None,
    )
    return _add_dates(line, passage)


def build_generated_line(text: str, sources: Sequence[Passage]) -> Line:
    """The line is dated by the oldest of `sources`, so that no part of it appears more recent than it is."""
    line = Line(text=text, kind="generated", citations=[source.citation for source in sources])
    return _add_dates(line, min(sources, key=lambda source: source.position))
