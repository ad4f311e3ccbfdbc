"""Publishes a scenario to a message bus."""

import time
from collections.abc import Iterator, Sequence

from tocsin.adapters.bus.base import Bus, ProducerRecord
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.dicom.references import build_study_reference
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.store.database import Database
from tocsin.store.site_report import load_all_surviving_ids
from tocsin.tools.demo.scenarios import SIMULATED_AUTHORITY, Scenario

POLL_INTERVAL_S = 0.25
_VITALS_INTERVAL_S = 3
# One key keeps the messages in order on a topic with several partitions.
_PARTITION_KEY = b"simulated"


def check_simulation_allowed(settings: Settings, database: Database) -> None:
    """Raise SetupError if the deployment may be a hospital's."""
    if settings.policy.mode == "live":
        raise SetupError('simulated patients would page in mode = "live"; use a deployment in shadow mode')
    with database.read() as transaction:
        patients = load_all_surviving_ids(transaction)
    if not all(patient.startswith(f"{SIMULATED_AUTHORITY}/") for patient in patients):
        raise SetupError("the database has patients who are not simulated; use a deployment of its own")


def publish_scenario(
    scenario: Scenario, settings: Settings, bus: Bus, duration_s: float, *, is_paced: bool
) -> Iterator[None]:
    """Publish the history, then new vital signs for `duration_s`. Yield after each hour, then every poll interval.

    With `is_paced`, each hour of history takes one poll interval.
    """

    def publish_payloads(topic: str, payloads: Sequence[bytes]) -> None:
        bus.publish([ProducerRecord(topic, _PARTITION_KEY, payload) for payload in payloads])

    for messages in scenario.hourly_messages:
        publish_payloads(settings.topics.hl7, messages)
        time.sleep(POLL_INTERVAL_S if is_paced else 0)
        yield
    paths = map(ImageSources(settings).save_to_inbox, scenario.images)
    publish_payloads(settings.topics.studies, list(map(build_study_reference, paths)))
    deadline, next_vitals_time = time.monotonic() + duration_s, 0.0
    while time.monotonic() < deadline:
        if next_vitals_time <= time.monotonic():
            publish_payloads(settings.topics.hl7, scenario.build_vitals_messages(time.time()))
            next_vitals_time = time.monotonic() + _VITALS_INTERVAL_S
        time.sleep(POLL_INTERVAL_S)
        yield
