import json
from collections import Counter

from tests.support import hl7
from tests.support.databases import open_test_database
from tocsin.adapters.inference.base import ModelUnavailable
from tocsin.common.errors import UnavailableError
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.domain.patients.facts import Action
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.intake.files import read_inputs
from tocsin.pipeline.intake.writer import BATCH_SIZE
from tocsin.pipeline.retention.messages import purge_messages
from tocsin.pipeline.risk.commands import submit_action
from tocsin.runtime.factory import create_external_destinations, create_output_stages, create_purger
from tocsin.runtime.replay import ReplayRunner
from tocsin.store.dead_letters import load_dead_letters
from tocsin.store.outbox import count_undelivered
from tocsin.store.patient_listing import iterate_patient_views
from tocsin.store.tables import digest_changes, work

# With these findings, every readable chest X-ray raises exactly one alert. Model accuracy is tested elsewhere.
ALWAYS_PNEUMOTHORAX = {name: {"enabled": False} for name in Settings().policy.findings} | {
    "pneumothorax": {"threshold": 1e-4}
}


class PipelineHarness:
    """Runs the embedded pipeline on payloads, and collects the events that it publishes."""

    def __init__(self, directory, database_url, inference, settings):
        self.directory = directory
        self.database_url = database_url
        self.settings = Settings(**{"images": {"inbox": directory}, **settings})
        self.database = open_test_database(database_url)
        self.events, self.worklist_events, self.digest_events = [], [], []
        self.replay = ReplayRunner(
            PipelineContext.from_settings(self.settings, self.database, inference), self._collect_event
        )
        self.context = self.replay.context
        self._file_count = 0

    def _collect_event(self, payload):
        event = json.loads(payload)
        event_lists = {"worklist": self.worklist_events, "diagnosis": self.digest_events, "summary": self.digest_events}
        event_lists.get(event["type"].partition(".")[0], self.events).append(event)

    def advance_to(self, minutes):
        self.replay.clock.advance_to(hl7.get_time(minutes).timestamp())
        self.replay.run_until_idle()
        return self

    def submit_action(self, verb, at, condition=None, version=None, **details):
        """Submit an action at minute `at` on each open alert of `condition`, by default on its latest version."""
        latest_events = {event["alert_id"]: event for event in self.advance_to(at).get_events("alert.")}
        selected_events = [
            event for event in latest_events.values() if event["story"] and condition in (None, event["condition"])
        ]
        seen_versions = {event["alert_id"]: version or event["version"] for event in selected_events}
        submit_action(
            self.context,
            Action(
                verb,
                seen_versions,
                "nurse",
                **details,
                patient=selected_events[0]["patient"],
                sent=hl7.get_time(at).timestamp(),
            ),
        )
        return self.advance_to(at)

    def send_inputs(self, *payloads, batch_size=BATCH_SIZE):
        paths = []
        for payload in payloads:
            self._file_count += 1
            paths.append(self.directory / f"input-{self._file_count}")
            paths[-1].write_bytes(payload)
        self.replay.ingest_inputs(read_inputs(paths, SenderRegistry(self.settings), self.database), batch_size)
        return self

    def retry_pending_work(self):
        with self.database.write() as transaction:
            transaction.execute(work.update().values(due=0))
            transaction.execute(digest_changes.update().values(due=0))
        self.replay.run_until_idle()

    def purge_messages(self, cutoff_time):
        """Return the number of payloads removed from inputs received before the timestamp `cutoff_time`."""
        output_topics = list(self.settings.topics.output_topics.values())
        return sum(purge_messages(self.database, self.settings.kafka.group, output_topics, cutoff_time))

    def purge_expired_data(self):
        """Run one retention pass, and return the nonzero deleted counts by category."""
        deleted_counts = Counter()
        for category, deleted_count in create_purger(self.context).purge_expired_data():
            deleted_counts[category] += deleted_count
        return +deleted_counts

    def list_dead_letters(self):
        """Return every dead letter in the database, newest first."""
        with self.database.read() as transaction:
            return load_dead_letters(transaction)

    def run_relays(self):
        """Run each destination's relay until it is idle or fails. Return the error messages by stage name."""
        failures = {}
        for relay in create_output_stages(self.context, create_external_destinations(self.context)):
            try:
                while relay.process_batch():
                    pass
            except UnavailableError as error:
                failures[relay.name] = str(error)
            relay.close()
        return failures

    @property
    def undelivered_counts(self):
        with self.database.read() as transaction:
            return count_undelivered(transaction)

    def get_events(self, prefix):
        return [event for event in self.events if event["type"].startswith(prefix)]

    def get_alert_history(self, condition=None):
        """Return (transition, patient, condition) for each alert event, except escalations and location changes."""
        return [
            (event["type"].removeprefix("alert."), event["patient"], event["condition"])
            for event in self.get_events("alert.")
            if condition in (None, event["condition"]) and event["cause"] not in ("not_acknowledged", "moved")
        ]

    def get_alert_transitions(self, condition):
        return [transition for transition, *_ in self.get_alert_history(condition)]

    @property
    def patients(self):
        return {view["patient"]: view for view in iterate_patient_views(self.database)}

    def get_latest_values(self, patient="GH/1"):
        return {name: value["value"] for name, value in self.patients[patient]["observations"].items()}

    def get_sepsis_risk(self, patient="GH/1"):
        return self.patients[patient]["risks"]["sepsis"]["6h"]

    @property
    def outcome_counts(self):
        return {name: count for name, count in self.replay.count_outcomes().items() if count}

    @property
    def quarantine_reasons(self):
        return [reason for *_, reason in self.replay.list_quarantined()]

    def close(self):
        self.replay.close()
        self.database.close()


class FailableInference:
    """Wraps real models, records their calls, and simulates an outage while `is_available` is False."""

    def __init__(self, inference):
        self.inference = inference
        self.is_available = True
        self.calls = []

    def check_ready(self, model):
        if not self.is_available:
            raise ModelUnavailable("switched off")
        self.inference.check_ready(model)

    def infer(self, model, inputs, extra_time_s=0, priority=None):
        self.check_ready(model)
        self.calls.append((model.name, inputs))
        return self.inference.infer(model, inputs)
