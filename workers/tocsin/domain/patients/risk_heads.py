"""Selects the served heads whose risks are displayed and alert, and those that are only compared."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tocsin_schemas.events import Risks
from tocsin_schemas.tensors import VERSION_SEPARATOR, Factor, RiskModelMetadata

_REQUIRED_HEADS = (("sepsis", "6h"), ("mortality", "stay"), ("kidney_injury", "24h"))


class ServedHead(NamedTuple):
    reading_index: int
    name: str
    outcome: str
    horizon: str
    model_version: str


class HeadSelection(NamedTuple):
    live: Sequence[ServedHead]
    compared: Sequence[ServedHead]
    """Every head of the candidate's outcomes, live or not."""
    versions_by_outcome: Mapping[str, str]
    version: str | None
    """The versions of the live models, joined. None without a model."""
    unknown_risks: Risks
    """None for each live head."""
    factors: Sequence[Factor]


@lru_cache(8)
def select_heads(metadata: RiskModelMetadata | None, promoted_version: str | None = None) -> HeadSelection:
    """The candidate replaces the other models, for its outcomes, if it has `promoted_version`."""
    named_heads = [*metadata.heads.items(), *metadata.candidate_heads.items()] if metadata else []
    heads = [
        ServedHead(index, name, *name.partition(".")[::2], version) for index, (name, version) in enumerate(named_heads)
    ]
    default_count = len(metadata.heads) if metadata else 0
    live, candidates = heads[:default_count], heads[default_count:]
    candidate_outcomes = {head.outcome for head in candidates}
    if candidates and candidates[0].model_version == promoted_version:
        live = [head for head in live if head.outcome not in candidate_outcomes] + candidates
    unknown_risks: Risks = {}
    for outcome, horizon in (*_REQUIRED_HEADS, *((head.outcome, head.horizon) for head in live)):
        unknown_risks.setdefault(outcome, {})[horizon] = None
    versions_by_outcome = {head.outcome: head.model_version for head in live}
    return HeadSelection(
        live,
        [head for head in heads if head.outcome in candidate_outcomes],
        versions_by_outcome,
        VERSION_SEPARATOR.join(sorted(set(versions_by_outcome.values()))) or None,
        unknown_risks,
        metadata.factors if metadata else (),
    )


def split_versions(version: str | None) -> list[str]:
    """The inverse of `HeadSelection.version`."""
    return version.split(VERSION_SEPARATOR) if version else []
