"""Scores the configured findings on image embeddings, with heat maps for those at or above their threshold."""

from collections.abc import Mapping
from typing import NamedTuple

from tocsin.adapters.inference.base import Inference, ModelUnavailable
from tocsin.common.logging import log
from tocsin.domain.patients.facts import HeatMap
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.rules import Finding
from tocsin_models.imaging.client import ImageClient, PromptEmbeddings
from tocsin_models.imaging.embeddings import Embedding
from tocsin_models.imaging.heatmap import SimilarityMap
from tocsin_schemas.tensors import IMAGING, ModelSpec, RequestPriority, Tensors

_TIMEOUT_PER_IMAGE_S = 3


class Findings(NamedTuple):
    scores: dict[str, float]
    maps: dict[str, HeatMap]
    flags: tuple[str, ...]
    refused: tuple[str, ...] = ()
    """The configured findings that the model cannot assess."""


def create_image_client(
    inference: Inference, model: ModelSpec = IMAGING, image_priority: RequestPriority = RequestPriority.BACKGROUND
) -> ImageClient:
    """Phrases are always urgent, because they take milliseconds and a user or a batch of images waits for them."""

    def call_model(inputs: Tensors) -> Tensors:
        image_count = len(inputs.get("pixels", ()))
        # The four extra images allow for queueing behind another worker's batch.
        extra_time_s = (image_count + 4) * _TIMEOUT_PER_IMAGE_S
        return inference.infer(model, inputs, extra_time_s, image_priority if image_count else RequestPriority.URGENT)

    return ImageClient(call_model, lambda: ModelUnavailable("the film model was replaced in the middle of a batch"))


def build_heat_map(heat: SimilarityMap) -> HeatMap:
    frame, grid = heat.frame, (heat.normalize_values().grid * 100).round().astype(int).tolist()
    left, top, right, bottom = (round(edge) for edge in frame.region)
    return HeatMap(
        frame.width, frame.height, (left, top, right, bottom), grid, heat.peak, round(heat.horizontal_position, 3)
    )


class FindingScorer:
    """Scores `rules` with the currently served model version. The constructor raises ModelUnavailable.

    A finding that the model cannot assess is in `prompts.refusals`, and has no score.
    """

    def __init__(self, client: ImageClient, rules: Mapping[str, Finding]) -> None:
        self.prompts: PromptEmbeddings = client.embed_prompts(
            {name: rule.build_prompts(name) for name, rule in rules.items()}
        )
        self.version = self.prompts.space.version
        self._thresholds = {
            name: rule.get_threshold(name, self.version) for name, rule in rules.items() if name in self.prompts.queries
        }

    def describe_refusals(self) -> list[str]:
        """Return one message for each finding that gets no score, and for each prompt that is left out of one."""
        return [
            *(
                refusal.format_message()
                if name == refusal.phrase
                else f"{name} gets no score. {refusal.format_message()}"
                for name, refusal in self.prompts.refusals.items()
            ),
            *(
                f"{name} is scored without one of its prompts. {refusal.format_message()}"
                for name, refusals in self.prompts.ignored_prompts.items()
                for refusal in refusals
            ),
        ]

    def log_refusals(self) -> None:
        for message in self.describe_refusals():
            log.error("the imaging model cannot assess a configured finding or prompt", detail=message)

    def get_threshold(self, name: str) -> float:
        return self._thresholds[name].threshold

    def compute_scores(self, embedding: Embedding) -> dict[str, float]:
        return {
            name: self._thresholds[name].compute_score(logit)
            for name, logit in self.prompts.compute_logits(embedding).items()
        }

    def compute_findings(self, embedding: Embedding, policy: Policy) -> Findings:
        """Return every finding's score, and a heat map for each that reaches its threshold on any unit."""
        scores, maps = self.compute_scores(embedding), {}
        for name, score in scores.items():
            rules = (unit_policy.findings.get(name) for unit_policy in (policy, *policy.unit_policies.values()))
            if any(rule and score >= rule.get_threshold(name, self.version).threshold for rule in rules):
                maps[name] = build_heat_map(self.prompts.compute_similarity_map(embedding, name))
        is_stale = any(threshold.is_stale for threshold in self._thresholds.values())
        return Findings(scores, maps, ("not_calibrated",) if is_stale else (), tuple(self.prompts.refusals))
