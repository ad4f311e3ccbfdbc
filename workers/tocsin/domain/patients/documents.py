"""The effective notes, reports, image scores and orders, as pure functions of their versions."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from tocsin.domain.patients.facts import Document, DocumentHeader, ImageScores, NoteScores, Order, Status

_CLOCK_TOLERANCE_S = 30 * 60


def get_effective_documents[Versioned: (Document, NoteScores)](versions: Iterable[Versioned]) -> list[list[Versioned]]:
    """For each document that is not withdrawn or replaced: its latest full text, then the addenda to that text."""
    versions_by_key: dict[tuple[bool, str], list[Versioned]] = defaultdict(list)
    replaced_keys = set()
    for version in versions:
        header = version.heading
        # A version without text (a status change, or only a scan) must not replace the existing text.
        if not header.is_empty or header.status is Status.WITHDRAWN:
            versions_by_key[header.is_report, header.id].append(version)
            replaced_keys.add((False, header.replaces))
    documents: dict[tuple[bool, str], list[Versioned]] = {}
    for document_key, history in versions_by_key.items():
        parts: list[Versioned] = []
        for version in sorted(history, key=_get_version_order):
            status = version.heading.status
            if status is Status.WITHDRAWN:
                parts = []
            elif version.heading.is_addendum:
                parts.append(version)
            elif not parts or not _is_draft(status) or _is_draft(parts[0].heading.status):
                parts = [version]
        if parts and document_key not in replaced_keys:
            documents[document_key] = parts
    parent_ids = {
        key: version.heading.amends for key in documents for version in versions_by_key[key] if version.heading.amends
    }
    # Newest first, so that an addendum to an addendum moves with its parent.
    for key in sorted(parent_ids, key=lambda key: _get_version_order(documents[key][0]), reverse=True):
        if (parent_key := (False, parent_ids[key])) in documents and parent_key != key:
            documents[parent_key][1:] = sorted(documents[parent_key][1:] + documents.pop(key), key=_get_version_order)
    return list(documents.values())


def get_unread_documents(versions: Iterable[Document]) -> list[Document]:
    """The versions with an attachment that was not read, unless a later version has replaced or withdrawn them."""
    unread_versions: dict[tuple[bool, str], list[Document]] = defaultdict(list)
    replaced_keys = set()
    for version in sorted(versions, key=_get_version_order):
        header = version.heading
        history = unread_versions[header.is_report, header.id]
        if header.status is Status.WITHDRAWN or not (header.is_addendum or header.is_empty):
            history.clear()
        if version.unread_reasons and header.status is not Status.WITHDRAWN:
            history.append(version)
        replaced_keys.add((False, header.replaces))
    return [history[-1] for key, history in unread_versions.items() if history and key not in replaced_keys]


def _get_version_order(version: Document | NoteScores) -> tuple[float, float]:
    return version.heading.issued, version.sent


def _is_draft(status: Status) -> bool:
    return status in (Status.PRELIMINARY, Status.UNVERIFIED)


def is_reported(reports: Iterable[Document]) -> bool:
    """Whether any of `reports` is signed and not withdrawn, even if it has only a scan."""
    is_signed: dict[str, bool] = {}
    for report in sorted(reports, key=_get_version_order):
        if not _is_draft(status := report.heading.status):
            is_signed[report.heading.id] = status not in (Status.WITHDRAWN, Status.NOT_OBTAINED)
    return any(is_signed.values())


def is_issued_after_image(report: DocumentHeader, image: ImageScores) -> bool:
    """An image that was taken after its study's report was not read for that report."""
    return image.time <= report.issued + _CLOCK_TOLERANCE_S


def get_effective_image_scores(versions: Iterable[ImageScores]) -> list[ImageScores]:
    """The last scores of each image, unless retracted. `versions` must be in scoring order."""
    return [
        image_scores
        for image_scores in {
            (image_scores.patient, image_scores.sop_uid): image_scores for image_scores in versions
        }.values()
        if image_scores.findings
    ]


def get_effective_orders(versions: Iterable[Order]) -> list[Order]:
    """The last version of each order. An empty field retains its previous value."""
    orders: dict[str, Order] = {}
    for order in sorted(versions, key=lambda order: order.sent):
        existing_order = orders.get(order.number, order)
        merged_fields = {
            name: getattr(order, name) or getattr(existing_order, name)
            for name in ("accession", "study_uid", "modality", "priority", "procedure", "filler_number")
        }
        orders[order.number] = replace(order, **merged_fields)
    return list(orders.values())
