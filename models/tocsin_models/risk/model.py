"""The served risk models as one tensor function. See `tocsin_schemas.tensors.RISK`."""

import hashlib
from itertools import accumulate, pairwise

import numpy as np

from tocsin_models.common.config import ModelSources
from tocsin_models.risk.features import Floats
from tocsin_models.risk.members import load_candidate, load_members
from tocsin_models.risk.note_tokens import tokenize_note
from tocsin_models.risk.stepper import RiskStepper
from tocsin_schemas.tensors import FACTOR_COUNT, VERSION_SEPARATOR, RiskModelMetadata, Tensors, pack_texts, unpack_texts

_FACTOR_INDEX_COLUMNS = slice(-2 * FACTOR_COUNT, -FACTOR_COUNT)


def _combine_versions(versions: list[str]) -> str:
    """A stored state is the concatenation of the members' states, so it is valid only for the same members."""
    return versions[0] if len(versions) == 1 else f"risk-{hashlib.sha256(' '.join(versions).encode()).hexdigest()[:12]}"


class RiskModel:
    """Runs on the CPU in float32: a step is too small to benefit from a GPU, and stored states must not drift."""

    def __init__(self, sources: ModelSources) -> None:
        live_members = load_members(sources)
        candidate = load_candidate(sources) if sources.risk_candidate else None
        members = [*live_members, *([candidate] if candidate else [])]
        self._steppers = steppers = [RiskStepper(member.predictor) for member in members]
        self._head_indices = [member.head_indices for member in members]
        predictors = [member.predictor for member in members]
        self._note_encoders = {item.version: item.network.notes for item in predictors if item.network.notes}
        live_heads = [(head, member.predictor.version) for member in live_members for head in member.heads]
        self.metadata = RiskModelMetadata(
            version=_combine_versions([predictor.version for predictor in predictors]),
            columns=list(dict.fromkeys(name for stepper in steppers for name in stepper.columns)),
            heads={head.name: version for head, version in live_heads},
            candidate_heads={head.name: candidate.predictor.version for head in candidate.heads} if candidate else {},
            note_encoder_version=VERSION_SEPARATOR.join(self._note_encoders),
            factors=[factor for stepper in steppers for factor in stepper.factors],
        )
        self._packed_metadata = pack_texts([self.metadata.model_dump_json()])

    def _run_steps(self, inputs: Tensors) -> tuple[Floats, Floats]:
        """Return the readings of every step, and the states of the steps in `keep`."""
        state_bounds = [0, *accumulate(stepper.state_size for stepper in self._steppers)]
        initial_states = inputs["states"].reshape(-1, state_bounds[-1])
        readings, kept_states, factor_offset = [], [], 0
        for stepper, heads, (start, stop) in zip(
            self._steppers, self._head_indices, pairwise(state_bounds), strict=True
        ):
            bins = inputs["bins"].take([self.metadata.column_indexes[name] for name in stepper.columns], 1)
            outputs, states = stepper.run_steps(bins, inputs["parents"], initial_states[:, start:stop])
            outputs[..., _FACTOR_INDEX_COLUMNS] += factor_offset
            factor_offset += len(stepper.factors)
            readings.append(outputs[:, heads])
            kept_states.append(states[inputs["keep"]])
        return np.concatenate(readings, 1), np.concatenate(kept_states, 1)

    def __call__(self, inputs: Tensors) -> Tensors:
        empty = np.empty((0, 0), np.float32)
        outputs: Tensors = {
            "readings": empty[None],
            "kept_states": empty,
            "note_vectors": empty,
            "card": self._packed_metadata,
        }
        if self._note_encoders and (texts := unpack_texts(inputs["notes"])):
            notes = [tokenize_note(text) for text in texts]
            outputs["note_vectors"] = np.hstack([encode(notes).numpy() for encode in self._note_encoders.values()])
        if len(inputs["bins"]) and unpack_texts(inputs["version"]) == [self.metadata.version]:
            outputs["readings"], outputs["kept_states"] = self._run_steps(inputs)
        return outputs
