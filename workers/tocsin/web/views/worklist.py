"""The unread studies in reading order, the read ones, and one study with its images."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tocsin.domain.patients.chart import Chart
from tocsin.domain.patients.facts import ImageScores, Person
from tocsin.domain.policy.model import Policy
from tocsin.domain.worklist import sort_studies
from tocsin.store import studies
from tocsin.store.board_queries import is_known_patient, load_studies_by_uid
from tocsin.store.charts import load_facts, load_member_ids
from tocsin.store.database import Database, Transaction
from tocsin.store.image_registry import load_order_images
from tocsin.store.images import compute_images_fingerprint, load_preview_hashes
from tocsin.store.studies import MARKED_READ, PROCESSING_FAILED, WAITING_FOR_MODEL, WorklistRow
from tocsin.web.response_models.worklist import StudyHeader, StudyView, WorklistView
from tocsin.web.views.common import NotFoundError, build_identity, load_surviving_charts, to_optional_datetime
from tocsin.web.views.images import load_image_views

PAGE_SIZE = 40


class WorklistPage(NamedTuple):
    view: WorklistView
    previous_uid: str | None
    next_uid: str | None
    """The neighbors of the selected study. If it is not on the list, the first study of the page is next."""


def _build_study_header(transaction: Transaction, study: WorklistRow, chart: Chart, now: float) -> StudyHeader:
    has_record = chart.person != Person() or is_known_patient(transaction, chart.patient)
    if study.person and not chart.person.name:
        chart = replace(chart, person=msgspec.json.decode(study.person, type=Person))
    return {
        **build_identity(chart, now),
        "has_record": has_record,
        "study_uid": study.study_uid,
        "accession": study.accession or None,
        "waiting_s": max(0, now - study.arrived),
        "is_unread": study.is_unread,
        "tier": study.tier,
        "urgency": study.urgency,
        "order_priority": study.order_priority or None,
        "positive": study.positive.split(",") if study.positive else [],
        "top_finding": study.top_finding,
        "top_score": study.top_score,
        "has_open_alert": chart.alert_state.acuity > 0,
        "not_scored_because": None if study.top_finding or study.positive else study.not_scored_because,
        "has_new_image": study.has_new_image and study.is_unread,
        "clear_reason": None if study.is_unread else study.clear_reason or (study.read_by and MARKED_READ),
        "cleared_at": to_optional_datetime(study.cleared_at),
        "read_by": study.read_by,
    }


def _load_study_headers(transaction: Transaction, rows: Sequence[WorklistRow], now: float) -> list[StudyHeader]:
    charts = load_surviving_charts(transaction, {row.patient for row in rows})
    return [_build_study_header(transaction, row, charts[row.patient], now) for row in rows]


def load_worklist_page(
    database: Database, policy: Policy, now: float, offset: int | None, is_read: bool, selected_uid: str | None = None
) -> WorklistPage:
    """Without `offset`, the page is the one that has `selected_uid`, which defaults to the page's first study."""
    overdue_before = now - policy.worklist.longest_wait_minutes * 60
    with database.read() as transaction:
        positions = studies.load_unread_positions(transaction)
        if is_read:
            offset = offset or 0
            rows = studies.load_read_studies(transaction, offset, PAGE_SIZE + 1)
            has_more, rows = len(rows) > PAGE_SIZE, rows[:PAGE_SIZE]
            ordered_uids = [row.study_uid for row in rows]
        else:
            ordered_uids = [position.study_uid for position in sort_studies(positions, overdue_before)]
            if offset is None:
                offset = (
                    ordered_uids.index(selected_uid) // PAGE_SIZE * PAGE_SIZE if selected_uid in ordered_uids else 0
                )
            page_uids, has_more = ordered_uids[offset : offset + PAGE_SIZE], offset + PAGE_SIZE < len(ordered_uids)
            rows_by_uid = load_studies_by_uid(transaction, page_uids)
            rows = [rows_by_uid[study_uid] for study_uid in page_uids if study_uid in rows_by_uid]
        headers = _load_study_headers(transaction, rows, now)
    view: WorklistView = {
        "unread": len(positions),
        "tiers": Counter(position.tier for position in positions),
        "read": is_read,
        "start": offset,
        "studies": [{**header, "position": position} for position, header in enumerate(headers, offset + 1)],
        "has_more": has_more,
    }
    first_uid = rows[0].study_uid if rows else None
    if (selected_uid := selected_uid or first_uid) not in ordered_uids:
        return WorklistPage(view, None, first_uid)
    padded_uids = [None, *ordered_uids, None]
    index = padded_uids.index(selected_uid)
    return WorklistPage(view, padded_uids[index - 1], padded_uids[index + 1])


def load_study_view(database: Database, policy: Policy, now: float, study_uid: str) -> StudyView:
    with database.read() as transaction:
        # Read first: if an image arrives between the statements, the fingerprint is the older one, and is refused.
        image_rows = load_order_images(transaction, study_uid, "")
        if (study := studies.find_study(transaction, study_uid)) is None:
            raise NotFoundError("There is no study with that UID.")
        (header,) = _load_study_headers(transaction, [study], now)
        member_ids = load_member_ids(transaction, header["patient"])
        patient_images = load_image_views(transaction, member_ids, policy)
        score_versions = load_facts(transaction, member_ids, ImageScores)
        preview_hashes = load_preview_hashes(transaction, member_ids)
    images = [image for image in patient_images if image["study_uid"] == study_uid]
    start_time = images[0]["time"].timestamp() if images else study.arrived
    prior_images = [
        image
        for image in patient_images
        if image["time"].timestamp() < start_time and image["sop_uid"] in preview_hashes
    ]
    prior = prior_images[-1] if prior_images else None
    shown_uids = {image["sop_uid"] for image in (*images, prior) if image}
    unscored = [row.not_scored_because or study.not_scored_because or "unknown" for row in image_rows if not row.event]
    if study.not_scored_because in (WAITING_FOR_MODEL, PROCESSING_FAILED):
        unscored.append(study.not_scored_because)
    return {
        **header,
        "films": images,
        "unscored": [reason for reason in unscored if reason],
        "withdrawn": len({scores.sop_uid for scores in score_versions if scores.study_uid == study_uid} - shown_uids),
        "prior": prior,
        "previews": {sop_uid: sha256[:16] for sop_uid, sha256 in preview_hashes.items() if sop_uid in shown_uids},
        "fingerprint": compute_images_fingerprint(image_rows),
    }
