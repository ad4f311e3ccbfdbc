"""Table definitions. Timestamps are Unix seconds. A test checks that each change here has a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    Table,
    Text,
    false,
    text,
)

from tocsin.store.compression import CompressedBinary

metadata = MetaData()

ids = Sequence("ids", metadata=metadata)
"""Ids are allocated before an insert, so that rows which refer to each other can be inserted in bulk."""

counters = Table(
    "counters",
    metadata,
    # Replaces the `ids` sequence on SQLite, which has no sequences.
    Column("last_id", BigInteger, primary_key=True, autoincrement=False),
)

secrets = Table(
    "secrets", metadata, Column("name", Text, primary_key=True), Column("value", LargeBinary, nullable=False)
)

marks = Table(
    "marks",
    metadata,
    # The last stored offset of each "topic/partition", and the highest version that retention has purged.
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

policies = Table(
    "policies", metadata, Column("version", Text, primary_key=True), Column("body", LargeBinary, nullable=False)
)

inputs = Table(
    "inputs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("origin", Text, nullable=False),
    # Hash of the bus offset and payload, so that a record redelivered after a crash is stored once.
    Column("delivery_key", LargeBinary, unique=True),
    # Hash of the content. Null for a duplicate or a quarantined input.
    Column("content_key", LargeBinary, unique=True),
    Column("received", Double, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text),
    Column("payload", CompressedBinary("inputs")),
    Index(
        "quarantined_inputs",
        "id",
        postgresql_where=text("outcome = 'quarantined'"),
        sqlite_where=text("outcome = 'quarantined'"),
    ),
    Index(
        "inputs_with_payloads",
        "received",
        postgresql_where=text("payload IS NOT NULL"),
        sqlite_where=text("payload IS NOT NULL"),
    ),
)

fhir_resources = Table(
    "fhir_resources",
    metadata,
    # Hash of the server, and of the resource's type and id or identifier.
    Column("key", LargeBinary, primary_key=True),
    Column("patient", Text, nullable=False),
    # Null for a row that expires only with its patient.
    Column("received", Double),
    Column("body", LargeBinary, nullable=False),
    Index("fhir_resources_by_patient", "patient"),
    Index("fhir_resources_by_time", "received"),
)

facts = Table(
    "facts",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("input_id", BigInteger, nullable=False),
    Column("patient", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("latest_time", Double, nullable=False),
    Column("key", Text, nullable=False),
    Column("received", Double, nullable=False),
    Column("body", CompressedBinary("facts"), nullable=False),
    Index("facts_by_patient", "patient", "kind", "latest_time"),
    Index("facts_by_input", "input_id"),
)

fact_hours = Table(
    "fact_hours",
    metadata,
    # Each hour that a results fact has an observation in, except the hour of its `latest_time`.
    Column("patient", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    Column("fact_id", BigInteger, primary_key=True, autoincrement=False),
)

links = Table(
    "links",
    metadata,
    # Both directions of every merge ever received: the identifiers that must be leased together.
    Column("patient", Text, nullable=False, index=True),
    Column("other", Text, nullable=False),
)

bed_patients = Table(
    "bed_patients",
    metadata,
    # Each bed that an ADT message names for a patient, by the day of its event.
    Column("bed", Text, primary_key=True),
    Column("day", BigInteger, primary_key=True, autoincrement=False),
    Column("patient", Text, primary_key=True),
    Index("bed_patients_by_patient", "patient"),
)

bed_inputs = Table(
    "bed_inputs",
    metadata,
    # The inputs without a patient id that were assigned to the patient in their bed.
    Column("input_id", BigInteger, primary_key=True, autoincrement=False),
    Column("bed", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("patient", Text, nullable=False),
    Column("is_named", Boolean, nullable=False),
    Column("is_withdrawn", Boolean, nullable=False),
    Index("bed_inputs_by_bed", "bed", "time"),
    Index("bed_inputs_by_patient", "patient"),
)

orders = Table(
    "orders",
    metadata,
    # A study UID or an accession number.
    Column("reference", Text, nullable=False, index=True),
    Column("patient", Text, nullable=False),
    Column("fact_id", BigInteger, nullable=False),
)

images = Table(
    "images",
    metadata,
    Column("sop_uid", Text, primary_key=True),
    Column("study_uid", Text, nullable=False, index=True),
    Column("accession", Text, nullable=False, index=True),
    Column("patient", Text, nullable=False, index=True),
    Column("authority_assumed", Boolean, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("input_id", BigInteger, nullable=False),
    # The study.scored event and its delivery metadata, which a retraction needs.
    Column("event", LargeBinary),
    Column("enclosed", LargeBinary),
    Column("not_scored_because", Text),
)

embeddings = Table(
    "embeddings",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("model_version", Text, nullable=False),
    Column("embedding", LargeBinary, nullable=False),
    # A small JPEG.
    Column("preview", LargeBinary, nullable=False),
    Column("view", Text, nullable=False),
    # The scores of the image model that is not live, as JSON.
    Column("shadow_model_version", Text),
    Column("shadow_scores", LargeBinary),
)

promotions = Table(
    "promotions",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("model_version", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("username", Text, nullable=False),
)

drift = Table(
    "drift",
    metadata,
    Column("model_version", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
    Column("is_drifting", Boolean, nullable=False),
)

work = Table(
    "work",
    metadata,
    Column("fact_id", BigInteger, primary_key=True, autoincrement=False),
    Column("lane", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("input_id", BigInteger, nullable=False),
    Column("subject", Text, nullable=False),
    Column("queued", Double, nullable=False),
    Column("due", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Index("work_in_order", "lane", "priority", "input_id"),
)

dead_letters = Table(
    "dead_letters",
    metadata,
    # For an item of the work queue, its fact id.
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("stage", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("input_id", BigInteger),
    Column("time", Double, nullable=False),
    Column("reason", Text, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("expires", Double, nullable=False),
)

charts = Table(
    "charts",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("merged_into", Text),
    Column("body", CompressedBinary("charts")),
    # The board lists the patient until this time.
    Column("on_ward_until", Double, index=True),
    # See `domain.search_terms`.
    Column("search_text", Text),
)

hours = Table(
    "hours",
    metadata,
    # A snapshot of the patient's displayed state at the end of each hour.
    Column("patient", Text, nullable=False),
    Column("hour", BigInteger, nullable=False),
    Column("unit", Text, nullable=False),
    Column("body", CompressedBinary("hours"), nullable=False),
    Index("hours_by_patient", "patient", "hour"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    Column("last_data_hour", BigInteger, nullable=False),
    Column("model_version", Text, nullable=False),
    Column("state", CompressedBinary("charts"), nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("patient", Text, nullable=False, index=True),
    Column("condition", Text, nullable=False),
    Column("priority", Text, nullable=False),
    Column("is_open", Boolean, nullable=False),
    Column("body", CompressedBinary("alerts"), nullable=False),
    Column("due", Double, index=True),
    Index(
        "one_open_alert",
        "patient",
        "condition",
        unique=True,
        postgresql_where=text("is_open"),
        sqlite_where=text("is_open = 1"),
    ),
)

alert_events = Table(
    "alert_events",
    metadata,
    # No unique key: replaying a dead letter can publish a version again, and that must not fail the batch.
    Column("alert_id", Text, nullable=False, index=True),
    Column("version", Integer, nullable=False),
    Column("input_id", BigInteger),
    Column("body", CompressedBinary("alert_events"), nullable=False),
)

feedback = Table(
    "feedback",
    metadata,
    Column("alert_id", Text, primary_key=True),
    Column("by", Text, primary_key=True),
    Column("is_useful", Boolean, nullable=False),
    Column("time", Double, nullable=False),
)

studies = Table(
    "studies",
    metadata,
    Column("study_uid", Text, primary_key=True),
    Column("patient", Text, nullable=False, index=True),
    Column("accession", Text, nullable=False, index=True),
    Column("arrived", Double, nullable=False),
    Column("is_prior", Boolean, nullable=False),
    Column("not_scored_because", Text),
    Column("version", Integer, nullable=False),
    Column("is_unread", Boolean, nullable=False),
    Column("tier", Text, nullable=False),
    Column("urgency", Double),
    Column("order_priority", Text, nullable=False),
    Column("positive", Text, nullable=False),
    Column("read_by", Text),
    Column("listed_for", Text, nullable=False),
    Column("person", LargeBinary),
    Column("clear_reason", Text),
    Column("cleared_at", Double, index=True),
    Column("has_new_image", Boolean, nullable=False, server_default=false()),
    Column("top_finding", Text),
    Column("top_score", Double),
    Index("unread_studies", "is_unread", "tier", "arrived"),
)

discrepancies = Table(
    "discrepancies",
    metadata,
    Column("study_uid", Text, primary_key=True),
    Column("finding", Text, primary_key=True),
    Column("patient", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("score", Double, nullable=False),
    Column("report_id", Text, nullable=False),
    Column("listed_at", Double, nullable=False),
    Column("reviewed_at", Double),
    Column("reviewed_by", Text),
    Column("outcome", Text),
    Index("discrepancies_by_patient", "patient"),
    Index("discrepancies_by_review", "reviewed_at", "listed_at"),
)

study_changes = Table(
    "study_changes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("reference", Text, nullable=False),
)

digests = Table(
    "digests",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    *(Column(name, LargeBinary, nullable=False) for name in ("differential", "summary")),
)

digest_changes = Table(
    "digest_changes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("patient", Text, nullable=False, index=True),
    # Zero until an attempt has failed.
    Column("due", Double, nullable=False),
)

feeds = Table(
    "feeds",
    metadata,
    Column("name", Text, primary_key=True),
    Column("messages", BigInteger, nullable=False),
    # `received`, `sent` and `recorded` are the latest message's bus arrival, send and intake times.
    *(Column(name, Double, nullable=False) for name in ("received", "sent", "recorded", "usual_gap_s")),
    Column("first_received", Double, nullable=False, server_default="0"),
)

dropped_values = Table(
    "dropped_values",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("sender", "reason", "measure")),
    # The hour in which the messages were received.
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    Column("count", BigInteger, nullable=False),
    Column("recorded", Double, nullable=False, index=True),
)

workers = Table(
    "workers",
    metadata,
    # The settings that each running worker uses.
    Column("name", Text, primary_key=True),
    Column("seen", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

sender_clocks = Table(
    "sender_clocks", metadata, Column("name", Text, primary_key=True), Column("body", LargeBinary, nullable=False)
)

unmapped = Table(
    "unmapped",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("source", "code", "system")),
    *(Column(name, Text, nullable=False) for name in ("text", "unit")),
    Column("count", BigInteger, nullable=False),
    Column("seen", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", LargeBinary, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("is_session", Boolean, nullable=False),
    Column("expires", Double),
)

nonces = Table(
    "nonces",
    metadata,
    # Each single-use credential that has been used, until it expires.
    Column("hash", LargeBinary, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("destination", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("event_id", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("enclosed", LargeBinary),
    # `attempts`, `due` and `reason` are set when the destination rejects the event.
    Column("attempts", Integer, nullable=False),
    Column("due", Double),
    Column("reason", Text),
    # When a live page becomes overdue. Null for any other event.
    Column("deadline", Double),
    Index("outbox_in_order", "destination", "id"),
    Index(
        "outbox_pages",
        "deadline",
        postgresql_where=text("deadline IS NOT NULL"),
        sqlite_where=text("deadline IS NOT NULL"),
    ),
    Index("outbox_resting", "due", postgresql_where=text("due IS NOT NULL"), sqlite_where=text("due IS NOT NULL")),
)

audit = Table(
    "audit",
    metadata,
    # A block is the rows of one transaction.
    Column("block", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("input_id", BigInteger),
    Column("patient_hash", Text),
    Column("detail", CompressedBinary("audit"), nullable=False),
    Index("audit_by_patient", "patient_hash", "block"),
)

unsealed = Table(
    "unsealed",
    metadata,
    Column("block", BigInteger, primary_key=True, autoincrement=False),
    Column("digest", LargeBinary, nullable=False),
)

seals = Table(
    "seals",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("block", BigInteger, nullable=False, unique=True),
    Column("previous", LargeBinary, nullable=False, unique=True),
    Column("hash", LargeBinary, nullable=False),
)

bus_records = Table(
    "bus_records",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("key", LargeBinary),
    Column("value", LargeBinary, nullable=False),
)

bus_offsets = Table(
    "bus_offsets",
    metadata,
    Column("consumer_group", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
