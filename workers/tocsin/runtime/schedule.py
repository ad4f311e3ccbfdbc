"""Selects the stages for a worker's roles, and declares which stage wakes or yields to which."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from tocsin.adapters.bus.base import Bus
from tocsin.adapters.inference.monitor import ModelMonitor
from tocsin.pipeline.audit.hash_chain import ChainSealer
from tocsin.pipeline.audit.head_files import HeadFiles
from tocsin.pipeline.audit.head_publisher import ChainHeadPublisher
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.consumer import IntakeStage
from tocsin.pipeline.outbox import Outbox
from tocsin.pipeline.retention.stage import RetentionStage
from tocsin.pipeline.risk.stage import RiskStage
from tocsin.pipeline.stage import Stage
from tocsin.runtime import factory
from tocsin.runtime.monitoring import DatabaseMonitor, PeriodicTask
from tocsin.runtime.reloading import ContextGetter, ReloadableStage
from tocsin.runtime.supervisor import ScheduledStage
from tocsin.store.work_queue import Lane

_DATABASE_CHECK_INTERVAL_S = 3
_RENEWALS_PER_LEASE = 4
_BACKLOG_POLL_INTERVAL_S = 0.5
_SHADOW_POLL_INTERVAL_S = 10


def _pop_pending_relays(outbox: Outbox, relays: Mapping[str, ScheduledStage]) -> Iterator[ScheduledStage]:
    while outbox.pending_destinations:
        # KeyError: another thread popped the last destination, or its relay runs in another process.
        with suppress(KeyError):
            yield relays[outbox.pending_destinations.pop()]


def _follow_context(get_context: ContextGetter, create_stage: Callable[[PipelineContext], Stage]) -> Stage:
    return ReloadableStage(create_stage(get_context()), get_context, lambda _, context: create_stage(context))


def _schedule_model_monitoring(get_context: ContextGetter, roles: Collection[str]) -> Iterator[ScheduledStage]:
    if Lane.RISK in roles:
        yield ScheduledStage(_follow_context(get_context, factory.create_drift_stage), is_required=False)
    if Lane.IMAGING in roles and get_context().settings.models.imaging_candidate:
        stage = _follow_context(get_context, factory.create_shadow_scoring_stage)
        yield ScheduledStage(stage, is_required=False, poll_interval_s=_SHADOW_POLL_INTERVAL_S)


def _update_intake(stage: IntakeStage, context: PipelineContext) -> IntakeStage:
    """The stage is kept, because a new consumer would pause its whole group for a rebalance."""
    stage.apply_settings(context.settings, context.code_map)
    return stage


def _replace_risk_stage(stage: RiskStage, context: PipelineContext) -> RiskStage:
    new_stage = factory.create_risk_stage(context)
    new_stage.idle_event = stage.idle_event
    return new_stage


def _schedule_backlog_risk_stage(
    get_context: ContextGetter, get_successors: Callable[[], list[ScheduledStage]]
) -> ScheduledStage:
    """A second thread folds other patients while the first waits for the model or the database.

    No stage wakes it, so without a backlog it seldom finds work and does not contend for the GIL.
    """
    stage = ReloadableStage(factory.create_risk_stage(get_context()), get_context, _replace_risk_stage)
    return ScheduledStage(stage, poll_interval_s=_BACKLOG_POLL_INTERVAL_S, get_successors=get_successors)


def _schedule_relays(context: PipelineContext, bus: Bus) -> dict[str, ScheduledStage]:
    settings = context.settings
    destinations = factory.create_topic_destinations(settings, bus) | factory.create_external_destinations(context)
    return {
        name: ScheduledStage(relay, is_required=False)
        for name, relay in factory.create_relay_stages(context, destinations).items()
    }


def schedule_pipeline_stages(get_context: ContextGetter, bus: Bus, roles: Collection[str]) -> list[ScheduledStage]:
    """The stages that use the policy or the code map follow the context that `get_context` returns."""
    context = get_context()
    settings, database = context.settings, context.database
    stages = factory.create_processing_stages(context, [lane for lane in Lane if lane in roles])
    relays = _schedule_relays(context, bus) if "relay" in roles else {}

    def pop_pending_relays() -> list[ScheduledStage]:
        return list(_pop_pending_relays(context.outbox, relays))

    risk = None
    if stages.risk:
        risk = ScheduledStage(
            ReloadableStage(stages.risk, get_context, _replace_risk_stage),
            idle_event=stages.risk.idle_event,
            wake_event=context.risk_wake_event,
            get_successors=pop_pending_relays,
        )

    def get_risk_successors() -> list[ScheduledStage]:
        return [risk] if risk else []

    def schedule_stage(
        stage: Stage | None,
        create_stage: Callable[[PipelineContext], Stage],
        get_successors: Callable[[], list[ScheduledStage]],
    ) -> ScheduledStage | None:
        if stage is None:
            return None
        reloadable_stage = ReloadableStage(stage, get_context, lambda _, new_context: create_stage(new_context))
        return ScheduledStage(reloadable_stage, get_successors=get_successors)

    schedule: list[ScheduledStage | None] = []
    if "intake" in roles:
        # Intake blocks in its own poll. It yields to the risk stage because, run concurrently, the two contend for
        # the GIL after every SQL statement, which doubles the latency of a vital sign. Under a backlog it runs ahead,
        # which gives the risk stage fuller batches.
        intake = IntakeStage(settings, database, context.audit_log, bus, context.code_map)
        schedule.append(
            ScheduledStage(
                ReloadableStage(intake, get_context, _update_intake),
                poll_interval_s=0,
                yields_to=risk,
                has_backlog=intake.has_backlog,
                get_successors=get_risk_successors,
            )
        )
    schedule += [
        schedule_stage(
            stages.imaging, factory.create_imaging_stage, lambda: get_risk_successors() + pop_pending_relays()
        ),
        schedule_stage(stages.notes, factory.create_notes_stage, get_risk_successors),
        risk,
        _schedule_backlog_risk_stage(get_context, pop_pending_relays) if risk else None,
        schedule_stage(stages.timers, factory.create_timer_stage, get_risk_successors),
        schedule_stage(stages.worklist, factory.create_worklist_stage, pop_pending_relays),
        schedule_stage(stages.digests, factory.create_digest_stage, pop_pending_relays),
        *_schedule_model_monitoring(get_context, roles),
    ]
    if "relay" in roles:
        head_bus = bus if settings.kafka.servers else HeadFiles(database, settings)
        schedule += [
            *relays.values(),
            ScheduledStage(ChainSealer(database, context.leases)),
            ScheduledStage(ChainHeadPublisher(database, head_bus, settings.topics.audit), is_required=False),
            ScheduledStage(RetentionStage(factory.create_purger(context))),
        ]
    return [scheduled_stage for scheduled_stage in schedule if scheduled_stage]


def schedule_lease_renewal(context: PipelineContext) -> ScheduledStage:
    return ScheduledStage(PeriodicTask("leases", context.leases.renew, context.settings.lease_s / _RENEWALS_PER_LEASE))


def schedule_background_tasks(
    get_context: ContextGetter, database_monitor: DatabaseMonitor, *, has_stages: bool
) -> list[ScheduledStage]:
    """A worker without stages is a gateway, whose listeners and board stay in service during a database outage."""

    def create_model_task(context: PipelineContext) -> PeriodicTask:
        model_monitor = ModelMonitor(context.inference)
        return PeriodicTask(model_monitor.name, model_monitor.process_batch, interval_s=0)

    database_task = PeriodicTask("database", database_monitor.check_database, _DATABASE_CHECK_INTERVAL_S)
    return [
        schedule_lease_renewal(get_context()),
        ScheduledStage(database_task, is_required=has_stages),
        ScheduledStage(_follow_context(get_context, create_model_task), is_required=False),
    ]
