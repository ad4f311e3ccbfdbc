"""Keeps the current items of a list of therapies in which some item is superseded."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from tocsin_models.summary.claims.claim import Claim, Span, State
from tocsin_models.summary.claims.lexicon import is_listed_therapy
from tocsin_models.summary.passages import Passage
from tocsin_models.summary.statements import Contradiction

_ITEM_SEPARATOR = re.compile(r"[,;](?!\d) ?(?:and )?| (?:and|plus|&|\+) ", re.IGNORECASE)


def extract_current_items(
    passage: Passage, changes: Sequence[Contradiction], find_conflict: Callable[[Claim], Passage | None]
) -> list[Passage]:
    """Return each run of items that name only therapies that are still given.

    An item with no therapy is omitted, because it may be the dose or the indication of a superseded one.
    """
    text, changed_subjects = passage.sentence.text, {change.claim.subject for change in changes}
    changed_clauses = [
        change.claim.clause for change in changes if not change.claim.is_therapy or not change.claim.subject
    ]

    def is_current(item: Span) -> bool:
        claims = [claim for claim in passage.claims if claim.is_therapy and item.start <= claim.offset < item.end]
        return (
            any(claim.state is State.ACTIVE or is_listed_therapy(claim.subject) for claim in claims)
            and all(clause.end <= item.start or item.end <= clause.start for clause in changed_clauses)
            and all(
                claim.state in (State.ACTIVE, State.MENTIONED)
                and not claim.is_past
                and claim.subject not in changed_subjects
                and not find_conflict(claim)
                for claim in claims
            )
        )

    if any(claim.state in (State.STOPPED, State.PLANNED) or claim.is_past for claim in passage.claims):
        return []
    separators = list(_ITEM_SEPARATOR.finditer(text))
    starts, ends = [0, *(match.end() for match in separators)], [*(match.start() for match in separators), len(text)]
    runs = [list(items) for is_kept, items in groupby(map(Span, starts, ends), key=is_current) if is_kept]
    excerpts = (passage.extract_excerpt(Span(run[0].start, run[-1].end)) for run in runs)
    return [excerpt for excerpt in excerpts if excerpt.word_count < passage.word_count]
