"""Text search over the stored chest X-ray embeddings."""

import heapq
from collections.abc import Iterator
from itertools import chain
from typing import Any

from tocsin.adapters.inference.imaging import FindingScorer
from tocsin.store import charts
from tocsin.store.database import Database
from tocsin.store.images import ImageRow, iterate_scored_images
from tocsin_models.imaging.embeddings import Embedding
from tocsin_schemas.events import StudyEvent


def search_images(
    database: Database, scorer: FindingScorer, finding: str, max_results: int
) -> tuple[list[dict[str, Any]], int]:
    """Return the highest-scoring images, and the number skipped because another model version embedded them."""
    skipped_count = 0

    def iterate_scores() -> Iterator[tuple[float, ImageRow, Embedding]]:
        nonlocal skipped_count
        for image, embedding_row in chain.from_iterable(iterate_scored_images(database)):
            if embedding_row.model_version != scorer.version:
                skipped_count += 1
                continue
            embedding = Embedding.unpack(embedding_row.embedding)
            yield scorer.compute_scores(embedding)[finding], image, embedding

    top_matches = heapq.nlargest(max_results, iterate_scores(), key=lambda match: match[0])
    with database.read() as transaction:
        surviving_ids = charts.load_surviving_ids(transaction, {image.patient for _, image, _ in top_matches})
    rows = [
        {
            "patient": surviving_ids[image.patient],
            "study_uid": image.study_uid,
            "sop_uid": image.sop_uid,
            "accession": image.accession or None,
            "acquired_at": StudyEvent.model_validate_json(image.event or b"").acquired_at,
            "score": score,
            "peak": scorer.prompts.compute_similarity_map(embedding, finding).peak,
        }
        for score, image, embedding in top_matches
    ]
    return rows, skipped_count
