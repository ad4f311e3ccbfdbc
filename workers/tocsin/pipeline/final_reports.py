"""Finds the final report of stored chest X-rays."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tocsin.domain.patients.documents import get_effective_documents, is_reported
from tocsin.domain.patients.facts import Document
from tocsin.store import charts
from tocsin.store.database import Database
from tocsin.store.images import ImageRow


class FinalReport(NamedTuple):
    patient: str
    """The surviving identifier after merges."""
    text: str


def _get_final_text(image: ImageRow, documents: Sequence[Document]) -> str | None:
    study_reports = [
        document for document in documents if document.heading.is_report_for_study(image.study_uid, image.accession)
    ]
    return (
        "\n\n".join(part.text for parts in get_effective_documents(study_reports) for part in parts)
        if is_reported(study_reports)
        else None
    )


def load_final_reports(database: Database, images: Collection[ImageRow]) -> dict[ImageRow, FinalReport]:
    """An image without a final report is omitted."""
    with database.read() as transaction:
        merge_groups = charts.load_merge_groups(transaction, {image.patient for image in images})
        surviving_ids = charts.load_surviving_ids(transaction, merge_groups)
        reports = defaultdict(list)
        for document in charts.load_facts(transaction, merge_groups, Document):
            if document.heading.is_report:
                reports[surviving_ids[document.patient]].append(document)
    return {
        image: FinalReport(patient, text)
        for image in images
        if (text := _get_final_text(image, reports[patient := surviving_ids[image.patient]]))
    }
