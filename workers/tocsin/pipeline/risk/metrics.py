"""Prometheus metrics for a committed risk batch."""

import time

from tocsin.common import metrics
from tocsin.domain.patients.facts import DeferredScoring
from tocsin.pipeline.risk.batch import BatchResult
from tocsin_schemas.events import AlertEvent


def record_batch_metrics(result: BatchResult) -> None:
    now = time.time()
    for assessment in result.assessments:
        if not isinstance(assessment.stored.fact, DeferredScoring):
            metrics.DECISION_LATENCY_SECONDS.observe(max(0, now - assessment.stored.received))
        if assessment.notice:
            metrics.NOTICES.labels(assessment.notice).inc()
    for _, event, _ in result.messages:
        if isinstance(event, AlertEvent):
            metrics.ALERT_EVENTS.labels(event.type, event.condition, event.mode).inc()
            metrics.PAGES.labels(event.priority, event.mode).inc(event.page)
            alert = result.changed_alerts[event.alert_id]
            if event.by and alert.first_response and abs(alert.first_response - event.time.timestamp()) < 1e-3:
                metrics.ACKNOWLEDGE_SECONDS.labels(event.priority).observe(alert.first_response - alert.raised)
    snapshot_risks = [snapshot.risks for _, snapshot in result.hourly_snapshots]
    for head in set().union(*snapshot_risks):
        metrics.RISK_SCORES.observe_values(head, [risks[head] for risks in snapshot_risks if head in risks])
