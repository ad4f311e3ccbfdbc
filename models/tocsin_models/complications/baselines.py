"""The alternatives that the detector is compared with. Each predicts whether every sentence affirms its condition."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.hub import load_cached_first, load_pretrained
from tocsin_models.complications.candidates import CandidateFinder, build_site_pattern, get_site_terms
from tocsin_models.complications.dataset import LabelledSentence
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.notes.sentences import split_sentences
from tocsin_schemas.mentions import ConditionQuery

_MEDSPACY_SCRIPT = Path(__file__).with_name("medspacy_script.py")
_MIN_ENTAILMENT = 0.5


def _list_term_patterns(condition: str, query: ConditionQuery) -> list[str]:
    """medspaCy ignores case, so the patterns that depend on case turn that flag off."""
    entry, site_terms = load_lexicon().get(condition), get_site_terms(condition, query)
    return [
        *((entry.terms.pattern, f"(?-i:{entry.abbreviations.pattern})") if entry else ()),
        *((f"(?-i:{build_site_pattern(site_terms, query.threshold == 1).pattern})",) if site_terms else ()),
    ]


def predict_with_medspacy(
    sentences: Sequence[LabelledSentence], conditions: Mapping[str, ConditionQuery], python_path: Path
) -> list[bool]:
    request = {
        "patterns": {name: _list_term_patterns(name, query) for name, query in conditions.items()},
        "sentences": [(sentence.condition, sentence.text) for sentence in sentences],
    }
    # -I keeps this package's modules, such as `dataset`, off the script's import path.
    process = subprocess.run(
        [python_path, "-I", _MEDSPACY_SCRIPT], input=json.dumps(request), capture_output=True, text=True, check=False
    )
    if process.returncode:
        # medspaCy logs the text that it reads, so its output is not shown.
        raise ModelInputError(f"{python_path} could not run medspaCy; check that `import medspacy` works in it")
    predictions: list[bool] = json.loads(process.stdout.splitlines()[-1])
    return predictions


class EntailmentBaseline:
    """Decides the first stage's candidates with a natural language inference model, without training."""

    def __init__(self, source: str) -> None:
        try:
            self._network = load_pretrained(AutoModelForSequenceClassification, source)
            self._tokenizer = load_cached_first(AutoTokenizer.from_pretrained, source)
            labels = {label.lower(): index for label, index in self._network.config.label2id.items()}
            self._label_index = labels["entailment"]
        except (OSError, ValueError, KeyError):
            raise ModelInputError(f"{source} is not an entailment model, or is unreachable") from None

    @torch.inference_mode()
    def compute_probability(self, sentence: LabelledSentence, finder: CandidateFinder) -> float:
        hypothesis = f"The patient has {sentence.condition.replace('_', ' ')}."
        inputs = (
            self._tokenizer(candidate.sentence.text, hypothesis, return_tensors="pt", truncation=True)
            for candidate in finder.find_candidates(list(split_sentences(sentence.text)))
            if candidate.condition == sentence.condition
        )
        return max((float(self._network(**pair).logits.softmax(1)[0, self._label_index]) for pair in inputs), default=0)

    def predict(self, sentences: Sequence[LabelledSentence], finder: CandidateFinder) -> list[bool]:
        return [self.compute_probability(sentence, finder) >= _MIN_ENTAILMENT for sentence in sentences]
