"""Replaces each `model.py` of a Triton repository. Calls fail for poison inputs, or while the flag file exists."""

from pathlib import Path

from tocsin_models.serving.backend import TritonPythonModel as RealModel
from tocsin_schemas.tensors import Tensors

_REPOSITORY = Path(__file__).parents[2]


def _is_poison(model_name: str, inputs: Tensors) -> bool:
    """A text with the word "poison" followed by the model's name, or an image that is only black and white."""
    if model_name == "film":
        return any(((image == 0) | (image == 255)).mean() > 0.8 for image in inputs.get("thumbnails", ()))
    return any(f"poison{model_name}".encode() in tensor.tobytes() for tensor in inputs.values())


class TritonPythonModel(RealModel):
    def initialize(self, arguments: dict[str, str]) -> None:
        super().initialize(arguments)
        model = self._model

        def call_model(inputs: Tensors) -> Tensors:
            if (_REPOSITORY / "failing").exists() or _is_poison(arguments["model_name"], inputs):
                raise RuntimeError("injected failure")
            return model(inputs)

        self._model = call_model
