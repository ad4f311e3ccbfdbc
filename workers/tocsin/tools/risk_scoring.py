"""Hourly risk scores for parsed input files. Nothing is written to the database."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.clock import format_iso
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.census import assign_results, build_stays, find_stay, is_bed_only
from tocsin.domain.patients.facts import AnyFact, Document, Results
from tocsin.domain.patients.risk_heads import select_heads
from tocsin.pipeline.intake.parsing import ParsedInput
from tocsin.pipeline.notes import score_documents
from tocsin.pipeline.risk.hourly import compute_hourly_risks


def _collect_unique_facts(parsed_inputs: Iterable[ParsedInput]) -> list[AnyFact]:
    """Bed-only results are assigned by the ADT messages among `parsed_inputs`, and otherwise left out."""
    facts_by_content_key: dict[bytes | None, list[AnyFact]] = {}
    for parsed_input in parsed_inputs:
        facts_by_content_key.setdefault(parsed_input.content_key, parsed_input.facts)
    facts = [fact for facts in facts_by_content_key.values() for fact in facts]
    stays, identified_facts = build_stays(facts), []
    for fact in facts:
        with suppress(InvalidInputError):
            if isinstance(fact, Results) and is_bed_only(fact):
                fact = assign_results(fact, find_stay(stays, fact))
            identified_facts.append(fact)
    return identified_facts


def compute_risk_rows(parsed_inputs: Iterable[ParsedInput], inference: Inference) -> Iterator[dict[str, Any]]:
    """Yield one row for each hour of each stay. Duplicate inputs count once. Raises ModelUnavailable."""
    facts, model_metadata = _collect_unique_facts(parsed_inputs), fetch_model_metadata(inference)
    if model_metadata.has_document_features:
        scored_documents = iter(score_documents(inference, [fact for fact in facts if isinstance(fact, Document)], {}))
        facts = [next(scored_documents) if isinstance(fact, Document) else fact for fact in facts]
    for hourly_risk in compute_hourly_risks(facts, inference, model_metadata):
        yield {
            "patient": hourly_risk.patient,
            "time": format_iso(hourly_risk.time),
            "risks": hourly_risk.risks,
            "details": msgspec.to_builtins(hourly_risk.details),
            "status": hourly_risk.status,
            "model_version": select_heads(model_metadata).version,
        }
