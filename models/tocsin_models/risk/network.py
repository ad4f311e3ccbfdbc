"""The recurrent network: a GRU that maps rolling features and the latest note embedding to one logit per head."""

import numpy as np
import torch
from torch import nn

from tocsin_models.risk.features import Floats
from tocsin_models.risk.note_encoder import NOTE_EMBEDDING_SIZE, NoteEncoder
from tocsin_models.risk.note_encoder_v1 import NoteEncoderV1
from tocsin_models.risk.spec import RiskModelSpec
from tocsin_models.risk.tree_inputs import NEVER_MEASURED

HIDDEN_SIZE = 64
_INPUT_LAYER_SIZE = 160
_INITIAL_OUTPUT_BIAS = -3.0
AUXILIARY_HORIZON_HOURS = (24, 72)
"""Horizons of each head's auxiliary targets. They are not served; their many positive labels stabilize training."""


class RiskNetwork(nn.Module):
    """Submodule and persistent buffer names are tensor keys in the weights file, so they must not be renamed."""

    centre: torch.Tensor
    spread: torch.Tensor
    absent: torch.Tensor

    def __init__(self, spec: RiskModelSpec) -> None:
        super().__init__()
        feature_count, head_count = len(spec.feature_names), len(spec.heads)
        self.feature_indices = [torch.from_numpy(np.flatnonzero(mask)) for mask in spec.feature_masks]
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        missing_defaults = [NEVER_MEASURED.get(feature, np.nan) for _, feature in spec.feature_names]
        self.register_buffer("absent", torch.tensor(missing_defaults, dtype=torch.float32), persistent=False)
        encoder_class = NoteEncoderV1 if spec.note_encoder_version == 1 else NoteEncoder
        self.notes = encoder_class(head_count) if spec.reads_notes else None
        self.from_notes = nn.Linear(NOTE_EMBEDDING_SIZE, _INPUT_LAYER_SIZE, bias=False) if spec.reads_notes else None
        self.from_features = nn.ModuleList(
            nn.Linear(len(columns), _INPUT_LAYER_SIZE) for columns in self.feature_indices
        )
        self.mix = nn.Sequential(
            nn.GELU(), nn.Dropout(0.3), nn.Linear(_INPUT_LAYER_SIZE, HIDDEN_SIZE * 3 // 2), nn.GELU()
        )
        self.recur = nn.GRU(HIDDEN_SIZE * 3 // 2, HIDDEN_SIZE, batch_first=True)
        self.read_out = nn.Linear(HIDDEN_SIZE * 5 // 2, head_count * (1 + len(AUXILIARY_HORIZON_HOURS)))
        nn.init.constant_(self.read_out.bias, _INITIAL_OUTPUT_BIAS)

    def fit_scale(self, sample: Floats) -> None:
        filled = torch.from_numpy(sample).where(torch.from_numpy(np.isfinite(sample)), self.absent)
        low, median, high = filled.nanquantile(torch.tensor([0.05, 0.5, 0.95]), dim=0).nan_to_num()
        self.centre.copy_(median)
        self.spread.copy_(torch.where(high > low, (high - low) / 3, 1.0))

    def standardize_features(self, features: torch.Tensor) -> torch.Tensor:
        """Scale `features` so that the median and missing values are 0. asinh compresses outliers (ALT of 10,000)."""
        return torch.asinh((features.where(~features.isnan(), self.absent) - self.centre) / self.spread).nan_to_num()

    def encode_features(self, source_features: torch.Tensor, source: int, notes: torch.Tensor | None) -> torch.Tensor:
        """Encode `source_features`, the standardized features that the heads of `source` use."""
        projected = self.from_features[source](source_features)
        encoded: torch.Tensor = self.mix(projected + self.from_notes(notes) if self.from_notes else projected)
        return encoded

    def compute_logits(self, encoded: torch.Tensor, gru_outputs: torch.Tensor) -> torch.Tensor:
        """Return [..., heads, horizons] logits: the head's own horizon, then `AUXILIARY_HORIZON_HOURS`."""
        logits: torch.Tensor = self.read_out(torch.cat([encoded, gru_outputs], -1))
        return torch.unflatten(logits, -1, (-1, 1 + len(AUXILIARY_HORIZON_HOURS)))

    def forward(self, source_features: torch.Tensor, source: int, notes: torch.Tensor | None) -> torch.Tensor:
        """Run complete [stays, hours, features] sequences, each from a zero hidden state."""
        encoded = self.encode_features(source_features, source, notes)
        return self.compute_logits(encoded, self.recur(encoded)[0])
