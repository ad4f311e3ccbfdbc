"""Scores stored notes and images again, if the candidate's models or prompts would score them differently."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched

from msgspec.structs import replace

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.config.settings import Settings
from tocsin.domain.patients.facts import AnyFact, Document, ImageScores, NoteScores, StoredFact
from tocsin.pipeline.image_previews import embed_previews
from tocsin.pipeline.notes import build_condition_queries, score_documents
from tocsin.store.database import Database
from tocsin.store.images import load_image_embeddings
from tocsin_models.imaging.embeddings import Embedding

_NOTE_BATCH_SIZE = 16


def _get_note_inputs(settings: Settings) -> object:
    # The risk model embeds each note, if it has note features.
    sources = settings.models.text_tower, settings.models.complication_weights, settings.models.risk_weights
    return sources, build_condition_queries(settings.policy.complications)


def _get_image_inputs(settings: Settings) -> object:
    models, rules = settings.models, settings.policy.findings
    queries = {name: (rule.build_prompts(name), rule.calibration) for name, rule in rules.items()}
    return models.imaging, models.image_tower, models.text_tower, models.precision, queries


class Rescorer:
    def __init__(self, database: Database, inference: Inference, settings: Settings, other_settings: Settings) -> None:
        """Both sides of a comparison rescore the same facts, so that a change of model in the past affects neither."""
        self._database, self._inference, self._policy = database, inference, settings.policy
        self._rescores_notes = _get_note_inputs(settings) != _get_note_inputs(other_settings)
        self._rescores_images = _get_image_inputs(settings) != _get_image_inputs(other_settings)
        self.purged_image_uids: set[str] = set()
        """These keep their stored scores."""

    @cached_property
    def _finding_scorer(self) -> FindingScorer:
        return FindingScorer(create_image_client(self._inference), self._policy.findings)

    def _score_notes(self, facts: Sequence[StoredFact]) -> dict[int, AnyFact]:
        documents = {
            (stored.input_id, stored.fact.heading): stored.fact for stored in facts if isinstance(stored.fact, Document)
        }
        documents_by_id = {
            stored.id: replace(document, patient=stored.fact.patient)
            for stored in facts
            if isinstance(stored.fact, NoteScores)
            and (document := documents.get((stored.input_id, stored.fact.heading)))
        }
        scores: dict[int, AnyFact] = {}
        for fact_ids in batched(documents_by_id, _NOTE_BATCH_SIZE):
            notes = [documents_by_id[fact_id] for fact_id in fact_ids]
            scores |= zip(fact_ids, score_documents(self._inference, notes, self._policy.complications), strict=True)
        return scores

    def _score_images(self, facts: Sequence[StoredFact]) -> dict[int, AnyFact]:
        scores: dict[int, AnyFact] = {}
        for stored in facts:
            if not (isinstance(fact := stored.fact, ImageScores) and fact.findings):
                continue
            scorer, client = self._finding_scorer, create_image_client(self._inference)
            with self._database.read() as transaction:
                rows = load_image_embeddings(transaction, fact.sop_uid)
            rows += embed_previews(client, scorer.prompts.space, rows).values()
            if row := next((row for row in rows if row.model_version == scorer.version), None):
                findings, maps, *_ = scorer.compute_findings(Embedding.unpack(row.embedding), self._policy)
                scores[stored.id] = replace(fact, findings=findings, maps=maps, model_version=scorer.version)
            else:
                self.purged_image_uids.add(fact.sop_uid)
        return scores

    def rescore_facts(self, facts: Sequence[StoredFact]) -> list[StoredFact]:
        scores = self._score_notes(facts) if self._rescores_notes else {}
        scores |= self._score_images(facts) if self._rescores_images else {}
        return [stored._replace(fact=scores[stored.id]) if stored.id in scores else stored for stored in facts]
