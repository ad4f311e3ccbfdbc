"""Runs Tocsin or a baseline worker on the real services, sends it real stays, and times its risk events."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path

from kafka import KafkaConsumer, TopicPartition

from deploy.local.service import download_once, run_command
from deploy.local.stack import Stack, write_settings
from tests.benchmarks.rows import DATA_DIRECTORY
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.common.clock import HOUR_S
from tocsin.common.errors import UnavailableError
from tocsin.config.settings import load_settings
from tocsin.tools.demo.scenarios import build_stay_messages
from tocsin_models.risk.datasets.physionet import read_physionet_2019

_COMMANDS = {
    "tocsin": ["-m", "tocsin", "run", "--config"],
    "tocsin-2": ["-m", "tocsin", "run", "--processes", "2", "--config"],
    "quix": ["-m", "tests.benchmarks.peers.quix", "python-hl7"],
    "quix-split": ["-m", "tests.benchmarks.peers.quix", "split"],
}
_WARM_UP_MESSAGE_COUNT = 200


@dataclass(frozen=True)
class VitalsMessage:
    patient: str
    time: float
    payload: bytes
    admission: bytes | None


@cache
def load_vitals_feed(bed_count: int) -> list[VitalsMessage]:
    """Return the test split's messages in time order, with consecutive stays in each bed."""
    bed_end_times = [(time.time() // HOUR_S - 400_000 // bed_count) * HOUR_S] * bed_count
    feed = []
    for stay_index, stay in enumerate(
        list(read_physionet_2019(DATA_DIRECTORY / "icu" / "sepsis2019_hourly.parquet", "test").iter_records())
    ):
        bed_end_times[stay_index % bed_count] += len(stay.hours) * HOUR_S
        (_, admission), *hours = build_stay_messages(
            stay, f"ICU^{stay_index % bed_count}", bed_end_times[stay_index % bed_count]
        )
        patient = f"CINC/{stay.patient_id}"
        feed += [
            VitalsMessage(patient, timestamp, payload, None if index else admission)
            for index, (timestamp, payload) in enumerate(hours)
        ]
    return sorted(feed, key=lambda vitals: vitals.time)


class Trial:
    def __init__(self, config_path: Path) -> None:
        self.settings = load_settings(config_path)
        self.bus = KafkaBus(self.settings)
        self._result_topic = self.settings.topics.risk
        self.bus.ensure_topics({self._result_topic, self.settings.topics.hl7, self.settings.topics.shadow_alerts})
        self.consumer = KafkaConsumer(bootstrap_servers=self.settings.kafka.servers, auto_offset_reset="earliest")
        self._partitions = [
            TopicPartition(self._result_topic, partition)
            for partition in self.consumer.partitions_for_topic(self._result_topic)
        ]
        self.consumer.assign(self._partitions)
        self._sent_count = 0
        self._publish_times: dict[tuple[str, float], float] = {}
        self.sepsis_risks: dict[tuple[str, float], float | None] = {}
        """Of the results that `read_publish_times` has read."""

    def send_messages(self, feed: Sequence[VitalsMessage]) -> None:
        topic = self.settings.topics.hl7
        self.bus.publish(
            [
                ProducerRecord(topic, vitals.patient.encode(), payload)
                for vitals in feed
                for payload in (vitals.admission, vitals.payload)
                if payload
            ]
        )
        self._sent_count += len(feed)

    def wait_for_results(self) -> None:
        """Poll only the end offsets, so that consuming the results takes no CPU from the worker."""
        last_count, last_progress_time = 0, time.monotonic()
        while (result_count := sum(self.consumer.end_offsets(self._partitions).values())) < self._sent_count:
            last_count, last_progress_time = (
                result_count,
                last_progress_time if result_count == last_count else time.monotonic(),
            )
            if time.monotonic() > last_progress_time + 60:
                raise TimeoutError("the worker published no result for 60 s")
            time.sleep(0.1)

    def read_publish_times(self) -> dict[tuple[str, float], float]:
        """Return the broker's append time of each result, by patient and observation time."""
        times = self._publish_times
        while len(times) < self._sent_count:
            for records in self.consumer.poll(timeout_ms=1000, max_records=10_000).values():
                for record in records:
                    event = json.loads(record.value)
                    key = event["patient"], datetime.fromisoformat(event["observed_at"]).timestamp()
                    times[key], self.sepsis_risks[key] = record.timestamp / 1000, event["risks"]["sepsis"]["6h"]
        return times

    def close(self) -> None:
        self.consumer.close()
        self.bus.close()


def wait_for_consumers(bus: KafkaBus, group_id: str, consumer_count: int, timeout_s: float = 90) -> None:
    """Wait until the group has `consumer_count` members and has finished rebalancing."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        # A new broker has no group coordinator until the first consumer joins.
        with suppress(UnavailableError), bus.open_admin_client() as admin:
            (group,) = admin.describe_groups([group_id]).values()
            if (group["group_state"], len(group["members"])) == ("Stable", consumer_count):
                return
        time.sleep(0.2)
    raise TimeoutError(f"the consumer group did not reach {consumer_count} members within {timeout_s} s")


def _install_quix(target_directory: Path) -> None:
    run_command([sys.executable, "-m", "pip", "install", "-qU", "--target", target_directory, "quixstreams>=3.28,<4"])


@contextmanager
def start_trial(
    stack: Stack, worker: str, feed: Iterator[VitalsMessage]
) -> Iterator[tuple[Trial, subprocess.Popen[bytes]]]:
    config_path = stack.root_directory / f"{secrets.token_hex(4)}.toml"
    write_settings(config_path, *stack.services, isolated=True)
    with closing(Trial(config_path)) as trial, config_path.with_suffix(".log").open("wb") as log:
        # Quix Streams pins an older pydantic, so it is installed in a separate directory.
        environment = {"PYTHONPATH": str(download_once("quixstreams", _install_quix))} if "quix" in worker else {}
        command = [sys.executable, *_COMMANDS[worker], str(config_path)]
        process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log, process_group=0)
        try:
            wait_for_consumers(trial.bus, trial.settings.kafka.group, 2 if worker == "tocsin-2" else 1)
            trial.send_messages(list(islice(feed, _WARM_UP_MESSAGE_COUNT)))
            trial.wait_for_results()
            yield trial, process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
