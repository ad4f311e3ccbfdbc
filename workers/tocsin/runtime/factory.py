"""Creates the stages, and passes each one only the dependencies and settings that it uses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from tocsin.adapters.bus.base import Bus
from tocsin.adapters.destinations.base import Destination
from tocsin.config.connections import AnyDestination
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.domain.alerts.timing import compute_live_timing, compute_replay_timing
from tocsin.pipeline.audit.hash_chain import ChainSealer
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.digests.stage import DigestStage
from tocsin.pipeline.model_monitoring.drift import DRIFT_INTERVAL_S, DRIFT_STAGE, update_drift
from tocsin.pipeline.model_monitoring.shadow_scoring import ShadowScoringStage
from tocsin.pipeline.notes import NotesStage
from tocsin.pipeline.relay import RelayStage, TopicDestination
from tocsin.pipeline.retention.purger import Purger
from tocsin.pipeline.risk.stage import RiskOptions, RiskStage
from tocsin.pipeline.risk.timers import CatchUpGate, TimerStage
from tocsin.pipeline.stage import Stage
from tocsin.pipeline.worklist.stage import WorklistStage
from tocsin.runtime.monitoring import PeriodicTask
from tocsin.store.timers import load_due_patients
from tocsin.store.work_queue import Lane

_SENDER_CLASSES = {
    "oru": "tocsin.adapters.destinations.mllp:OruSender",
    "sr": "tocsin.adapters.destinations.sr:SrSender",
    "fhir": "tocsin.adapters.destinations.fhir:FhirSender",
    "webhook": "tocsin.adapters.destinations.webhook:WebhookSender",
}


@dataclass(frozen=True)
class RunOptions:
    """Everything in which the stages of a live worker differ from those of a file replay."""

    risk: RiskOptions
    has_catch_up_gate: bool


LIVE_OPTIONS = RunOptions(
    RiskOptions(compute_live_timing, max_patients=125, deferred_scoring_delay_s=2.0), has_catch_up_gate=True
)
REPLAY_OPTIONS = RunOptions(
    RiskOptions(compute_replay_timing, max_patients=None, deferred_scoring_delay_s=0.0), has_catch_up_gate=False
)
"""A replay is the only worker and has no backlog. Without a patient limit, it decides facts in arrival order."""


class ProcessingStages(NamedTuple):
    """In dependency order: each stage follows those that queue work for it. None if its lane was not requested."""

    imaging: Stage | None
    notes: NotesStage | None
    risk: RiskStage | None
    timers: TimerStage | None
    worklist: WorklistStage | None
    digests: DigestStage | None


def create_imaging_stage(context: PipelineContext, extra_image_directories: Sequence[Path] = ()) -> Stage:
    # Imported here, so that a worker without the imaging lane does not load the DICOM libraries.
    from tocsin.adapters.dicom.image_sources import ImageSources
    from tocsin.pipeline.imaging.header_lookup import find_first_header
    from tocsin.pipeline.imaging.loader import StudyLoader
    from tocsin.pipeline.imaging.stage import ImagingStage

    settings = context.settings
    sources = ImageSources(settings, extra_image_directories)
    return ImagingStage(
        database=context.database,
        leases=context.leases,
        audit_log=context.audit_log,
        outbox=context.outbox,
        inference=context.inference,
        policy=settings.policy,
        senders=SenderRegistry(settings, context.code_map),
        loader=StudyLoader(sources, settings.images, settings.limits, context.database.clock),
        find_header=lambda reference: find_first_header(reference, sources, settings.limits),
    )


def create_notes_stage(context: PipelineContext) -> NotesStage:
    return NotesStage(
        database=context.database,
        leases=context.leases,
        audit_log=context.audit_log,
        inference=context.inference,
        complications=context.settings.policy.complications,
    )


def create_risk_stage(context: PipelineContext, options: RunOptions = LIVE_OPTIONS) -> RiskStage:
    return RiskStage(
        database=context.database,
        leases=context.leases,
        audit_log=context.audit_log,
        outbox=context.outbox,
        inference=context.inference,
        clock=context.clock,
        policy=context.settings.policy,
        options=options.risk,
    )


def create_timer_stage(context: PipelineContext, options: RunOptions = LIVE_OPTIONS) -> TimerStage:
    gate = CatchUpGate(context.settings.policy.lifecycle, started_at=context.clock.now())
    return TimerStage(
        database=context.database,
        audit_log=context.audit_log,
        clock=context.clock,
        query_due_patients=gate.load_due_patients if options.has_catch_up_gate else load_due_patients,
    )


def create_worklist_stage(context: PipelineContext) -> WorklistStage:
    return WorklistStage(
        database=context.database,
        audit_log=context.audit_log,
        outbox=context.outbox,
        clock=context.clock,
        policy=context.settings.policy,
    )


def create_digest_stage(context: PipelineContext) -> DigestStage:
    return DigestStage(
        database=context.database,
        leases=context.leases,
        audit_log=context.audit_log,
        outbox=context.outbox,
        inference=context.inference,
        clock=context.clock,
        mode=context.settings.policy.mode,
        summary_settings=context.settings.summary,
    )


def create_shadow_scoring_stage(context: PipelineContext) -> ShadowScoringStage:
    policy = context.settings.candidate.build_policy(context.settings.policy, "imaging")
    return ShadowScoringStage(context.database, context.leases, context.inference, policy.findings)


def create_drift_stage(context: PipelineContext) -> PeriodicTask:
    return PeriodicTask(DRIFT_STAGE, partial(update_drift, context), DRIFT_INTERVAL_S)


def create_purger(context: PipelineContext) -> Purger:
    settings = context.settings
    return Purger(
        database=context.database,
        leases=context.leases,
        audit_log=context.audit_log,
        clock=context.clock,
        periods=settings.retention,
        inbox=settings.images.inbox,
        consumer_group=settings.kafka.group,
        output_topics=list(settings.topics.output_topics.values()),
    )


def create_processing_stages(
    context: PipelineContext,
    lanes: Collection[Lane],
    options: RunOptions = LIVE_OPTIONS,
    extra_image_directories: Sequence[Path] = (),
) -> ProcessingStages:
    return ProcessingStages(
        imaging=create_imaging_stage(context, extra_image_directories) if Lane.IMAGING in lanes else None,
        notes=create_notes_stage(context) if Lane.NOTES in lanes else None,
        risk=create_risk_stage(context, options) if Lane.RISK in lanes else None,
        timers=create_timer_stage(context, options) if Lane.RISK in lanes else None,
        worklist=create_worklist_stage(context) if Lane.IMAGING in lanes else None,
        digests=create_digest_stage(context) if Lane.NOTES in lanes else None,
    )


def create_topic_destinations(settings: Settings, bus: Bus) -> dict[str, Destination]:
    return {name: TopicDestination(bus, topic) for name, topic in settings.topics.output_topics.items()}


def _create_sender(context: PipelineContext, name: str, settings: AnyDestination) -> Destination:
    if settings.type == "webhook" and settings.acknowledge_minutes:
        from tocsin.adapters.destinations.acknowledgement_links import LinkSigner
        from tocsin.adapters.destinations.webhook import AcknowledgeableWebhookSender

        signer = LinkSigner(context.database, context.settings.http)
        return AcknowledgeableWebhookSender(settings, name, signer, settings.acknowledge_minutes * 60)
    sender: Destination = resolve_name(_SENDER_CLASSES[settings.type])(settings)
    return sender


def create_external_destinations(context: PipelineContext) -> dict[str, Destination]:
    """The result is empty in shadow mode."""
    destinations = context.settings.live_destinations
    return {name: _create_sender(context, name, settings) for name, settings in destinations.items()}


def create_relay_stages(context: PipelineContext, destinations: Mapping[str, Destination]) -> dict[str, RelayStage]:
    return {
        name: RelayStage(context.database, context.leases, context.audit_log, name, destination)
        for name, destination in destinations.items()
    }


def create_output_stages(context: PipelineContext, destinations: Mapping[str, Destination]) -> list[Stage]:
    """Return the relays, then the sealer, so that one pass also seals the relays' audit rows."""
    return [*create_relay_stages(context, destinations).values(), ChainSealer(context.database, context.leases)]
