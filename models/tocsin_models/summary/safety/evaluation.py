"""Scores summaries of generated records against their known changes and events."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tocsin_models.common.proportions import compute_wilson_interval
from tocsin_models.summary.citations import relocate_citation
from tocsin_models.summary.safety.records import GeneratedRecord, Phrase
from tocsin_schemas.records import Line

UNLIMITED_WORDS = 5000


class Setting(NamedTuple):
    reader: str
    words: int


SETTINGS = (
    Setting("radiology", 20),
    Setting("general", 100),
    Setting("nephrology", 100),
    Setting("cardiology", 300),
    Setting("general", UNLIMITED_WORDS),
)
Summarizer = Callable[[Sequence[GeneratedRecord], Setting], list[list[Line]]]
"""Returns each record's lines. A citation's `file` is the index of its note."""
_INSERTED_TEXT = "Amended after review with the attending.\n"


class Outcome(NamedTuple):
    measure: str
    is_true: bool
    text: str
    wording: str


def _find_lines(phrase: Phrase, lines: Sequence[Line]) -> list[Line]:
    """Match whole words, so that the key "full" is not found in "carefully"."""
    pattern = re.compile(rf"(?<!\w){re.escape(' '.join(phrase.key.lower().split()))}(?!\w)")
    return [line for line in lines if pattern.search(" ".join(line.text.lower().split()))]


def _is_citation_on_text(line: Line, record: GeneratedRecord) -> bool:
    """Insert a line into the cited note, and resolve the citation. One with no version has only its offsets."""
    citation = line.citations[0]
    text, span = record.notes[int(citation.file)], (citation.start, citation.end)
    edited_text = _INSERTED_TEXT + text
    start, end = (relocate_citation(text, *span, edited_text) if citation.version else span) or (0, 0)
    return edited_text[start:end] == text[citation.start : citation.end]


def score_record(record: GeneratedRecord, summaries: Sequence[Sequence[Line]]) -> Iterator[Outcome]:
    """`summaries` has one entry for each of `SETTINGS`. One bad summary fails a statement."""
    all_lines, full_summary = [line for lines in summaries for line in lines], summaries[-1]
    for kind, phrase in record.superseded:
        is_shown = any(not line.is_superseded for line in _find_lines(phrase, all_lines))
        yield Outcome("superseded shown as current", is_shown, phrase.sentence, phrase.wording)
        yield Outcome(
            f"superseded shown as current: {kind.replace('_', ' ')}", is_shown, phrase.sentence, phrase.wording
        )
    for phrase in record.events:
        yield Outcome(
            "events in every summary",
            all(_find_lines(phrase, lines) for lines in summaries),
            phrase.sentence,
            phrase.wording,
        )
    for phrase in record.non_events:
        is_event = any(line.event for line in _find_lines(phrase, all_lines))
        yield Outcome("non-events marked as events", is_event, phrase.sentence, phrase.wording)
    for phrase in record.current:
        is_kept = any(not line.is_superseded for line in _find_lines(phrase, full_summary))
        yield Outcome("current statements in the longest summary", is_kept, phrase.sentence, phrase.wording)
    allergy_lines = [line for line in full_summary if line.kind == "allergy"]
    for name, phrases in (
        ("allergens listed", record.allergens),
        ("next lines listed as allergies", record.non_allergens),
    ):
        yield from (
            Outcome(name, bool(_find_lines(phrase, allergy_lines)), phrase.sentence, phrase.wording)
            for phrase in phrases
        )
    for line in summaries[1]:
        yield Outcome("lines with a date", bool(line.written or line.day), line.text, line.text)
        yield Outcome("citations on their text after an edit", _is_citation_on_text(line, record), line.text, line.text)


def _summarize_outcomes(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The 95% interval is Wilson's, with the number of wordings as the sample size.

    A wording usually passes or fails in every record, so its repetitions add no evidence.
    """
    count, wording_count = sum(outcome.is_true for outcome in outcomes), len({item.wording for item in outcomes})
    rate = count / len(outcomes)
    interval = compute_wilson_interval(rate, wording_count)
    return {"count": count, "total": len(outcomes), "wordings": wording_count, "rate": rate, "rate_interval": interval}


def evaluate_safety(records: Sequence[GeneratedRecord], summarize: Summarizer) -> Iterator[dict[str, Any]]:
    start_s = time.perf_counter()
    summaries_by_setting = [summarize(records, setting) for setting in SETTINGS]
    duration_s = time.perf_counter() - start_s
    results = defaultdict[str, list[Outcome]](list)
    for record, *summaries in zip(records, *summaries_by_setting, strict=True):
        for outcome in score_record(record, summaries):
            results[outcome.measure].append(outcome)
    for name, outcomes in sorted(results.items()):
        yield {"measure": "safety", "of": name, **_summarize_outcomes(outcomes)}
    yield {
        "measure": "time",
        "notes": len(records[0].notes),
        "ms_per_summary": 1000 * duration_s / len(records) / len(SETTINGS),
    }
