"""Scoring of passages, and selection within a word budget."""

import heapq
import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from tocsin_models.summary.passages import Passage
from tocsin_models.summary.salience import SalienceModel, build_bigrams

_CONCLUSION_SECTION = re.compile(
    r"assessment|impression|diagnos[ie]s|^plan|^a/p|conclusion|hospital course|chief complaint"
)
# Sections whose heading must be shown, or a sentence would read as a current finding of the patient.
_QUALIFYING_SECTION = re.compile(
    r"family|^fhx?$|past|^pmhx?$|^pshx?$|medical history|surgical history|^risks|indication"
)
_HALF_LIFE_NOTES = 8
_MAX_FRAGMENT_WORDS = 3
_REVERSAL_BONUS, _UPDATE_BONUS = 0.6, 0.1


def format_passage(passage: Passage) -> str:
    has_heading = passage.sentence.text.lower().startswith(passage.section)
    needs_heading = not has_heading and _QUALIFYING_SECTION.search(passage.section)
    return f"{passage.section.capitalize()}: {passage.text}" if needs_heading else passage.text


def compute_importance(
    passages: Sequence[Passage], salience: SalienceModel, is_incremental: bool
) -> dict[Passage, float]:
    """Score `passages` before topic weighting.

    Salience is adjusted for section, edits and recency, because the case reports that it was trained on have none of
    these.
    """
    scores, last_note_index = {}, max((passage.note_index for passage in passages), default=0)
    for _, group in groupby(passages, key=lambda passage: passage.note_index):
        note_passages = [passage for passage in group if not passage.sentence.is_heading and passage.text[-1] != ":"]
        for passage, score in zip(
            note_passages, salience.score_passages(note_passages) if note_passages else (), strict=True
        ):
            score *= 2 if _CONCLUSION_SECTION.search(passage.section) else 1
            score *= 0.3 + 0.7 * 0.5 ** (
                (last_note_index - (passage.first_note_index + passage.note_index) / 2) / _HALF_LIFE_NOTES
            )
            if passage.previous_version:
                # Boost edited sentences, which are easily overlooked in copied notes.
                score = (
                    (score + 0.2)
                    * (1 + passage.has_negation_change)
                    * (8 if is_incremental else 1.5 * 0.5 ** (last_note_index - passage.first_note_index))
                )
            elif passage.word_count <= _MAX_FRAGMENT_WORDS:
                score *= 0.2
            if passage.original.is_reversal or passage.original.is_update:
                bonus = _REVERSAL_BONUS if passage.original.is_reversal else _UPDATE_BONUS
                score += bonus * 0.5 ** ((last_note_index - passage.first_note_index) / _HALF_LIFE_NOTES)
            scores[passage] = score
    return scores


def select_passages(scores: Mapping[Passage, float], word_budget: int) -> list[Passage]:
    """Select greedily by score, penalizing repeated bigrams, and return the passages in record order."""
    passages = list(scores)
    heap = [(-score, index, -1) for index, score in enumerate(scores.values()) if score > 0]
    heapq.heapify(heap)
    selected, covered_bigrams = list[Passage](), set[str]()
    while heap and word_budget > 0:
        _, index, selected_count_at_scoring = heapq.heappop(heap)
        passage = passages[index]
        if (word_count := len(format_passage(passage).split())) > word_budget:
            continue
        bigrams = set(build_bigrams(passage.words))
        if selected_count_at_scoring == len(selected):
            selected.append(passage)
            covered_bigrams |= bigrams
            word_budget -= word_count
        elif (novelty := 1 - len(bigrams & covered_bigrams) / (len(bigrams) + 1)) > 0.25 or passage.previous_version:
            heapq.heappush(heap, (-scores[passage] * novelty, index, len(selected)))
    return sorted(selected, key=lambda passage: passage.position)
