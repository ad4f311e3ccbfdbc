"""Which weights file predicts each outcome."""

from pathlib import Path
from typing import NamedTuple

from tocsin_models.common.config import BUNDLED_RISK_WEIGHTS, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.risk.cohort import Head
from tocsin_models.risk.predictor import Predictor
from tocsin_models.risk.spec import HeadSpec


class Member(NamedTuple):
    """One of the models that are served together."""

    predictor: Predictor
    excluded_outcomes: frozenset[str] = frozenset()
    """The outcomes that an earlier member predicts."""

    @property
    def head_indices(self) -> list[int]:
        outcomes = (Head.parse(head.name).outcome for head in self.predictor.spec.heads)
        return [index for index, outcome in enumerate(outcomes) if outcome not in self.excluded_outcomes]

    @property
    def heads(self) -> list[HeadSpec]:
        return [self.predictor.spec.heads[index] for index in self.head_indices]


def _load_served_predictor(path: Path) -> Predictor:
    predictor = Predictor.load(path)
    if predictor.spec.inputs == "everything":
        raise ModelInputError(
            f"{path} was trained with --inputs everything, which reads the length of stay; "
            "such weights are for benchmarks and are never served"
        )
    return predictor


def load_candidate(sources: ModelSources) -> Member:
    if sources.risk_candidate is None:
        raise ModelInputError("models.risk_candidate is not set")
    return Member(_load_served_predictor(sources.risk_candidate))


def load_members(sources: ModelSources) -> list[Member]:
    """Each outcome is predicted by the first of `risk_weights` that has it, or else by the bundled model."""
    members, outcomes = [], frozenset[str]()
    for path in dict.fromkeys((*sources.risk_weight_paths, BUNDLED_RISK_WEIGHTS)):
        member = Member(_load_served_predictor(path), outcomes)
        if member.heads:
            members.append(member)
            outcomes |= {Head.parse(head.name).outcome for head in member.heads}
    return members
