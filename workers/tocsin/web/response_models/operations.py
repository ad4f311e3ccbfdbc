"""Response models of feeds, backlogs, quarantine and dead letters."""

from datetime import datetime
from typing import TypedDict

from tocsin.pipeline.dead_letters import ResolutionOutcome


class DeadLetterView(TypedDict):
    id: int
    stage: str
    input_id: int | None
    time: datetime
    reason: str
    replayable: bool


class DeadLetterWithSubject(DeadLetterView):
    """`subject` identifies the failed item in its stage, and can be a patient id."""

    subject: str
    patient: str | None


class DeadLettersView(TypedDict):
    """`dead_lettered` is the total count, which can exceed the length of `dead_letters`."""

    dead_lettered: int
    dead_letters: list[DeadLetterWithSubject]


class ClockWarningView(TypedDict):
    detail: str
    remedy: str


class FeedView(TypedDict):
    """`quiet_s` is the time since the last message, or null if none has arrived. Quarantined ones do not count."""

    name: str
    messages: int
    quiet_s: float | None
    lag_s: float
    silent_after_s: float | None
    clock_offset_s: float | None
    bus_clock_offset_s: float | None
    has_future_values: bool
    clock_warning: ClockWarningView | None
    is_silent: bool
    quarantined: int
    is_latest_quarantined: bool


class LaneView(TypedDict):
    name: str
    pending: int
    retried: int
    oldest_s: float | None


class QuarantinedInputView(TypedDict):
    """`sender`, `control_id` and `message_type` are MSH-3, MSH-10 and MSH-9, or null if they cannot be read."""

    id: int
    kind: str
    origin: str
    received: datetime
    reason: str | None
    sender: str | None
    control_id: str | None
    message_type: str | None


class QuarantinedMessageView(QuarantinedInputView):
    """`text` has one line for each segment. A control character, or a byte that is not UTF-8, is an escape.

    For a study reference, `image` has the identifiers in its first image's header, if this worker can read the file.
    """

    text: str
    image: dict[str, str]
    size: int
    is_truncated: bool


class DroppedValuesView(TypedDict):
    """One sender's values that were dropped for `reason`, from messages received from `since` to before `until`."""

    sender: str
    reason: str
    description: str
    remedy: str
    is_recoverable: bool
    count: int
    measurements: list[str]
    since: datetime
    until: datetime


class SettingsProblemView(TypedDict):
    detail: str
    remedy: str


class WorkerView(TypedDict):
    """The settings that one running worker uses. `problem` says why it has not applied a change to its files."""

    name: str
    roles: list[str]
    policy_version: str
    code_map_version: str | None
    loaded: datetime
    needs_restart: bool
    problem: SettingsProblemView | None


class UnmappedCodeView(TypedDict):
    source: str
    code: str
    system: str
    text: str
    unit: str
    count: int
    seen: datetime


class OperationsView(TypedDict):
    """`dead_lettered` and `quarantined` are total counts. `undelivered` counts events by destination."""

    dead_lettered: int
    dead_letters: list[DeadLetterView]
    database_error: str | None
    feeds: list[FeedView]
    lanes: list[LaneView]
    models: dict[str, str]
    image_runtime: str | None
    """The image network's device and precision, once it has been called."""
    undelivered: dict[str, int]
    quarantined: int
    quarantine: list[QuarantinedInputView]
    has_older_quarantine: bool
    unmapped: list[UnmappedCodeView]
    dropped: list[DroppedValuesView]
    workers: list[WorkerView]


class StatusView(TypedDict):
    """The payload of a server-sent event. A change of `stamp` makes the browser refresh its page."""

    warnings: list[str]
    stamp: str


class DeadLetterResolution(TypedDict):
    id: int
    stage: str
    outcome: ResolutionOutcome


class DeadLetterResponse(TypedDict):
    """`outcome` summarizes `dead_letters` as text."""

    outcome: str
    dead_letters: list[DeadLetterResolution]


class ReplayResponse(TypedDict):
    outcome: str
    reason: str | None
