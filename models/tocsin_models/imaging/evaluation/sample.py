"""An evaluation sample: a table's images with their embeddings."""

import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.progress import track

from tocsin_models.common.bootstrap import Floats, compute_bootstrap_weights
from tocsin_models.common.progress import STDERR
from tocsin_models.imaging.client import EmbeddedImage, ImageClient, PromptEmbeddings
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.preprocessing import prepare_image

Row = dict[str, Any]
HEADLINE_FINDINGS = ("atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "pneumonia", "pneumothorax")
_BATCH_SIZE = 16


def load_paraphrases(split: str) -> dict[str, list[str]]:
    table = tomllib.loads((Path(__file__).parent / "paraphrases.toml").read_text(encoding="utf-8"))
    wordings: dict[str, list[str]] = table["val" if split == "val" else "test"]
    return wordings


def build_refusal_rows(prompts: PromptEmbeddings) -> list[Row]:
    return [
        {"measure": "refused", "finding": name, "reason": refusal.reason, "nearest": refusal.nearest}
        for name, refusal in prompts.refusals.items()
    ]


class Labels(NamedTuple):
    truth: NDArray[np.bool_]
    is_labelled: NDArray[np.bool_]


class Sample:
    def __init__(self, images: Sequence[TableImage], embedded_images: Sequence[EmbeddedImage]) -> None:
        self.images, self.embedded_images = images, embedded_images
        self.weights: Floats = compute_bootstrap_weights([image.patient for image in images])

    @classmethod
    def from_images(cls, images: Sequence[TableImage], client: ImageClient) -> "Sample":
        space, embedded_images = client.embed_prompts({}).space, []
        for start in track(range(0, len(images), _BATCH_SIZE), "Embedding", console=STDERR, transient=True):
            embedded_images += client.embed_images(
                [prepare_image(image.decode_pixels(), space.geometry) for image in images[start : start + _BATCH_SIZE]],
                space,
            )
        return cls(images, embedded_images)

    def count_rejections(self) -> Row:
        return {
            "films": len(self.embedded_images),
            "refused": sum(bool(image.input_check.rejection_reason) for image in self.embedded_images),
        }

    def compute_logits(self, prompts: PromptEmbeddings) -> dict[str, Floats]:
        rows = [prompts.compute_logits(image.embedding) for image in self.embedded_images]
        return {name: np.array([row[name] for row in rows]) for name in prompts.queries}

    def get_labels(self, finding: str, prompts: Collection[str] = ()) -> Labels:
        labels = [image.get_label(finding, prompts) for image in self.images]
        return Labels(np.array([bool(label) for label in labels]), np.array([label is not None for label in labels]))
