"""Verifies stored facts by parsing and scoring their inputs again."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from tocsin.adapters.dicom.decoder_pool import DecodedImage, DecoderPool
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.patients.census import is_bed_only
from tocsin.domain.patients.facts import (
    AnyFact,
    DeferredScoring,
    Document,
    ImageScores,
    NoteScores,
    Order,
    Results,
    Status,
    StoredFact,
    Visit,
)
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.parsing import parse_stored_message, read_reference
from tocsin.pipeline.notes import score_documents
from tocsin.store.audit_replay import load_inputs
from tocsin.store.inputs import MESSAGE_KINDS

_TIME_FIELDS = ("sent", "time", "issued", "started", "ended")


def _strip_times(value: Any) -> Any:
    """Remove what depends on the `timezone` setting from a fact's builtin form. A report's id may hold its time."""
    if isinstance(value, dict):
        excluded = (*_TIME_FIELDS, "id") if value.get("is_report") else _TIME_FIELDS
        return {key: _strip_times(item) for key, item in value.items() if key not in excluded}
    return list(map(_strip_times, value)) if isinstance(value, list | tuple) else value


def _omit_newer_fields(fact: AnyFact) -> AnyFact:
    """Return `fact` as version 0.1.0 stored it."""
    if isinstance(fact, Results):
        return replace(fact, observations=tuple(replace(version, rank=0) for version in fact.observations))
    if isinstance(fact, Visit):
        return replace(fact, service=None)
    return replace(fact, procedure="") if isinstance(fact, Order) else fact


def _count_values(facts: Sequence[AnyFact], patient: str) -> Counter[tuple[str, str, float, Status]]:
    return Counter(
        (version.order, version.name, version.value, version.status)
        for fact in facts
        if isinstance(fact, Results) and fact.patient == patient
        for version in fact.observations
        if version.value is not None
    )


class InputVerifier:
    def __init__(
        self, context: PipelineContext, facts: Sequence[StoredFact], arrivals: dict[int, tuple[str, float]]
    ) -> None:
        """`arrivals` has the keyed hash and the arrival time that the audit trail recorded for each input id."""
        self._context, self._arrivals, self._senders = context, arrivals, SenderRegistry(context.settings)
        with context.database.read() as transaction:
            self._inputs = load_inputs(transaction, {stored.input_id for stored in facts})
        # If so, older facts were parsed under other settings: they may lack values, or have times in another zone.
        self._was_reprocessed = any(stored.is_reprocessed for stored in facts)
        self.differences: list[str] = []
        self.reparsed_ids: set[int] = set()
        self.purged_ids: set[int] = set()

    def _reparse_input(self, input_id: int) -> list[AnyFact] | None:
        """None if the input is not a message, or its payload has been purged."""
        stored_input = self._inputs.get(input_id)
        if stored_input is None or stored_input.kind not in MESSAGE_KINDS:
            return None
        if (message := stored_input.message) is None:
            self.purged_ids.add(input_id)
            return None
        self.reparsed_ids.add(input_id)
        keyed_hash, time = self._arrivals.get(input_id, ("", message.received))
        if self._context.audit_log.compute_keyed_hash(message.payload) != keyed_hash:
            self.differences.append(f"input {input_id} does not match the hash in the audit trail")
        return parse_stored_message(message, time, self._senders).facts

    def verify_fact(self, stored: StoredFact) -> None:
        facts = self._reparse_input(stored.input_id)
        if facts is not None and not self._is_derived_from(stored, facts):
            self.differences.append(
                f"input {stored.input_id} does not parse to the stored fact with the current settings"
            )

    def _is_derived_from(self, stored: StoredFact, facts: Sequence[AnyFact]) -> bool:
        # The clock offset is measured, not parsed.
        fact = replace(stored.fact, clock_offset_s=0)
        if isinstance(fact, NoteScores):
            return any(self._is_equal(fact.heading, note.heading) for note in facts if isinstance(note, Document))
        # A stage created these facts. Their keys contain a dash, as do those of reprocessed facts.
        if isinstance(fact, DeferredScoring) or ("-" in stored.key and not stored.is_reprocessed):
            return True
        # The census chose the patient of a bed-only message, and left out values from before that patient's stay.
        has_bed_only_source = any(map(is_bed_only, facts))
        facts = [replace(parsed, patient=fact.patient) if is_bed_only(parsed) else parsed for parsed in facts]
        if isinstance(fact, Results) and (self._was_reprocessed or has_bed_only_source):
            return _count_values([fact], fact.patient) <= _count_values(facts, fact.patient)
        return any(self._is_equal(fact, form) for parsed in facts for form in (parsed, _omit_newer_fields(parsed)))

    def _is_equal(self, stored: Struct, parsed: Struct) -> bool:
        if self._was_reprocessed:
            return bool(_strip_times(to_builtins(stored)) == _strip_times(to_builtins(parsed)))
        return stored == parsed

    def rescore_fact(self, stored: StoredFact, policy: Policy) -> StoredFact:
        fact = stored.fact
        if isinstance(fact, NoteScores):
            notes = (
                parsed_fact
                for parsed_fact in self._reparse_input(stored.input_id) or ()
                if isinstance(parsed_fact, Document)
            )
            matching_notes = [note for note in notes if note.heading == fact.heading]
            fact = next(iter(score_documents(self._context.inference, matching_notes, policy.complications)), fact)
        elif isinstance(fact, ImageScores) and fact.findings:
            fact = self._rescore_image(stored.input_id, fact, policy)
        return stored._replace(fact=fact)

    def _rescore_image(self, input_id: int, fact: ImageScores, policy: Policy) -> ImageScores:
        settings, client = self._context.settings, create_image_client(self._context.inference)
        message = self._inputs[input_id].message if input_id in self._inputs else None
        try:
            payload = (message and message.payload) or b"{}"
            paths = ImageSources(settings).fetch_files(read_reference(payload))
        except (ValueError, InvalidInputError, FileNotFoundError):
            paths = []
        scorer = FindingScorer(client, policy.findings)
        with closing(DecoderPool(settings.limits, 1)) as decoders:
            images = [
                image
                for image in decoders.read_images(paths, scorer.prompts.space.geometry)
                if isinstance(image, DecodedImage)
            ]
        for image in images:
            if image.prepared and image.header and fact.sop_uid in (image.header.sop_uid, image.sha256):
                ((embedding, _),) = client.embed_images([image.prepared], scorer.prompts.space)
                scores, maps, *_ = scorer.compute_findings(embedding, policy)
                self.reparsed_ids.add(input_id)
                return replace(fact, findings=scores, maps=maps, model_version=scorer.version)
        self.purged_ids.add(input_id)
        return fact
