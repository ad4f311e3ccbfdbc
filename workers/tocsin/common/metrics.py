"""Prometheus metric declarations. Label values are constants, sender names or device names, never patient data."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

from tocsin.common.batch_histogram import BatchHistogram

_LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_SCORE_BUCKETS = (0.003, 0.01, 0.03, 0.1, 0.3, 0.6)

INPUTS = Counter("tocsin_inputs", "Inputs by kind and outcome", ["kind", "outcome"])
NOTICES = Counter("tocsin_notices", "Values dropped and repairs made during parsing", ["reason"])
IMAGES = Counter("tocsin_films", "Images by processing status", ["status"])
ALERT_EVENTS = Counter("tocsin_alert_events", "Committed alert events", ["type", "condition", "mode"])
DELIVERIES = Counter("tocsin_deliveries", "Events that a destination acknowledged", ["destination"])
LISTENER_REJECTIONS = Counter(
    "tocsin_refusals", "Connections and inputs that a listener rejected", ["listener", "reason"]
)
FAILURES = Counter("tocsin_failures", "Failures after which work stayed queued for a retry", ["part"])
INFERENCE_SECONDS = Histogram(
    "tocsin_inference_seconds", "Duration of one model call", ["model"], buckets=_LATENCY_BUCKETS_S
)
DECISION_LATENCY_SECONDS = Histogram(
    "tocsin_decision_latency_seconds", "Time from bus arrival to a committed decision", buckets=_LATENCY_BUCKETS_S
)
PENDING_WORK = Gauge("tocsin_pending_work", "Facts in a work queue", ["lane"])
PENDING_DELIVERIES = Gauge("tocsin_pending_deliveries", "Events waiting in the outbox", ["destination"])
OVERDUE_PAGES = Gauge("tocsin_overdue_pages", "Pages that are undelivered after `page_timeout_s`", ["destination"])
LATE_PAGES = Counter("tocsin_late_pages", "Pages that were delivered after `page_timeout_s`", ["destination"])
OPEN_ALERTS = Gauge("tocsin_open_alerts", "Open alerts", ["priority"])
PAGES = Counter("tocsin_pages", "Alert events that page a clinician", ["priority", "mode"])
ACKNOWLEDGE_SECONDS = Histogram(
    "tocsin_acknowledge_seconds",
    "Time from raising an alert to the first clinician action on it",
    ["priority"],
    buckets=(30, 60, 120, 300, 900, 1800, 3600, 14400),
)
RISK_SCORES = BatchHistogram("tocsin_risk", "Each patient's risk at the end of each hour", "head", _SCORE_BUCKETS)
_IMAGE_SCORES = Histogram(
    "tocsin_film_score", "Chest X-ray finding scores", ["finding", "view", "device"], buckets=_SCORE_BUCKETS
)
WARD_PATIENTS = Gauge("tocsin_ward_patients", "Patients currently monitored")
UNREAD_STUDIES = Gauge("tocsin_unread_studies", "Studies on the worklist", ["tier"])
UNREVIEWED_DISCREPANCIES = Gauge(
    "tocsin_unreviewed_discrepancies", "Critical findings that a final report omits or denies", ["kind"]
)
OLDEST_WORK_SECONDS = Gauge("tocsin_oldest_work_seconds", "Age of the oldest item in a work queue", ["lane"])
FEED_IDLE_SECONDS = Gauge("tocsin_feed_quiet_seconds", "Time since a sender's latest message reached the bus", ["feed"])
FEED_LAG_SECONDS = Gauge("tocsin_feed_lag_seconds", "How long a sender's latest message waited on the bus", ["feed"])
FEED_SILENT = Gauge("tocsin_feed_silent", "1 if a sender has been idle for longer than its limit", ["feed"])
SENDER_CLOCK_OFFSET_SECONDS = Gauge(
    "tocsin_sender_clock_offset_seconds", "A sender's clock minus Tocsin's", ["sender", "clock"]
)
SENDER_FUTURE_VALUES = Gauge(
    "tocsin_sender_future_values", "1 if a value was dropped for a future time in the last hour", ["sender"]
)
MODEL_UP = Gauge("tocsin_model_up", "0 if a model is not ready, or its latest call failed", ["model"])
DRIFT = Gauge(
    "tocsin_drift",
    "The population stability index, or the change of a rate, against the calibration data",
    ["model", "kind", "name"],
)
DRIFTING = Gauge("tocsin_drifting", "1 if the drift is large and unlikely to be chance", ["model", "kind", "name"])
IMAGE_RUNTIME = Gauge("tocsin_film_runtime", "1 for where the image network runs", ["device", "precision"])
STAGE_UP = Gauge("tocsin_part_up", "0 if the latest batch of a stage in this process failed", ["part"])
RETRIED_WORK = Gauge("tocsin_retried_work", "Queued facts with at least one failed attempt", ["lane"])
DEAD_LETTERS = Gauge("tocsin_dead_letters", "Items that failed permanently in a stage", ["stage"])

_MAX_DEVICE_LABELS = 40
_device_labels: set[str] = set()


def observe_image_scores(scores: Mapping[str, float], view: str, device: str) -> None:
    if len(_device_labels) < _MAX_DEVICE_LABELS:
        _device_labels.add(device)
    for finding, score in scores.items():
        _IMAGE_SCORES.labels(
            finding, view or "unknown", (device or "unknown") if device in _device_labels else "other"
        ).observe(score)
