"""Detection of complications as a tensor function. See `tocsin_schemas.tensors.NOTES`."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.config import ModelSources
from tocsin_models.complications.candidates import CandidateFinder
from tocsin_models.complications.classifier import PassageClassifier
from tocsin_models.complications.course import classify_course
from tocsin_models.complications.decision import Decision, Thresholds, decide_candidates
from tocsin_models.complications.overrides import apply_overrides
from tocsin_models.complications.paraphrases import ParaphraseMatcher
from tocsin_models.complications.rules import LABELS
from tocsin_models.notes.assertion import AFFIRMED
from tocsin_models.notes.lexicon import LEXICON_PATH
from tocsin_models.notes.sentences import Sentence, split_sentences
from tocsin_schemas.mentions import ConditionQuery, MentionRequest, MentionResponse, TextMention
from tocsin_schemas.tensors import Tensors, pack_json


def _get_rank(decision: Decision) -> tuple[int, bool, float, int]:
    """Of similar mentions the first is the strongest, because it usually has the details."""
    candidate = decision.candidate
    return (
        -LABELS.index(decision.label),
        bool(candidate.term_spans),
        round(decision.score, 1),
        -candidate.sentence_index,
    )


def _select_mentions(decisions: Iterable[Decision], sentences: Sequence[Sentence]) -> list[TextMention]:
    """Return each affirming sentence, strongest last. A condition without one keeps one mention of a term."""
    mentions = [
        TextMention(
            condition=decision.candidate.condition,
            score=decision.score,
            assertion=decision.label,
            sentence=sentences[decision.candidate.sentence_index].text,
            course=classify_course(decision.candidate),
        )
        for decision in sorted(decisions, key=_get_rank)
        if decision.label in AFFIRMED or decision.candidate.term_spans
    ]
    strongest_mentions = {mention.condition: mention for mention in mentions}.values()
    affirmed_mentions = dict.fromkeys(mention for mention in reversed(mentions) if mention.assertion in AFFIRMED)
    return [
        *(mention for mention in strongest_mentions if mention.assertion not in AFFIRMED),
        *reversed(affirmed_mentions),
    ]


class NotesModel:
    def __init__(self, sources: ModelSources) -> None:
        backbone = TextBackbone(sources.text_tower)
        self.classifier = PassageClassifier.from_file(sources.complication_weights, backbone)
        self.thresholds: Thresholds | float = Thresholds()
        self._paraphrases = ParaphraseMatcher(backbone)
        self._finder: tuple[Mapping[str, ConditionQuery], CandidateFinder] | None = None
        lexicon_digest = hashlib.sha256(LEXICON_PATH.read_bytes()).hexdigest()[:6]
        classifier_digest = self.classifier.digest if self.classifier else "rules"
        self.version = f"notes-{backbone.digest}-{lexicon_digest}-{classifier_digest}"

    def get_finder(self, conditions: Mapping[str, ConditionQuery]) -> CandidateFinder:
        if self._finder is None or self._finder[0] != conditions:
            self._finder = conditions, CandidateFinder(conditions, self._paraphrases)
        return self._finder[1]

    def find_mentions(self, text: str, conditions: Mapping[str, ConditionQuery]) -> list[TextMention]:
        sentences = list(split_sentences(text))
        candidates = self.get_finder(conditions).find_candidates(sentences)
        decisions = decide_candidates(candidates, self.classifier, self.thresholds)
        return _select_mentions(apply_overrides(decisions, sentences), sentences)

    def __call__(self, inputs: Tensors) -> Tensors:
        request = MentionRequest.model_validate_json(inputs["request"].tobytes())
        mentions = [self.find_mentions(text, request.conditions) for text in request.texts]
        return {"reply": pack_json(MentionResponse(mentions=mentions, model_version=self.version))}
