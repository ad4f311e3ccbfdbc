"""Response models of the reading worklist."""

from datetime import datetime
from typing import TypedDict

from tocsin.web.response_models.common import PatientIdentity
from tocsin.web.response_models.images import ImageView
from tocsin_schemas.events import Tier


class StudyHeader(PatientIdentity):
    """Without `has_record`, the patient is known only from this study's header, and /api/patient responds with 404.

    `top_finding` adds the most to `urgency`, and is null if no image has scores. `clear_reason` is why the study is
    not on the list. `has_new_image`: it is back on the list for an image that arrived after it was read.
    """

    has_record: bool
    study_uid: str
    accession: str | None
    waiting_s: float
    is_unread: bool
    tier: Tier
    urgency: float | None
    order_priority: str | None
    positive: list[str]
    top_finding: str | None
    top_score: float | None
    has_open_alert: bool
    not_scored_because: str | None
    has_new_image: bool
    clear_reason: str | None
    cleared_at: datetime | None
    read_by: str | None


class StudyView(StudyHeader):
    """`films` holds the study's scored images, oldest first, and `unscored` the reason for each of the others.

    `prior` is the patient's latest earlier image that has a preview. `previews` has the version of each stored preview,
    by SOP Instance UID. `withdrawn` counts the images that turned out to be another patient's.
    """

    films: list[ImageView]
    unscored: list[str]
    withdrawn: int
    prior: ImageView | None
    previews: dict[str, str]
    fingerprint: str


class WorklistEntryView(StudyHeader):
    """`position` starts at 1."""

    position: int


class WorklistView(TypedDict):
    """`unread` and `tiers` count the whole worklist. `studies` is the page at offset `start`, of it or of `read`."""

    unread: int
    tiers: dict[str, int]
    read: bool
    start: int
    studies: list[WorklistEntryView]
    has_more: bool
