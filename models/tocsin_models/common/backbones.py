"""Pretrained image and text backbones, which feed the trained heads."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModel

from tocsin_models.common.config import BUNDLED_IMAGE_MODEL
from tocsin_models.common.hub import load_pretrained, resolve_file
from tocsin_models.common.weights import compute_network_digest, select_device


def normalize_to_rgb(
    pixels: torch.Tensor, network: torch.nn.Module, mean: Sequence[float], std: Sequence[float]
) -> torch.Tensor:
    """Convert uint8 [images, side, side] to normalized RGB, in the dtype and on the device of `network`."""
    parameter = next(network.parameters())
    grayscale = pixels.to(parameter.device).unsqueeze(1) / 255
    # `mean` and `std` stay scalars, because copying a tensor to the GPU would synchronize with all queued work.
    channels = [(grayscale - shift) / divisor for shift, divisor in zip(mean, std, strict=True)]
    return torch.cat(channels, 1).to(parameter.dtype)


def pool_states(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return the unit-length mean of each text's token states."""
    return torch.nn.functional.normalize((states * mask.unsqueeze(-1)).sum(1), dim=-1)


class Backbone:
    def __init__(self, source: str) -> None:
        self.device = select_device()
        network = load_pretrained(AutoModel, source)
        network.pooler = None
        self.digest = compute_network_digest(network)
        self.network = network.to(self.device).requires_grad_(False)

    def unfreeze(self) -> None:
        self.network.requires_grad_(True)

    def save(self, directory: Path) -> None:
        self.network.save_pretrained(directory)
        self.digest = compute_network_digest(self.network)


class ImageBackbone(Backbone):
    """DINOv2 patch features from three depths. Early layers encode texture, and late layers shape."""

    _MEAN = (0.485, 0.456, 0.406)
    _STD = (0.229, 0.224, 0.225)
    _UNTUNED_SIDE_PX = 252

    def __init__(self, source: str) -> None:
        super().__init__(str(BUNDLED_IMAGE_MODEL / "image_tower") if source == "bundled" else source)

    @property
    def side_px(self) -> int:
        """The input size. Backbone tuning stores its own in the configuration."""
        return int(getattr(self.network.config, "input_side_px", self._UNTUNED_SIDE_PX))

    def normalize(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalize_to_rgb(pixels, self.network, self._MEAN, self._STD)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map uint8 [images, side, side] to [images, patches, features]."""
        hidden = self.network(pixel_values=self.normalize(pixels), output_hidden_states=True).hidden_states
        depth = len(hidden) - 1
        layer_indices = (depth // 2, depth * 3 // 4, depth)
        return torch.cat([self.network.layernorm(hidden[layer][:, 1:]) for layer in layer_indices], dim=-1).float()


class TextTensorCache:
    """An LRU cache of at most `max_size` tensors, one per text. Misses are computed in batches."""

    _BATCH_SIZE = 128

    def __init__(self, compute: Callable[[list[str]], Sequence[torch.Tensor] | torch.Tensor], max_size: int) -> None:
        self._compute = compute
        self._max_size = max_size
        self._tensors: OrderedDict[str, torch.Tensor] = OrderedDict()

    def _batch_by_length(self, sorted_texts: list[str]) -> Iterator[list[str]]:
        """Yield batches of texts of similar length, because each batch is padded to its longest text."""
        batch: list[str] = []
        for text in sorted_texts:
            if len(batch) == self._BATCH_SIZE or (batch and len(text) > 1.3 * len(batch[0]) + 30):
                yield batch
                batch = []
            batch.append(text)
        if batch:
            yield batch

    def __call__(self, texts: Sequence[str]) -> list[torch.Tensor]:
        cached = self._tensors
        uncached_texts = sorted({text for text in texts if text not in cached}, key=lambda text: (len(text), text))
        for batch in self._batch_by_length(uncached_texts):
            with torch.no_grad():
                cached.update(zip(batch, (row.clone() for row in self._compute(batch)), strict=True))
        for text in texts:
            cached.move_to_end(text)
        results = [cached[text] for text in texts]
        while len(cached) > self._max_size:
            cached.popitem(last=False)
        return results


class TextBackbone(Backbone):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        # Without its files, AutoTokenizer silently loads an empty vocabulary, so every text would match every prompt.
        self.set_tokenizer(Tokenizer.from_file(str(resolve_file(source, "tokenizer.json"))))
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the cached embeddings, which are stale after a weight update."""
        self._embeddings = TextTensorCache(self.embed_texts, 100_000)

    def set_tokenizer(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        tokenizer.enable_padding()
        tokenizer.enable_truncation(128)

    def save(self, directory: Path) -> None:
        super().save(directory)
        self.tokenizer.save(str(directory / "tokenizer.json"))

    @property
    def word_embeddings(self) -> torch.Tensor:
        weight: torch.Tensor = self.network.get_input_embeddings().weight
        return weight

    @property
    def mask_id(self) -> int:
        token_ids = (self.tokenizer.token_to_id(candidate) for candidate in ("[MASK]", "<mask>"))
        return int(next(candidate for candidate in token_ids if candidate is not None))

    def tokenize(self, texts: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the token ids, and a mask that is False for padding."""
        encodings = self.tokenizer.encode_batch(list(texts))
        ids = torch.tensor([encoding.ids for encoding in encodings], device=self.device)
        return ids, torch.tensor([encoding.attention_mask for encoding in encodings], device=self.device).bool()

    def compute_hidden_states(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        return hidden

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        ids, mask = self.tokenize(texts)
        return pool_states(self.compute_hidden_states(ids, mask), mask)

    def __call__(self, texts: Sequence[str]) -> torch.Tensor:
        """Return unit-length sentence embeddings, through the cache."""
        return torch.stack(self._embeddings(texts))
