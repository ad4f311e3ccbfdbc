"""Image scores and note vectors in hourly bins, for a risk model that was trained on them."""

from collections.abc import Iterable

from tocsin.common.clock import get_hour_index
from tocsin.domain.patients.chart import Bin
from tocsin.domain.patients.documents import get_effective_documents, get_effective_image_scores
from tocsin.domain.patients.facts import AnyFact, ImageScores, NoteScores
from tocsin.domain.patients.risk_heads import split_versions
from tocsin_schemas.tensors import IMAGE_PREFIX, NOTE_PREFIX, RiskModelMetadata


def _list_note_columns(note: NoteScores) -> list[str]:
    versions = split_versions(note.encoded_by)
    return [
        f"{NOTE_PREFIX}{version}.{index}" for version in versions for index in range(len(note.vector) // len(versions))
    ]


def compute_document_bins(facts: Iterable[AnyFact], model_metadata: RiskModelMetadata, since: float) -> dict[int, Bin]:
    """Omits documents before `since`, and note vectors of a model that is not served."""
    facts = list(facts)
    values = [
        (image_scores.time, f"{IMAGE_PREFIX}{name}", score)
        for image_scores in get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores))
        for name, score in image_scores.findings.items()
    ]
    values += [
        (note.heading.issued, name, value)
        for parts in get_effective_documents([fact for fact in facts if isinstance(fact, NoteScores)])
        for note in parts
        for name, value in zip(_list_note_columns(note), note.vector, strict=True)
    ]
    bins: dict[int, Bin] = {}
    for time, name, value in values:
        if time >= since and name in model_metadata.column_indexes:
            total, count = bins.setdefault(get_hour_index(time), {}).get(name, (0.0, 0))
            bins[get_hour_index(time)][name] = total + value, count + 1
    return bins
