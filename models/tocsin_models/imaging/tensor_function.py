"""The image model as a tensor function, whichever library runs it. See `tocsin_schemas.tensors.IMAGING`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tocsin_models.imaging.embeddings import EmbeddingSpace, Refusal
from tocsin_models.imaging.input_check_result import classify_pose
from tocsin_schemas.tensors import PHRASE_BYTES, THUMBNAIL_PX, Tensors, pack_rows, unpack_rows


class ImageOutputs(NamedTuple):
    pooled: NDArray[np.float16]
    """Not finite if any value of that image overflowed."""
    patches: NDArray[np.int8]
    poses: NDArray[np.float32]


def get_input_sides(space: EmbeddingSpace) -> dict[str, int]:
    """Return the side in pixels of each image input, in the order of the arguments of `embed_images`."""
    return {"pixels": space.geometry.side, "thumbnails": THUMBNAIL_PX}


class ImagingFunction(ABC):
    space: EmbeddingSpace

    @abstractmethod
    def embed_images(self, pixels: NDArray[np.uint8], thumbnails: NDArray[np.uint8]) -> ImageOutputs: ...

    @abstractmethod
    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]: ...

    @abstractmethod
    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]: ...

    @abstractmethod
    def get_runtime(self) -> tuple[str, str]:
        """Return the device and the precision of the image network."""

    def build_blank_images(self, image_count: int) -> Tensors:
        sides = get_input_sides(self.space)
        return {name: np.zeros((image_count, side, side), np.uint8) for name, side in sides.items()}

    def warm_up(self) -> None:
        """Do the work that only the first calls need, in a server that will handle many."""
        self(self.build_blank_images(1))
        self({"phrase": pack_rows([b"effusion"], PHRASE_BYTES)})

    def _handle_phrases(self, rows: NDArray[Any]) -> Tensors:
        texts = [row.decode() for row in unpack_rows(rows)]
        refusals = {refusal.phrase: refusal for refusal in self.find_refusals(list(filter(None, texts)))}
        encoded_refusals = [msgspec.json.encode(refusals.get(text)) for text in texts]
        return {"prompt": self.embed_texts(texts), "refusal": pack_rows(encoded_refusals)}

    def _handle_images(self, pixels: NDArray[np.uint8], thumbnails: NDArray[np.uint8]) -> Tensors:
        pooled, patches, poses = self.embed_images(pixels, thumbnails)
        # NaN scores would reach no threshold, and so read as normal.
        if not np.isfinite(pooled).all():
            raise FloatingPointError("the image network returned NaN or infinity")
        verdicts = np.array([[classify_pose(pose)] for pose in poses], np.int32)
        return {"pooled": pooled, "patches": patches, "verdict": verdicts}

    def __call__(self, inputs: Tensors) -> Tensors:
        row_count = len(next(iter(inputs.values())))
        outputs: Tensors = {
            "pooled": np.empty((row_count, 0), np.float16),
            "patches": np.empty((row_count, 0, 0), np.int8),
            "verdict": np.empty((row_count, 0), np.int32),
            "prompt": np.empty((row_count, 0), np.float32),
            "refusal": np.empty((row_count, 0), np.uint8),
        }
        if "phrase" in inputs:
            outputs |= self._handle_phrases(inputs["phrase"])
        elif inputs["pixels"].shape[1] == self.space.geometry.side:
            outputs |= self._handle_images(inputs["pixels"], inputs["thumbnails"])
        metadata = {"space": self.space, "runtime": self.get_runtime()}
        return outputs | {name: pack_rows([msgspec.json.encode(value)] * row_count) for name, value in metadata.items()}
