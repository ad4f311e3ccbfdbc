"""Response models of the audit trail."""

from datetime import datetime
from typing import TypedDict

from tocsin.web.response_models.alerts import AlertEventView
from tocsin.web.response_models.common import PatientIdentity


class AuditLineView(TypedDict):
    """`count` consecutive identical entries on one subject, from `since` to `time`. `highest` is their top score.

    The line of an alert has its `event`, unless retention has deleted that or a worker of 0.1.0 published it.
    """

    time: datetime
    since: datetime | None
    about: str
    text: str
    count: int
    highest: float | None
    is_alert: bool
    event: AlertEventView | None


class AuditView(PatientIdentity):
    """`before` is the cursor of the next older page, or null on the last page.

    `conditions` lists every condition ever assessed for the patient. `subjects` adds the other values of `about`.
    """

    about: str | None
    conditions: list[str]
    subjects: list[str]
    lines: list[AuditLineView]
    before: int | None
