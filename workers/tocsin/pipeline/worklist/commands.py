"""The command with which a radiologist marks a study as read or unread."""

from tocsin.common.errors import TocsinError
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.context import CommandContext
from tocsin.store.image_registry import acquire_imaging_lock, load_order_images
from tocsin.store.images import compute_images_fingerprint
from tocsin.store.studies import CLEAR_REASON_TEXTS, MARKED_READ, find_study, save_study


class StudyConflictError(TocsinError):
    """The study's current state does not allow the command. Nothing was changed."""


def mark_study_read(
    context: CommandContext, study_uid: str, username: str, is_read: bool, seen_fingerprint: str | None = None
) -> bool:
    """Return False if no study has `study_uid`. The list changes at once, and the worklist stage publishes the event.

    Raises StudyConflictError if the images differ from `seen_fingerprint`, or if `is_read` is False for a study that
    something else keeps off the list.
    """
    with context.database.write() as transaction:
        acquire_imaging_lock(transaction)
        if (study := find_study(transaction, study_uid)) is None:
            return False
        if is_read:
            if seen_fingerprint not in (
                None,
                compute_images_fingerprint(load_order_images(transaction, study_uid, "")),
            ):
                raise StudyConflictError("This study's images have changed since you saw them. Review it again.")
            study = study._replace(read_by=username, is_unread=False, cleared_at=context.clock.now())
        elif study.clear_reason in (None, MARKED_READ):
            study = study._replace(read_by=None, is_unread=True, cleared_at=None)
        else:
            raise StudyConflictError(f"It cannot return to the list. {CLEAR_REASON_TEXTS[study.clear_reason]}.")
        save_study(transaction, study)
        detail = {"verb": "marked_read" if is_read else "marked_unread", "by": username}
        context.audit_log.append(transaction, [AuditEntry("action", None, study.patient, detail)])
    return True
