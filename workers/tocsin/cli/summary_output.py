"""A summary as a terminal table."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from tocsin.cli.output import print_table
from tocsin_schemas.records import Line


def _format_date(written: datetime | None, day: str | None, timezone: ZoneInfo) -> str:
    return f"{written.astimezone(timezone):%Y-%m-%d %H:%M}".removesuffix(" 00:00") if written else day or ""


def _format_row(line: Line, timezone: ZoneInfo) -> tuple[str, str, str, str]:
    date = _format_date(line.written, line.day, timezone)
    first_date = _format_date(line.first_written, line.first_day, timezone)
    labels = (line.event, line.kind.replace("_", " ") if line.kind != "note" else None)
    details = (("was", line.was), ("allergy", line.conflict))
    return (
        f"{date}\nsince {first_date}" if first_date not in ("", date) else date,
        ", ".join(filter(None, labels)),
        " ".join(line.marked_text.split())
        + "".join(f"\n({label}: {' '.join(text.split())})" for label, text in details if text),
        "\n".join(f"{Path(citation.file).name}:{citation.start}" for citation in line.citations),
    )


def print_summary(lines: Sequence[Line], source: str, timezone: ZoneInfo) -> None:
    print_table(("Date", "", "Summary", "Source"), [_format_row(line, timezone) for line in lines], source)
