"""Scores each stored chest X-ray with the image model that is not live, for the site report's comparison."""

from collections.abc import Mapping

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.domain.policy.rules import Finding
from tocsin.pipeline.image_previews import embed_previews
from tocsin.pipeline.stage import Stage
from tocsin.store import model_monitoring
from tocsin.store.claims import claim_batch
from tocsin.store.database import Database, Transaction
from tocsin.store.leases import Lease, LeaseManager
from tocsin.store.work_queue import Lane, count_pending
from tocsin_models.imaging.embeddings import Embedding
from tocsin_schemas.tensors import IMAGING_CANDIDATE

_BATCH_SIZE = 4


class ShadowScoringStage(Stage):
    """It starts with the newest image, so a new candidate is also compared on the stored backlog."""

    name = "shadow_scoring"

    def __init__(
        self, database: Database, leases: LeaseManager, inference: Inference, rules: Mapping[str, Finding]
    ) -> None:
        self._database, self._leases, self._inference, self._rules = database, leases, inference, rules

    def _acquire_if_idle(self, transaction: Transaction, lease: Lease) -> None:
        """The two models share a processor, so images that wait for their live scores go first."""
        if not count_pending(transaction, only_unattempted=True).get(Lane.IMAGING):
            lease.acquire(transaction, [self.name])

    def process_batch(self) -> bool:
        with claim_batch(self._database, self._leases, self.name, self._acquire_if_idle) as batch:
            if batch is None:
                return False
            client = create_image_client(self._inference, IMAGING_CANDIDATE)
            scorer = FindingScorer(client, self._rules)
            with self._database.read() as transaction:
                rows = model_monitoring.load_unscored_embeddings(transaction, scorer.version, _BATCH_SIZE)
            embedded_rows = embed_previews(client, scorer.prompts.space, rows)
            with batch.commit() as transaction:
                for sha256 in (row.sha256 for row in rows):
                    # An unreadable preview is stored without scores, so that it is not selected again.
                    row = embedded_rows.get(sha256)
                    scores = scorer.compute_scores(Embedding.unpack(row.embedding)) if row else {}
                    model_monitoring.save_shadow_scores(transaction, sha256, scorer.version, scores)
        return bool(rows)
