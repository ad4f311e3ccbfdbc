"""A trained risk model: serialization, and batch prediction over complete stays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tocsin_models.common.weights import load_weights, save_weights
from tocsin_models.risk.cohort import Cohort, Head, Ints
from tocsin_models.risk.features import EXPIRY_HOURS, Floats
from tocsin_models.risk.network import RiskNetwork
from tocsin_models.risk.note_encoder import NOTE_EMBEDDING_SIZE
from tocsin_models.risk.note_tokens import Tokens, tokenize_note
from tocsin_models.risk.spec import RiskModelSpec
from tocsin_models.risk.trees import TreeEnsemble

_STAY_BATCH_SIZE = 256


class CohortNotes:
    """A cohort's tokenized notes, and for each row the index of the latest row with unexpired notes."""

    def __init__(self, cohort: Cohort) -> None:
        self.tokens_by_row = {row: [tokenize_note(text) for text in texts] for row, texts in cohort.notes.items()}
        rows = np.arange(len(cohort.values))
        latest_note_rows = np.maximum.accumulate(np.where(np.isin(rows, list(cohort.notes)), rows, -1))
        is_current = (latest_note_rows >= cohort.starts[cohort.row_stays]) & (rows - latest_note_rows <= EXPIRY_HOURS)
        self._latest_note_rows = np.where(is_current, latest_note_rows, -1)

    def encode_rows(self, encoder: torch.nn.Module, rows: Ints) -> tuple[torch.Tensor, list[Tokens], Ints]:
        """Return [*rows.shape, NOTE_EMBEDDING_SIZE] mean embeddings, the notes, and each note's row index."""
        note_rows, inverse_indices = np.unique(self._latest_note_rows[rows], return_inverse=True)
        pairs = [
            (index, tokens) for index, row in enumerate(note_rows) for tokens in self.tokens_by_row.get(int(row), ())
        ]
        means = torch.zeros(len(note_rows), NOTE_EMBEDDING_SIZE)
        if not pairs:
            return means[inverse_indices], [], note_rows[:0]
        indices = torch.tensor([index for index, _ in pairs])
        notes = [tokens for _, tokens in pairs]
        means = (
            means.index_add(0, indices, encoder(notes))
            / indices.bincount(minlength=len(note_rows)).clamp_min(1)[:, None]
        )
        return means[inverse_indices], notes, note_rows[indices.numpy()]


def build_windows(starts: Ints, ends: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Return [windows, hours] row indices, padded by repeating the last, and a mask that is False for padding."""
    rows = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(rows, ends[:, None] - 1), rows < ends[:, None]


@torch.no_grad()
def compute_network_logits(
    network: RiskNetwork, cohort: Cohort, features: Floats, source: int, notes: CohortNotes
) -> Floats:
    """Return [rows, heads] logits, which are NaN before a stay's first measurement."""
    logits = np.full((len(features), network.read_out.out_features), np.nan, np.float32)
    stays_by_length = np.argsort(cohort.starts[1:] - cohort.first_measured_rows)
    for stays in np.array_split(stays_by_length, -(-len(stays_by_length) // _STAY_BATCH_SIZE)):
        rows, is_valid = build_windows(cohort.first_measured_rows[stays], cohort.starts[1:][stays])
        standardized = network.standardize_features(torch.from_numpy(features[rows]))
        note_embeddings = notes.encode_rows(network.notes, rows)[0] if network.notes else None
        batch_logits = network(standardized[..., network.feature_indices[source]], source, note_embeddings)[..., 0]
        logits = logits[:, : batch_logits.shape[-1]]
        logits[rows[is_valid]] = batch_logits.numpy()[is_valid]
    return logits


@dataclass
class Predictor:
    spec: RiskModelSpec
    network: RiskNetwork
    trees: Mapping[str, TreeEnsemble]
    """By group name. A group may have none."""
    version: str = ""

    @classmethod
    def load(cls, path: Path) -> "Predictor":
        weights = load_weights(path)
        spec = RiskModelSpec.model_validate(weights.config)
        trees = {
            name: TreeEnsemble.from_serialized(weights.tensors.pop(f"trees.{name}").numpy())
            for name in spec.groups
            if f"trees.{name}" in weights.tensors
        }
        network = RiskNetwork(spec)
        network.load_state_dict(weights.tensors)
        return cls(spec, network.eval().requires_grad_(False), trees, f"risk-{weights.digest}")

    def save(self, path: Path) -> None:
        packed = {f"trees.{name}": torch.from_numpy(trees.serialize()) for name, trees in self.trees.items()}
        save_weights(path, self.network, self.spec.model_dump(), packed)

    def compute_logits(self, cohort: Cohort, features: Floats) -> tuple[Floats, Floats]:
        """Return the network's and the trees' [rows, heads] logits. Those of an outcome without labels are 0."""
        spec, notes, outcomes = self.spec, CohortNotes(cohort), {head.outcome for head in cohort.labels}
        network_logits, tree_logits = np.zeros((2, len(features), len(spec.heads)), np.float32)
        run_network = cache(lambda source: compute_network_logits(self.network, cohort, features, source, notes))
        for name, indices in spec.groups.items():
            if Head.parse(name).outcome in outcomes:
                sources = spec.heads[indices[0]].sources
                network_logits[:, indices] = np.mean([run_network(source)[:, indices] for source in sources], 0)
                if trees := self.trees.get(name):
                    tree_logits[:, indices] = trees.compute_logits(spec.tree_inputs[name].transform(features))[:, None]
        return network_logits, tree_logits

    def predict_risks(self, cohort: Cohort) -> dict[str, NDArray[Any]]:
        """Return per-row risks for each head that `cohort` labels. NaN marks rows with insufficient data."""
        spec, features = self.spec, self.spec.compute_features(cohort)
        network_logits, tree_logits = self.compute_logits(cohort, features)
        if spec.context:
            # The PhysioNet challenge scores every hour, including those before the first measurement.
            risks = spec.compute_risks(np.where(np.isnan(network_logits), tree_logits, network_logits), tree_logits)
        else:
            risks = np.where(
                spec.has_sufficient_data(features), spec.compute_risks(network_logits, tree_logits), np.nan
            )
        labelled_heads = set(map(str, cohort.labels))
        return {head.name: risks[:, index] for index, head in enumerate(spec.heads) if head.name in labelled_heads}
