"""Batch processing for the baseline vitals workers: one Triton request, one commit, and the output events.

It uses Tocsin's model and NEWS2 table, and does less work: no deduplication, corrections, merges, outbox or hash chain.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import psycopg

from tocsin.adapters.inference.risk import fetch_model_metadata, run_risk_steps
from tocsin.adapters.inference.triton import TritonInference
from tocsin.common.clock import get_hour_index
from tocsin.config.settings import Settings
from tocsin.domain.alerts import news2
from tocsin.domain.patients.timeline import MAX_GAP_HOURS, Step

_CREATE_TABLES = """
CREATE TABLE observations (patient text, name text, value float8, time timestamptz);
CREATE INDEX ON observations (patient, time);
CREATE TABLE patients (patient text PRIMARY KEY, state bytea, latest text, is_alerting boolean, hour int);
CREATE TABLE audit (id bigserial PRIMARY KEY, input_hash text, message bytea, detail text);
"""
_UPSERT_PATIENT = """INSERT INTO patients VALUES (%s, %s, %s, %s, %s) ON CONFLICT (patient)
DO UPDATE SET state = excluded.state, latest = excluded.latest, is_alerting = excluded.is_alerting,
hour = excluded.hour"""
_NEWS2_MEASUREMENTS = news2.MEASUREMENTS - {"spo2_scale"}


class ParsedVitals(NamedTuple):
    payload: bytes
    patient: str
    time: datetime
    values: dict[str, float]
    demographics: dict[str, float]


def build_vitals(
    payload: bytes, patient: str, sent_at: str, birth_date: str, sex: str, values: dict[str, float]
) -> ParsedVitals:
    time = datetime.strptime(sent_at, "%Y%m%d%H%M%S%z")
    age_years = (int(sent_at[:8]) - int(birth_date)) // 10_000
    return ParsedVitals(payload, patient, time, values, {"age_years": age_years, "is_male": sex == "M"})


class VitalsProcessor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._inference = settings, TritonInference(settings.triton)
        self._database, self._model_metadata = (
            psycopg.connect(settings.database.get_secret_value()),
            fetch_model_metadata(self._inference),
        )
        self._database.execute(_CREATE_TABLES)

    def process_batch(self, batch: Sequence[ParsedVitals]) -> Iterator[tuple[str, bytes, bytes]]:
        """Commit the batch, then yield each event's topic, value and key."""
        cursor, topics, patients = (
            self._database.cursor(binary=True),
            self._settings.topics,
            {vitals.patient for vitals in batch},
        )
        stored_rows = dict.fromkeys(patients, (b"", "{}", False, 0)) | {
            row[0]: row[1:] for row in cursor.execute("SELECT * FROM patients WHERE patient = ANY(%s)", [[*patients]])
        }
        last_steps = {patient: Step(row[3], 0, row[0]) for patient, row in stored_rows.items()}
        steps, message_steps = [], []
        for vitals in batch:
            step, hour = last_steps[vitals.patient], get_hour_index(vitals.time.timestamp())
            if hour - step.hour - 1 > MAX_GAP_HOURS:
                step = Step(hour - 1, 0)
            for empty_hour in range(step.hour + 1, hour):
                steps.append(step := Step(empty_hour, 0, parent=step, row=vitals.demographics))
            steps.append(step := Step(hour, 0, parent=step, row=vitals.values | vitals.demographics))
            message_steps.append(step)
            last_steps[vitals.patient] = step
        run_risk_steps(self._inference, steps, list(last_steps.values()), self._model_metadata)
        latest_values = {patient: json.loads(row[1]) for patient, row in stored_rows.items()}
        is_alerting, events = {patient: row[2] for patient, row in stored_rows.items()}, []
        sepsis_index = list(self._model_metadata.heads).index("sepsis.6h")
        with cursor.copy("COPY audit (input_hash, message, detail) FROM STDIN") as audit_copy:
            for (payload, patient, time, values, _), step in zip(batch, message_steps, strict=True):
                latest_values[patient] |= values
                assert step.outputs is not None
                risks = [None if math.isnan(head[0]) else head[0] for head in step.outputs.tolist()]
                score = sum(
                    news2.get_points(name, value)
                    for name, value in latest_values[patient].items()
                    if name in _NEWS2_MEASUREMENTS
                )
                fields = {"risks": {"sepsis": {"6h": risks[sepsis_index]}, "all": risks}, "news2": score}
                event = json.dumps({"patient": patient, "observed_at": time.isoformat(), **fields})
                was_alerting = is_alerting[patient]
                is_alerting[patient] = (risks[sepsis_index] or 0) >= self._settings.policy.risks[
                    "sepsis"
                ].threshold or score >= 5
                for topic in (topics.risk, *[topics.shadow_alerts] * (is_alerting[patient] and not was_alerting)):
                    events.append((topic, event.encode(), patient.encode()))
                audit_copy.write_row((hashlib.sha256(payload).hexdigest(), payload, event))
        with cursor.copy("COPY observations FROM STDIN (FORMAT BINARY)") as observations:
            observations.set_types(["text", "text", "float8", "timestamptz"])
            for vitals in batch:
                for name, value in vitals.values.items():
                    observations.write_row((vitals.patient, name, value, vitals.time))
        cursor.executemany(
            _UPSERT_PATIENT,
            [
                (key, step.state, json.dumps(latest_values[key]), is_alerting[key], step.hour)
                for key, step in last_steps.items()
            ],
        )
        self._database.commit()
        yield from events
