"""Computes a study's tier, urgency and read state from its patient's facts, without I/O."""

from collections.abc import Sequence

from tocsin.adapters.dicom.anatomy import NOT_A_CHEST, is_chest_procedure
from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.patients.documents import (
    get_effective_image_scores,
    get_effective_orders,
    is_issued_after_image,
    is_reported,
)
from tocsin.domain.patients.facts import AnyFact, Document, ImageScores, Order
from tocsin.domain.policy.model import Policy
from tocsin.domain.worklist import compute_urgency, find_top_finding, get_tier, has_critical_finding
from tocsin.store.studies import MARKED_READ, PROCESSING_FAILED, REPORTED, WAITING_FOR_MODEL, WITHDRAWN, WorklistRow


def _find_orders(study: WorklistRow, facts: Sequence[AnyFact]) -> list[Order]:
    """Return the orders that match `study`: those that are not cancelled first, and among them the stat ones."""
    matching_orders = (
        order
        for order in get_effective_orders(fact for fact in facts if isinstance(fact, Order))
        if order.is_for_study(study.study_uid, study.accession)
    )
    return sorted(matching_orders, key=lambda order: (order.cancelled, order.priority != "stat"))


def _find_unreported_images(
    images: Sequence[ImageScores], reports: Sequence[Document], policy: Policy
) -> list[ImageScores]:
    """Return the images with a critical finding that were taken after every signed version of `reports`."""
    return [
        image
        for image in images
        if has_critical_finding((name for name in image.findings if is_finding_positive(image, name, policy)), policy)
        and not is_reported(report for report in reports if is_issued_after_image(report.heading, image))
    ]


def _get_clear_reason(study: WorklistRow, orders: Sequence[Order], has_images: bool, has_report: bool) -> str | None:
    conditions = {
        WITHDRAWN: not has_images and study.not_scored_because not in (WAITING_FOR_MODEL, PROCESSING_FAILED),
        REPORTED: has_report,
        "cancelled": bool(orders and orders[0].cancelled),
        # A prior without an order was fetched only for comparison.
        "prior": study.is_prior and not orders,
        "not_chest": study.not_scored_because == NOT_A_CHEST
        and not any(is_chest_procedure(order.procedure) for order in orders),
        # Last, so that it is the reason only if removing the mark would list the study.
        MARKED_READ: study.read_by is not None,
    }
    return next((reason for reason, is_met in conditions.items() if is_met), None)


def assess_study(
    study: WorklistRow, facts: Sequence[AnyFact], acuity: float, has_images: bool, now: float, policy: Policy
) -> WorklistRow:
    orders = _find_orders(study, facts)
    images = [
        image
        for image in get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores))
        if image.study_uid == study.study_uid
    ]
    reports = [
        fact
        for fact in facts
        if isinstance(fact, Document) and fact.heading.is_report_for_study(study.study_uid, study.accession)
    ]
    has_report = is_reported(reports)
    unreported_images = _find_unreported_images(images, reports, policy) if has_report else []
    clear_reason = _get_clear_reason(study, orders, has_images, has_report and not unreported_images)
    arrived_at = max(study.arrived, min((image.sent for image in unreported_images), default=study.arrived))
    scores = {name: max(image.findings.get(name, 0) for image in images) for name in policy.findings} if images else {}
    positive_findings = [name for name in scores if any(is_finding_positive(image, name, policy) for image in images)]
    order_priority = orders[0].priority if orders else ""
    tier, top_finding = get_tier(order_priority, positive_findings, policy), find_top_finding(scores, policy)
    is_overdue = arrived_at <= now - policy.worklist.longest_wait_minutes * 60
    has_urgency = bool(images) or order_priority == "urgent"
    return study._replace(
        arrived=arrived_at,
        is_unread=clear_reason is None,
        tier="overdue" if tier == "routine" and is_overdue else tier,
        urgency=compute_urgency(scores, order_priority, acuity, policy) if has_urgency else None,
        order_priority=order_priority,
        positive=",".join(positive_findings),
        clear_reason=clear_reason,
        cleared_at=(study.cleared_at or now) if clear_reason else None,
        has_new_image=clear_reason is None and (study.has_new_image or bool(unreported_images)),
        top_finding=top_finding,
        top_score=scores[top_finding] if top_finding else None,
    )
