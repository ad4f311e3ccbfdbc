"""Response models of summaries, differentials and the notes that they cite."""

from datetime import datetime
from typing import TypedDict

from tocsin.web.response_models.common import PatientIdentity
from tocsin_schemas.records import Differential, Summary


class SummaryWithReason(Summary):
    """`reason` explains a `status` other than `ok`."""

    reason: str


class DifferentialWithReason(Differential):
    """`reason` explains a `status` other than `ok`."""

    reason: str


class DigestView(TypedDict):
    """`is_being_read`: an update is queued, and `summary` and `differential` are null until it is stored."""

    is_being_read: bool
    summary: SummaryWithReason | None
    differential: DifferentialWithReason | None


class SummaryView(PatientIdentity):
    reader: str
    weights: dict[str, float]
    words: int
    hours: float | None
    summary: SummaryWithReason


class NoteView(PatientIdentity):
    """`start` and `end` are the cited offsets in `text`, or null if the note no longer has the cited words.

    `is_edited` says that the note changed after it was cited. `quote` is the text that was cited.
    """

    note: str
    time: datetime
    text: str
    version: str
    is_edited: bool
    start: int | None
    end: int | None
    quote: str | None
