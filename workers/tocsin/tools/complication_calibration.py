"""Validation of the configured complications on a site's labelled notes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import tomli_w

from tocsin.adapters.inference.base import Inference
from tocsin.common.errors import SetupError
from tocsin.domain.policy.rules import Complication
from tocsin.pipeline.notes import find_mentions
from tocsin_models.common.evidence import CALIBRATED, Evidence
from tocsin_models.complications.dataset import LabelledSentence
from tocsin_models.notes.assertion import AFFIRMED

Row = dict[str, Any]
_BATCH_SIZE = 16
# No false alert in the minimum of 60 patients still leaves a rate of up to 5%.
_MIN_CHANCE_SENSITIVITY = 0.05


def _measure_condition(results: Sequence[tuple[LabelledSentence, bool]]) -> Row:
    positives, negatives = ([pair for pair in results if pair[0].is_affirmed == label] for label in (True, False))
    sensitivity, false_alert_rate = (
        sum(is_alerted for _, is_alerted in pairs) / max(len(pairs), 1) for pairs in (positives, negatives)
    )
    positive_count, negative_count = (
        len({sentence.patient for sentence, _ in pairs}) for pairs in (positives, negatives)
    )
    evidence = Evidence(positive_count, negative_count, sensitivity, max(false_alert_rate, _MIN_CHANCE_SENSITIVITY))
    return {
        "texts": len(results),
        "sensitivity": sensitivity if positives else None,
        "specificity": 1 - false_alert_rate if negatives else None,
        **evidence.build_row(),
    }


def validate_complications(
    sentences: Sequence[LabelledSentence], rules: Mapping[str, Complication], inference: Inference
) -> tuple[list[Row], str]:
    """Return a row for each labelled condition, and the model version. Each text is read as a whole note."""
    conditions = sorted({sentence.condition for sentence in sentences})
    if unknown_conditions := [name for name in conditions if name not in rules]:
        raise SetupError(
            f"the table labels {unknown_conditions[0][:64]!r}, which is not an enabled complication; "
            f"those are {', '.join(sorted(rules))}"
        )
    affirmed_by_text, version = {}, None
    for texts in batched(dict.fromkeys(sentence.text for sentence in sentences), _BATCH_SIZE):
        mention_lists, version = find_mentions(inference, list(texts), rules)
        for text, mentions in zip(texts, mention_lists, strict=True):
            affirmed_by_text[text] = {mention.condition for mention in mentions if mention.assertion in AFFIRMED}

    def list_results(condition: str) -> Iterator[tuple[LabelledSentence, bool]]:
        selected = (sentence for sentence in dict.fromkeys(sentences) if sentence.condition == condition)
        return ((sentence, condition in affirmed_by_text[sentence.text]) for sentence in selected)

    return [{"condition": name, **_measure_condition(list(list_results(name)))} for name in conditions], version or ""


def write_validations(
    output_path: Path, rows: Sequence[Row], rules: Mapping[str, Complication], model_version: str
) -> None:
    """Write the results as a TOML file for the `include` setting."""
    complications = {
        row["condition"]: {
            "calibrated": row["result"] == CALIBRATED,
            "made_for": rules[row["condition"]].build_calibration_key(model_version),
        }
        for row in rows
    }
    output_path.write_text(tomli_w.dumps({"complications": complications}), encoding="utf-8")
