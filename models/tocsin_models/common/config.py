"""Configuration of the source of each model's weights."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
BUNDLED_IMAGE_MODEL = _PACKAGE_DIRECTORY / "imaging" / "bundled"
BUNDLED_RISK_MODEL = _PACKAGE_DIRECTORY / "risk" / "bundled"
BUNDLED_RISK_WEIGHTS = BUNDLED_RISK_MODEL / "weights.safetensors"
ONNX_MANIFEST_FILE = "onnx_manifest.json"


class ModelSources(BaseModel, frozen=True, extra="forbid"):
    imaging: str = "bundled"
    """`bundled`, a Hugging Face repository, a directory of weights or of ONNX graphs, or a CheXzero checkpoint."""
    image_tower: str = "facebook/dinov2-small"
    """For training, and for trained heads without a backbone of their own. `bundled` is the bundled model's."""
    text_tower: str = "sentence-transformers/all-MiniLM-L6-v2"
    """`image_tower` and `text_tower` each name a backbone: a Hugging Face repository or a directory."""
    device: Literal["auto", "gpu"] = "auto"
    """With `gpu`, the image and note networks do not load without one. `auto` falls back to the CPU."""
    precision: Literal["auto", "float32"] = "auto"
    """Precision of the image network. `auto` selects half precision if the hardware and the network support it."""
    film_gate: Path = BUNDLED_IMAGE_MODEL / "gate.safetensors"
    risk_weights: Path | tuple[Path, ...] = BUNDLED_RISK_WEIGHTS
    """The bundled model predicts each of its outcomes that none of these files does."""
    risk_candidate: Path | None = None
    imaging_candidate: str | None = None
    """A candidate scores the same inputs as the live model, and raises no alert until it is promoted."""
    complication_weights: Path = _PACKAGE_DIRECTORY / "complications" / "bundled" / "adapters.safetensors"
    literature: Path | None = None
    """Directory of the literature index. If None, the differential diagnosis searches only the bundled data."""
    summary_weights: Path = _PACKAGE_DIRECTORY / "summary" / "bundled" / "salience.json"
    summary_tower: str = "google-t5/t5-small"
    abstractive_weights: Path | None = None

    @property
    def risk_weight_paths(self) -> tuple[Path, ...]:
        return (self.risk_weights,) if isinstance(self.risk_weights, Path) else self.risk_weights
