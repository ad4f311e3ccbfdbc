"""The summary as a tensor function. See `tocsin_schemas.tensors.SUMMARY`."""

import hashlib
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter

from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.notes.validation import validate_notes
from tocsin_models.summary.content import Item, RecordContent
from tocsin_models.summary.lines import build_line
from tocsin_models.summary.passages import Passage, split_passages
from tocsin_models.summary.salience import SalienceModel
from tocsin_models.summary.selection import compute_importance, select_passages
from tocsin_models.summary.topics import TOPICS, TopicWeighting
from tocsin_schemas.records import Line, Note, Status, Summary, SummaryRequest
from tocsin_schemas.tensors import Tensors, pack_json

if TYPE_CHECKING:
    from tocsin_models.summary.abstractive.generator import SummaryGenerator

# Incremented when the rules or the sentence classifier change which lines a record gives.
_RULES_VERSION = 4
_CACHED_RECORD_COUNT, _MAX_CACHED_BYTES = 4, 500_000
_NOTES_ADAPTER = TypeAdapter(list[Note])


class _Analysis(NamedTuple):
    """What a summary needs of the notes. It takes nearly all of the time, and is the same for any reader or budget."""

    skipped: dict[str, Status]
    status: Status
    content: RecordContent
    importance: dict[Passage, float]


def _get_display_order(item: Item) -> tuple[int, tuple[int, int]]:
    return ("allergy", "code_status", "note").index(item.kind), item.passage.position


class SummaryModel:
    def __init__(self, sources: ModelSources) -> None:
        self._sources, self.salience = sources, SalienceModel.load(sources.summary_weights)
        weights_digest = hashlib.sha256(sources.summary_weights.read_bytes()).hexdigest()[:12]
        self.version = f"summary-{weights_digest}-{_RULES_VERSION}"
        self._analyze_cached = lru_cache(_CACHED_RECORD_COUNT)(self._analyze_record)

    @cached_property
    def generator(self) -> "SummaryGenerator":
        if self._sources.abstractive_weights is None:
            raise ModelInputError(
                "an abstractive summary needs models.abstractive_weights, from `tocsin train summary`"
            )
        from tocsin_models.summary.abstractive.generator import SummaryGenerator

        return SummaryGenerator.load(self._sources.abstractive_weights, self._sources.summary_tower)

    def _analyze_record(self, encoded_notes: bytes, known_count: int) -> _Analysis:
        notes = _NOTES_ADAPTER.validate_json(encoded_notes)
        skipped, status = validate_notes(notes)
        notes = [note.model_copy(update={"text": ""}) if note.name in skipped else note for note in notes]
        content = RecordContent(split_passages(notes if status == "ok" else [], known_count), self.salience.words)
        importance = compute_importance(content.find_candidates(), self.salience, is_incremental=known_count > 0)
        return _Analysis(skipped, status, content, importance)

    def summarize(self, request: SummaryRequest) -> Summary:
        encoded_notes = _NOTES_ADAPTER.dump_json(request.notes)
        analyze = self._analyze_cached if len(encoded_notes) <= _MAX_CACHED_BYTES else self._analyze_record
        skipped, status, content, importance = analyze(encoded_notes, request.known)
        alert_lines = [Line(text=text, kind="alert", written=request.alerts_raised) for text in request.alerts]
        required_lines = alert_lines + list(map(build_line, content.required_items))
        budget = request.words - sum(len(line.marked_text.split()) for line in required_lines)
        weighting = TopicWeighting(request.weights, TOPICS | request.topics)
        scores = weighting.apply_weights(importance)
        summary = Summary(status=status, skipped=skipped, model_version=self.version, is_over_budget=budget < 0)
        generated_lines, selected_items = list[Line](), list[Item]()
        if request.is_abstractive:
            generated_lines, summary.dropped = self.generator.generate_lines(scores, weighting, budget)
            summary.model_version += f"+{self.generator.version}"
        else:
            selected_items = list(map(Item, select_passages(scores, budget)))
        items = sorted(content.required_items + selected_items, key=_get_display_order)
        summary.lines = [*alert_lines, *map(build_line, items), *generated_lines]
        if status == "ok" and not selected_items and not request.is_abstractive and any(scores.values()):
            summary.status = "budget_too_small"
        elif status == "ok" and not content.has_new_text():
            summary.status = "nothing_new"
        return summary

    def __call__(self, inputs: Tensors) -> Tensors:
        return {"reply": pack_json(self.summarize(SummaryRequest.model_validate_json(inputs["request"].tobytes())))}
