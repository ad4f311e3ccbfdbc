"""Scores, prior comparisons and heat map overlays for chest X-ray files. Nothing is written to the database."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from tocsin.adapters.dicom.decoder_pool import DecodedImage, decode_full_resolution
from tocsin.adapters.dicom.embedding import CheckedImage, embed_decoded_images
from tocsin.adapters.inference.base import ModelUnavailable
from tocsin.adapters.inference.imaging import FindingScorer
from tocsin.common.errors import SetupError
from tocsin.config.settings import Limits
from tocsin.domain.policy.rules import Finding
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Embedding
from tocsin_models.imaging.heatmap import SimilarityMap, render_overlay
from tocsin_models.imaging.preprocessing import build_display_image
from tocsin_models.imaging.prior_comparison import FindingScore, classify_changes


@dataclass
class ImageFile:
    path: Path
    reason: str | None
    """Why the image is not scored. None if it is."""
    patient_id: str = ""
    flags: tuple[str, ...] = ()
    scorer: FindingScorer | None = None
    embedding: Embedding | None = None
    is_inverse: bool = False

    def build_status_row(self) -> dict[str, Any]:
        refusals, reason = self.scorer.prompts.refusals if self.scorer else {}, self.reason
        if self.scorer and refusals and not self.scorer.prompts.queries:
            reason = ". ".join(refusal.format_message() for refusal in refusals.values())
        return {
            "file": str(self.path),
            "status": "not_scored" if reason else "scored",
            "reason": reason,
            "flags": self.flags,
            "unfamiliar": list(refusals),
            "refused": {
                name: {"reason": refusal.reason, "nearest": refusal.nearest} for name, refusal in refusals.items()
            },
            "model_version": self.scorer and self.scorer.version,
        }

    def score_finding(self, name: str) -> FindingScore:
        assert self.scorer and self.embedding
        score = self.scorer.compute_scores(self.embedding)[name]
        if score < self.scorer.get_threshold(name):
            return FindingScore(score, is_positive=False)
        return FindingScore(
            score, True, self.scorer.prompts.compute_similarity_map(self.embedding, name).horizontal_position
        )


def build_finding_rules(texts: Sequence[str], configured_rules: Mapping[str, Finding]) -> dict[str, Finding]:
    """Map each text to the configured finding of that name, or else to a rule with the text as its only prompt."""
    if not all(text.strip() for text in texts):
        raise SetupError("a finding or phrase must not be empty")
    return {text: configured_rules.get(" ".join(text.lower().split())) or Finding(prompts=(text,)) for text in texts}


def embed_images(
    paths: Sequence[Path], decode_results: Sequence[DecodedImage | OSError], client: ImageClient, scorer: FindingScorer
) -> Iterator[ImageFile]:
    """Embed the decoded images in one inference request, and yield one result for each path."""
    images = [
        result
        if isinstance(result, DecodedImage)
        else DecodedImage(error=f"the file cannot be read: {result.strerror}")
        for result in decode_results
    ]
    try:
        results = embed_decoded_images(images, client, scorer.prompts.space)
    except ModelUnavailable as error:
        results = [CheckedImage(replace(image, error=image.error or str(error))) for image in images]
    for path, (image, embedding, flags, is_inverse) in zip(paths, results, strict=True):
        if image.error:
            yield ImageFile(path, image.error)
        else:
            patient_id = image.header.patient_id if image.header else ""
            yield ImageFile(path, None, patient_id, (*image.flags, *flags), scorer, embedding, is_inverse)


def build_score_row(image: ImageFile, prior: ImageFile | None) -> dict[str, Any]:
    """Return the scores and, given a `prior`, the changes. Raises SetupError if the two patient IDs differ."""
    if prior and len({image.patient_id, prior.patient_id} - {""}) > 1:
        raise SetupError(f"{image.path} and --prior are of different patients")
    scores = image.scorer.compute_scores(image.embedding) if image.scorer and image.embedding else {}
    row = image.build_status_row() | {"findings": scores}
    if prior:
        changes = {
            name: list(classify_changes([prior.score_finding(name), image.score_finding(name)]))[-1] for name in scores
        }
        row["changes"] = {name: change for name, change in changes.items() if change}
    return row


def write_overlay(
    image: ImageFile, heat_map: SimilarityMap, output_directory: Path, written_paths: set[Path], limits: Limits
) -> Path:
    """Write a full-resolution overlay, and add it to `written_paths`. A name already there gets a numeric suffix."""
    output_directory.mkdir(parents=True, exist_ok=True)
    suffixes = (f"-{index}" if index > 1 else "" for index in count(1))
    candidates = (output_directory / f"{image.path.name}{suffix}.overlay.png" for suffix in suffixes)
    output_path = next(path for path in candidates if path not in written_paths)
    written_paths.add(output_path)
    output_path.touch(mode=0o600)
    background = build_display_image(decode_full_resolution(image.path.read_bytes(), limits, invert=image.is_inverse))
    render_overlay(background, heat_map).save(output_path, compress_level=1)
    return output_path
