"""BioViL-T through hi-ml-multimodal, with random weights, which cost as much to run as the real ones."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from health_multimodal.image import ImageInferenceEngine
from health_multimodal.image.data.transforms import create_chest_xray_transform_for_inference
from health_multimodal.image.model.model import ImageModel
from health_multimodal.text.model import CXRBertConfig, CXRBertModel

from tocsin_models.common.weights import select_device

_VOCABULARY = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no")


class BioVilBaseline:
    def __init__(self, model_directory: Path, finding_count: int) -> None:
        """Also write the model to `model_directory`. The text encoder is tiny: both sides cache prompt embeddings."""
        self._network = ImageModel("resnet50_multi_image", 128).eval()
        text_encoder = CXRBertModel(CXRBertConfig(vocab_size=len(_VOCABULARY), hidden_size=48, num_hidden_layers=1))
        text_encoder.config.save_pretrained(model_directory)
        torch.save(text_encoder.state_dict(), model_directory / "pytorch_model.bin")
        torch.save(self._network.state_dict(), model_directory / "biovil_t_image_model_proj_size_128.pt")
        (model_directory / "vocab.txt").write_text("\n".join(_VOCABULARY))
        self._engine = ImageInferenceEngine(self._network, create_chest_xray_transform_for_inference(512, 448))
        self._engine.to(select_device())
        self._prompts = torch.randn(finding_count, 2, 128, device=select_device())

    def score_images(self, paths: Sequence[Path]) -> list[list[float]]:
        """Embed each image once, and score it against every prompt."""
        embeddings = map(self._engine.get_projected_global_embedding, paths)
        return [(self._prompts @ embedding).softmax(1)[:, 0].tolist() for embedding in embeddings]

    def compile_network(self) -> Any:
        """Return a compiled float16 copy. Its parameters are frozen, because `forward` re-enables gradients."""
        network = copy.deepcopy(self._network).requires_grad_(False).half().to(memory_format=torch.channels_last)
        return torch.compile(network, dynamic=False)
