"""Advances one risk model by hourly steps from stored states, and explains each risk."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tocsin_models.risk.factors import FactorAttribution
from tocsin_models.risk.features import FEATURES, Floats, RollingFeatures
from tocsin_models.risk.network import HIDDEN_SIZE
from tocsin_models.risk.note_encoder import NOTE_EMBEDDING_SIZE
from tocsin_models.risk.predictor import Predictor
from tocsin_schemas.tensors import FACTOR_COUNT, NOTE_PREFIX, TREND_HOURS, Factor

_Rows = NDArray[Any]


class _NetworkPass(NamedTuple):
    logits: torch.Tensor
    """[steps, heads]."""
    source_features: list[torch.Tensor]
    notes: torch.Tensor | None

    def compute_effects(self, head_index: int, inputs: torch.Tensor) -> Floats:
        """Return gradient times input, within each step."""
        (gradient,) = torch.autograd.grad(self.logits[:, head_index].sum(), inputs, retain_graph=True)
        return np.asarray((gradient * inputs).detach().numpy())


def _group_by_depth(parents: list[int], initial_state_count: int) -> list[_Rows]:
    """Group step indices by depth, so that each group depends only on earlier groups."""
    depths: list[int] = []
    levels: list[list[int]] = []
    for step, parent in enumerate(parents):
        depth = 0 if parent < initial_state_count else depths[parent - initial_state_count] + 1
        depths.append(depth)
        if depth == len(levels):
            levels.append([])
        levels[depth].append(step)
    return [np.array(level) for level in levels]


class RiskStepper:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, spec = predictor, predictor.spec
        note_columns = [
            f"{NOTE_PREFIX}{predictor.version}.{index}" for index in range(NOTE_EMBEDDING_SIZE * spec.reads_notes)
        ]
        self._trained_hours = [head.covers_hours for head in spec.heads]
        self._attribution = attribution = FactorAttribution(spec)
        self.columns = [*spec.columns, *note_columns]
        self.factors = [*attribution.factors, Factor("notes", "value")]
        self._note_features = RollingFeatures(note_columns) if note_columns else None
        sizes = (
            spec.rolling_features.state_size,
            self._note_features.state_size if self._note_features else 0,
            HIDDEN_SIZE * len(spec.sources),
        )
        self._state_offsets = np.cumsum([*sizes, TREND_HOURS * len(spec.heads), 1])
        self.state_size = int(self._state_offsets[-1])
        slot_weights = attribution.build_slot_weights(spec.feature_names)
        self._network_slot_weights = [slot_weights[feature_mask] for feature_mask in spec.feature_masks]
        self._explainers = {}
        for name, trees in predictor.trees.items():
            inputs = spec.tree_inputs[name]
            weights = attribution.build_slot_weights((item.signal, item.first) for item in inputs.inputs)
            self._explainers[name] = trees.create_explainer(weights, inputs.defaults)
        self._explained_indices = [index for index, head in enumerate(spec.heads) if head.name in spec.groups]
        self._source_weights = torch.tensor(
            [
                [(source in head.sources) / len(head.sources) for head in spec.heads]
                for source in range(len(spec.sources))
            ]
        )

    def _compute_features(
        self, bins: Floats, feature_state: Floats, note_state: Floats, parents: _Rows, levels: list[_Rows]
    ) -> tuple[Floats, torch.Tensor | None]:
        spec, initial_state_count = self._predictor.spec, len(feature_state) - len(bins) - 1
        features = np.empty((len(bins), len(spec.feature_names)), np.float32)
        notes, column_count = np.empty((len(bins), NOTE_EMBEDDING_SIZE), np.float32), len(spec.columns)
        for steps in levels:
            features[steps], feature_state[initial_state_count + steps] = spec.rolling_features.advance_hour(
                bins[steps, :column_count], feature_state[parents[steps]]
            )
            if self._note_features:
                note_features, note_state[initial_state_count + steps] = self._note_features.advance_hour(
                    bins[steps, column_count:], note_state[parents[steps]]
                )
                notes[steps] = note_features[:, :: len(FEATURES)]
        return features, torch.from_numpy(notes).nan_to_num().requires_grad_() if self._note_features else None

    def _run_network(
        self, features: Floats, notes: torch.Tensor | None, hidden: Floats, parents: _Rows, levels: list[_Rows]
    ) -> _NetworkPass:
        network = self._predictor.network
        initial_state_count = len(hidden) - len(features) - 1
        states = torch.from_numpy(hidden).unflatten(1, (-1, HIDDEN_SIZE))
        standardized = network.standardize_features(torch.from_numpy(features))
        source_features = [
            standardized.index_select(1, feature_indices).requires_grad_()
            for feature_indices in network.feature_indices
        ]
        encoded = torch.stack(
            [network.encode_features(tensor, source, notes) for source, tensor in enumerate(source_features)], 1
        )

        def apply_gru(steps: _Rows | slice) -> torch.Tensor:
            # The copy is writable. torch warns about Triton's read-only input.
            previous = states[parents[steps].copy()]
            gru_inputs = encoded[steps].flatten(0, 1)[:, None]
            updated: torch.Tensor = network.recur(gru_inputs, previous.flatten(0, 1)[None])[1]
            return updated.view_as(previous)

        with torch.no_grad():
            for steps in levels[:-1]:
                states[initial_state_count + steps] = apply_gru(steps)
        gru_outputs = apply_gru(slice(None))
        states[initial_state_count:-1] = gru_outputs.detach()
        logits = (network.compute_logits(encoded, gru_outputs)[..., 0] * self._source_weights).sum(1)
        return _NetworkPass(logits, source_features, notes)

    def _compute_risks_and_effects(self, features: Floats, network_pass: _NetworkPass) -> tuple[Floats, Floats]:
        """Return [steps, heads] risks, and [explained heads, steps, factors] effects."""
        spec, network_logits = self._predictor.spec, network_pass.logits.detach().numpy()
        tree_logits = np.zeros_like(network_logits)
        shape = (len(self._explained_indices), len(features))
        slot_effects = np.zeros((*shape, self._network_slot_weights[0].shape[1]), np.float32)
        note_effects = np.zeros((*shape, 1), np.float32)
        for position, index in enumerate(self._explained_indices):
            head = spec.heads[index]
            network_weight, tree_weight, _ = head.blend
            if explain := self._explainers.get(head.name):
                outputs = explain(spec.tree_inputs[head.name].transform(features))
                tree_logits[:, spec.groups[head.name]] = outputs[:, :1]
                # Monotone trees explain the network's share too, since its gradients can have any sign.
                slot_effects[position] = (tree_weight + network_weight * bool(spec.physiology)) * outputs[:, 1:]
            for source in () if explain and spec.physiology else head.sources:
                effects = network_pass.compute_effects(index, network_pass.source_features[source])
                slot_effects[position] += network_weight * effects @ self._network_slot_weights[source]
            if network_pass.notes is not None:
                effects = network_pass.compute_effects(index, network_pass.notes)
                note_effects[position, :, 0] = network_weight * effects.sum(1)
        risks = np.where(spec.has_sufficient_data(features), spec.compute_risks(network_logits, tree_logits), np.nan)
        return risks, np.dstack([self._attribution.compute_effects(slot_effects, features), note_effects])

    def run_steps(self, bins: Floats, parents: _Rows, initial_states: Floats) -> tuple[Floats, Floats]:
        """Return the readings and the state after each step. The arguments are as in `tensors.RISK`."""
        # The extra last row stays zero. It is the state that the parent index FRESH_STATE (-1) selects.
        states = np.zeros((len(initial_states) + len(bins) + 1, self.state_size), np.float32)
        states[: len(initial_states)] = initial_states
        feature_state, note_state, hidden, risk_history, hours = np.split(states, self._state_offsets[:-1], axis=1)
        levels = _group_by_depth(parents.tolist(), len(initial_states))
        features, notes = self._compute_features(bins, feature_state, note_state, parents, levels)
        with torch.enable_grad():
            risks, effects = self._compute_risks_and_effects(
                features, self._run_network(features, notes, hidden, parents, levels)
            )
        for steps in levels:
            risk_history[len(initial_states) + steps] = np.hstack(
                [risk_history[parents[steps], risks.shape[1] :], np.nan_to_num(risks[steps])]
            )
            hours[len(initial_states) + steps] = hours[parents[steps]] + 1
        previous = risk_history[parents].reshape(len(bins), TREND_HOURS, -1)
        baseline_risks = np.take_along_axis(previous, (previous > 0).argmax(1)[:, None], 1)[:, 0]
        is_beyond_training = hours[len(initial_states) : -1] > self._trained_hours
        factors = np.zeros((*risks.shape, 2 * FACTOR_COUNT), np.float32)
        top_indices = torch.from_numpy(np.abs(effects)).topk(FACTOR_COUNT).indices.numpy()
        top_factors = np.dstack([top_indices, np.take_along_axis(effects, top_indices, 2)])
        factors[:, self._explained_indices] = top_factors.swapaxes(0, 1)
        outputs = np.dstack([risks, baseline_risks, is_beyond_training, factors]).astype(np.float32)
        return outputs, states[len(initial_states) :]
