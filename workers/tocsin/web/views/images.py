"""Scored images, their previews, and phrase grounding on them."""

from collections.abc import Collection, Mapping

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.imaging import FindingScorer, build_heat_map, create_image_client
from tocsin.common.clock import to_datetime
from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.alerts.priors import compute_image_changes
from tocsin.domain.alerts.report_comparison import find_denied_findings
from tocsin.domain.patients.documents import get_effective_image_scores
from tocsin.domain.patients.facts import HeatMap, ImageScores, NoteScores
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.rules import Finding
from tocsin.store.board_queries import ImagePreview, find_image_embedding, find_image_preview
from tocsin.store.charts import load_any_facts
from tocsin.store.database import Database, Transaction
from tocsin.web.response_models.images import GroundingView, HeatMapView, ImageView
from tocsin.web.views.common import NotFoundError
from tocsin_models.imaging.embeddings import Embedding

_IMAGE_NOT_FOUND = "No image with that UID is stored."


def _build_heat_map_view(heat_map: HeatMap) -> HeatMapView:
    return {
        "width": heat_map.width,
        "height": heat_map.height,
        "region": heat_map.region,
        "grid": heat_map.grid,
        "peak": heat_map.peak,
        "across": heat_map.across,
    }


def load_image_views(transaction: Transaction, member_ids: Collection[str], policy: Policy) -> list[ImageView]:
    """Return one patient's images with their effective scores, oldest first."""
    facts = load_any_facts(transaction, member_ids, ImageScores, NoteScores)
    score_versions = (fact for fact in facts if isinstance(fact, ImageScores))
    images = sorted(get_effective_image_scores(score_versions), key=lambda image: image.time)
    changes_by_study, denied_findings = compute_image_changes(facts, policy), find_denied_findings(facts, policy)
    return [
        {
            "study_uid": image.study_uid,
            "sop_uid": image.sop_uid,
            "time": to_datetime(image.time),
            "findings": [
                {
                    "name": name,
                    "score": score,
                    "is_positive": is_finding_positive(image, name, policy),
                    "is_denied": (image.sop_uid, name) in denied_findings,
                    "change": changes_by_study[image.study_uid].get(name),
                    "heat_map": _build_heat_map_view(image.maps[name]) if name in image.maps else None,
                }
                for name, score in image.findings.items()
            ],
        }
        for image in images
    ]


def load_image_preview(database: Database, sop_uid: str) -> ImagePreview:
    with database.read() as transaction:
        preview = find_image_preview(transaction, sop_uid)
    if preview is None:
        raise NotFoundError(_IMAGE_NOT_FOUND)
    return preview


def compute_grounding_view(
    database: Database, inference: Inference, findings: Mapping[str, Finding], sop_uid: str, phrase: str
) -> GroundingView:
    """A `phrase` that names one of `findings` uses that finding's prompts."""
    with database.read() as transaction:
        image = find_image_embedding(transaction, sop_uid)
    if image is None:
        raise NotFoundError(_IMAGE_NOT_FOUND)
    finding = findings.get(phrase.strip().lower()) or Finding(prompts=(phrase,))
    scorer = FindingScorer(create_image_client(inference), {phrase: finding})
    refusal = scorer.prompts.refusals.get(phrase)
    view: GroundingView = {
        "patient": image.patient,
        "phrase": phrase,
        "score": None,
        "heat_map": None,
        "is_unfamiliar": refusal is not None,
        "reason": refusal.reason if refusal else None,
        "nearest": refusal.nearest if refusal else [],
    }
    if refusal:
        return view
    if scorer.version != image.model_version:
        raise NotFoundError(
            "This image was scored by an earlier model version, so a phrase has no heat map "
            "until `tocsin films rescore` runs."
        )
    embedding = Embedding.unpack(image.packed_embedding)
    view["score"] = scorer.compute_scores(embedding)[phrase]
    view["heat_map"] = _build_heat_map_view(build_heat_map(scorer.prompts.compute_similarity_map(embedding, phrase)))
    return view
