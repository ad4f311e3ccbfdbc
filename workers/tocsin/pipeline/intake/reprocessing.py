"""Reparses stored messages with the current settings, and stores the facts that were previously dropped."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from tocsin.common.clock import HOUR_S, MAX_TIMESTAMP, MIN_TIMESTAMP, Clock, format_iso
from tocsin.common.errors import SetupError
from tocsin.common.logging import format_error, log
from tocsin.config.code_map import CodeMap
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.domain.patients.facts import AnyFact, Observation, Person, Results, StoredFact
from tocsin.domain.records import AuditEntry
from tocsin.pipeline.intake.census import Census, get_bed_results
from tocsin.pipeline.intake.drop_reasons import DROP_REASONS, iterate_drop_keys
from tocsin.pipeline.intake.isolation import write_isolated
from tocsin.pipeline.intake.parsing import ParsedInput, parse_stored_message
from tocsin.pipeline.intake.recovery import ObservationRecovery
from tocsin.pipeline.intake.writer import build_input_entries
from tocsin.store import inputs
from tocsin.store.audit_log import AuditLog
from tocsin.store.charts import load_merge_groups
from tocsin.store.database import Database
from tocsin.store.dropped_values import DropKey, add_drop_counts, load_drop_counts
from tocsin.store.inputs import StoredMessage
from tocsin.store.work_queue import BACKGROUND, NewFact, add_facts


class ReprocessContext(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def code_map(self) -> CodeMap: ...

    @property
    def database(self) -> Database: ...

    @property
    def audit_log(self) -> AuditLog: ...

    @property
    def clock(self) -> Clock: ...


class MessageFilter(NamedTuple):
    since: float | None = None
    until: float | None = None
    """Both are times of receipt. `until` is exclusive."""
    sender: str | None = None
    patient: str | None = None


@dataclass
class ReprocessReport:
    dry_run: bool
    messages_read: int = 0
    messages_changed: int = 0
    messages_no_longer_ignored: int = 0
    values_added: int = 0
    values_by_measurement: dict[str, int] = field(default_factory=Counter[str])
    values_still_dropped: dict[str, int] = field(default_factory=Counter[str])
    """Counts by notice reason."""
    messages_skipped: dict[str, int] = field(default_factory=Counter[str])
    """By reason: `unreadable`, `patient_changed` or `not_stored`."""
    messages_purged: int = 0
    newest_purged: str | None = None


class _Addition(NamedTuple):
    message: StoredMessage
    parsed: ParsedInput
    facts: list[AnyFact]
    results_count: int
    """How many results facts the message had when `facts` was computed."""

    @property
    def values(self) -> list[Observation]:
        return [
            version for fact in _get_results(self.facts) for version in fact.observations if version.value is not None
        ]


def _get_results(facts: Sequence[AnyFact]) -> list[Results]:
    return [fact for fact in facts if isinstance(fact, Results)]


def _count_results(stored_facts: Sequence[StoredFact]) -> int:
    return sum(isinstance(stored.fact, Results) for stored in stored_facts)


class Reprocessor:
    """One reprocessing run. It is idempotent, and safe to run concurrently with workers and other runs."""

    def __init__(
        self, context: ReprocessContext, message_filter: MessageFilter, actor: str, *, dry_run: bool = False
    ) -> None:
        self._context, self._filter, self._actor = context, message_filter, actor
        self._since = MIN_TIMESTAMP if message_filter.since is None else message_filter.since
        self._until = MAX_TIMESTAMP if message_filter.until is None else message_filter.until
        if self._since >= self._until:
            raise SetupError("`since` must be before `until`")
        if message_filter.patient is not None and "/" not in message_filter.patient:
            raise SetupError("`patient` must be a key of the form AUTHORITY/ID")
        self._senders = SenderRegistry(context.settings, context.code_map)
        self._recovery = ObservationRecovery()
        self._report = ReprocessReport(dry_run)
        # Live work has higher priority. Then newest first, so that a superseded value is never a patient's latest.
        self._priorities = count(BACKGROUND)
        self._drop_counts = Counter[DropKey]()
        self._patients: frozenset[str] | None = None
        self._located_patients: set[str] = set()

    def run(self, on_progress: Callable[[ReprocessReport], None] | None = None) -> ReprocessReport:
        """Queue the new facts for the lanes, without waiting for them. Raises Unavailable in an outage."""
        database, report = self._context.database, self._report
        with database.read() as transaction:
            report.messages_purged, latest_received_at = inputs.count_purged_messages(
                transaction, self._since, self._until
            )
            report.newest_purged = None if latest_received_at is None else format_iso(latest_received_at)
            initial_drop_counts = load_drop_counts(transaction)
            if patient := self._filter.patient:
                self._patients = load_merge_groups(transaction, [patient])[patient]
        for page in inputs.iterate_message_pages(database, self._since, self._patients):
            additions = self._find_additions(page)
            if report.dry_run:
                self._count_additions(additions)
            else:
                write_isolated(additions, self._store_additions, self._report_store_failure)
            if on_progress:
                on_progress(report)
        if not report.dry_run:
            self._replace_drop_counts(initial_drop_counts)
            self._append_run_audit_entry()
        return report

    def _find_additions(self, page: Sequence[StoredMessage]) -> list[_Addition]:
        with self._context.database.read() as transaction:
            stored_facts = inputs.load_input_facts(transaction, [message.id for message in page])
        additions = []
        for message in page:
            existing_facts = stored_facts[message.id]
            reference_time = max((stored.fact.sent for stored in existing_facts), default=message.received)
            parsed = parse_stored_message(message, max(reference_time, message.received), self._senders)
            if get_bed_results(parsed):
                with self._context.database.read() as transaction:
                    parsed = Census(transaction).resolve_input(parsed)
            if self._is_selected(parsed) and (facts := self._find_new_facts(message, parsed, existing_facts)):
                additions.append(_Addition(message, parsed, facts, _count_results(existing_facts)))
        self._recovery.discard_after(parsed.received + self._senders.limits.clock_skew_s + HOUR_S)
        ignored_keys = [item.parsed.content_key or b"" for item in additions if item.message.outcome == "ignored"]
        if not ignored_keys:
            return additions
        # The sender may have sent an ignored message again since the settings changed.
        with self._context.database.read() as transaction:
            used_keys = inputs.find_content_keys(transaction, ignored_keys)
        return [addition for addition in additions if addition.parsed.content_key not in used_keys]

    def _is_selected(self, parsed: ParsedInput) -> bool:
        if self._filter.sender not in (None, parsed.sender):
            return False
        return self._patients is None or any(fact.patient in self._patients for fact in parsed.facts)

    def _find_new_facts(
        self, message: StoredMessage, parsed: ParsedInput, existing_facts: Sequence[StoredFact]
    ) -> list[AnyFact]:
        is_in_range = message.received < self._until
        skip_reason = None
        if parsed.outcome == "quarantined":
            skip_reason = "unreadable"
        elif existing_facts and {fact.patient for fact in parsed.facts} - {
            stored.fact.patient for stored in existing_facts
        }:
            skip_reason = "patient_changed"
        if is_in_range:
            self._count_message(parsed, skip_reason)
        if skip_reason:
            return []
        new_facts: list[AnyFact] = []
        parsed_results, stored_results = (
            _get_results(parsed.facts),
            _get_results([item.fact for item in existing_facts]),
        )
        for patient, results in {fact.patient: fact for fact in parsed_results}.items():
            versions = [version for fact in parsed_results if fact.patient == patient for version in fact.observations]
            original_facts = [fact for fact in stored_results if fact.patient == patient]
            stored_versions = [fact.observations for fact in original_facts]
            if not is_in_range:
                self._recovery.track_excluded(patient, versions, stored_versions)
            elif message.outcome == "ignored":
                missing_versions = self._recovery.find_missing(patient, versions, stored_versions)
                location = None if patient in self._located_patients else results.location
                self._located_patients.add(patient)
                new_facts.append(replace(results, observations=tuple(missing_versions), location=location))
            elif (self._patients is None or patient in self._patients) and (
                missing_versions := self._recovery.find_missing(patient, versions, stored_versions)
            ):
                # The stored `sent` keeps the message's order among its result's other versions.
                template = original_facts[0] if original_facts else results
                new_facts.append(
                    replace(template, observations=tuple(missing_versions), comments=(), location=None, person=Person())
                )
        if is_in_range and message.outcome == "ignored":
            return [*(fact for fact in parsed.facts if not isinstance(fact, Results)), *new_facts]
        return new_facts

    def _store_additions(self, additions: Sequence[_Addition]) -> None:
        context, input_ids = self._context, [addition.message.id for addition in additions]
        now = context.clock.now()
        with context.database.write() as transaction:
            transaction.acquire_advisory_lock("reprocess")
            outcomes, stored_facts = (
                inputs.load_outcomes(transaction, input_ids),
                inputs.load_input_facts(transaction, input_ids),
            )
            # Another run, or retention, may have changed a message since it was read.
            unchanged_additions = [
                addition
                for addition in additions
                if outcomes.get(addition.message.id) == addition.message.outcome
                and _count_results(stored_facts[addition.message.id]) == addition.results_count
            ]
            new_facts, entries = [], []
            for message, parsed, facts, results_count in unchanged_additions:
                content_key, priority = parsed.content_key or b"", next(self._priorities)
                if message.outcome == "ignored":
                    inputs.mark_used(transaction, message.id, content_key)
                    entries += build_input_entries(message.id, parsed, "used", context.audit_log)
                for index, fact in enumerate(facts):
                    key = f"{content_key.hex()}.{index}-reprocessed{results_count}"
                    new_facts.append(NewFact(message.id, key, now, fact, priority))
                detail = {"verb": "reprocess", "by": self._actor}
                entries += [
                    AuditEntry("action", message.id, patient, detail) for patient in {fact.patient for fact in facts}
                ]
            add_facts(transaction, new_facts)
            context.audit_log.append(transaction, entries)
        self._count_additions(unchanged_additions)

    def _report_store_failure(self, addition: _Addition, error: Exception) -> None:
        self._report.messages_skipped["not_stored"] += 1
        log.error("a reprocessed message could not be stored", input_id=addition.message.id, cause=format_error(error))

    def _count_message(self, parsed: ParsedInput, skip_reason: str | None) -> None:
        report = self._report
        report.messages_read += 1
        if skip_reason:
            report.messages_skipped[skip_reason] += 1
        for key in iterate_drop_keys(parsed):
            self._drop_counts[key] += 1
            if DROP_REASONS[reason := key[1]].is_recoverable:
                report.values_still_dropped[reason] += 1

    def _replace_drop_counts(self, initial_counts: Mapping[DropKey, int]) -> None:
        """Replace the counts of each hour that this run read completely. What intake has added meanwhile stays."""
        if self._filter.patient or "not_stored" in self._report.messages_skipped:
            return
        differences = self._drop_counts.copy()
        differences.subtract(initial_counts)
        listed_hours = {(sender, hour) for sender, _, _, hour in initial_counts}
        counts = [
            ((sender, reason, measure, hour), difference)
            for (sender, reason, measure, hour), difference in differences.items()
            if difference
            and (sender, hour) in listed_hours
            and self._filter.sender in (None, sender)
            and self._since <= hour * HOUR_S <= self._until - HOUR_S
        ]
        with self._context.database.write() as transaction:
            add_drop_counts(transaction, counts, self._context.clock.now())

    def _count_additions(self, additions: Sequence[_Addition]) -> None:
        report = self._report
        for addition in additions:
            report.messages_changed += 1
            report.messages_no_longer_ignored += addition.message.outcome == "ignored"
            for version in addition.values:
                report.values_added += 1
                report.values_by_measurement[version.name] += 1

    def _append_run_audit_entry(self) -> None:
        since, until, sender, patient = self._filter
        detail = {
            "verb": "reprocess",
            "by": self._actor,
            "since": since,
            "until": until,
            "sender": sender,
            "messages_read": self._report.messages_read,
            "messages_changed": self._report.messages_changed,
            "values_added": self._report.values_added,
        }
        with self._context.database.write() as transaction:
            self._context.audit_log.append(transaction, [AuditEntry("action", None, patient, detail)])
