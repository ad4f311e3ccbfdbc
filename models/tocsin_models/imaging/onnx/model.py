"""The image model on ONNX Runtime: in process, or in Triton's backend for it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tocsin_models.common.config import ONNX_MANIFEST_FILE, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.embeddings import Refusal
from tocsin_models.imaging.encoders.phrase_check import PhraseCheck
from tocsin_models.imaging.onnx.manifest import TOKENIZER_FILE, Manifest, get_graph_path
from tocsin_models.imaging.tensor_function import ImageOutputs, ImagingFunction
from tocsin_schemas.tensors import Tensors

Graph = Callable[[Tensors], Tensors]

# Otherwise ONNX Runtime reports each session to Microsoft. It reads this when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def load_graph(path: Path) -> Graph:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # A busy-waiting thread would take CPU time from the decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def build_text_inputs(tokenizer: Tokenizer, texts: Sequence[str]) -> Tensors:
    encodings = tokenizer.encode_batch(list(texts))
    ids, mask = zip(*((encoding.ids, encoding.attention_mask) for encoding in encodings), strict=True)
    return {"ids": np.array(ids, np.int64), "mask": np.array(mask, np.int64)}


def _run_by_row(graph: Graph, inputs: Tensors) -> Tensors:
    """On a CPU, batching images only evicts the activations from the cache."""
    rows = [graph({name: array[[index]] for name, array in inputs.items()}) for index in range(len(inputs["pixels"]))]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


class OnnxImagingModel(ImagingFunction):
    def __init__(self, directory: Path, image_graph: Graph, text_graph: Graph, device: str) -> None:
        self._image_graph, self._text_graph = image_graph, text_graph
        manifest = msgspec.json.decode((directory / ONNX_MANIFEST_FILE).read_bytes(), type=Manifest)
        self.space, self._runtime = manifest.space, (device, "float32")
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        self._phrase_check = None
        if manifest.vocabulary or manifest.term_embeddings:
            term_embeddings = np.array(manifest.term_embeddings, np.float32)
            self._phrase_check = PhraseCheck(
                manifest.vocabulary, term_embeddings, lambda texts: self._run_text_graph(texts)["sentences"]
            )

    @classmethod
    def load(cls, sources: ModelSources) -> "OnnxImagingModel":
        """Run the directory `sources.imaging` in this process."""
        if sources.device == "gpu":
            raise ModelInputError("models.device is gpu, but ONNX graphs run on one only in Triton's backend for them")
        directory = Path(sources.imaging)
        with ThreadPoolExecutor() as pool:
            image_graph, text_graph = pool.map(
                load_graph, (get_graph_path(directory, name) for name in ("image", "text"))
            )
        return cls(directory, partial(_run_by_row, image_graph), text_graph, "cpu")

    def _run_text_graph(self, texts: Sequence[str]) -> Tensors:
        return self._text_graph(build_text_inputs(self._tokenizer, texts))

    def embed_images(self, pixels: NDArray[np.uint8], thumbnails: NDArray[np.uint8]) -> ImageOutputs:
        return ImageOutputs(**self._image_graph({"pixels": pixels, "thumbnails": thumbnails}))

    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._run_text_graph(texts)["prompts"]

    def find_refusals(self, texts: Sequence[str]) -> list[Refusal]:
        return self._phrase_check.find_refusals(texts) if self._phrase_check else []

    def get_runtime(self) -> tuple[str, str]:
        return self._runtime
