"""A claim with its position in time, and the later claim that outdates it."""

from typing import NamedTuple

from tocsin_models.summary.claims.claim import Claim
from tocsin_models.summary.passages import Passage


class Rank(NamedTuple):
    """Orders claims in time. In one note, "heparin stopped" outranks "continue heparin", wherever they are."""

    note_index: int
    addendum_index: int
    is_change: bool
    sentence_index: int
    claim_index: int


class Statement(NamedTuple):
    rank: Rank
    claim: Claim
    passage: Passage


class Contradiction(NamedTuple):
    claim: Claim
    later: Statement
    is_certain: bool = True
    """False if `later` is only known to say something new about the subject of `claim`."""
