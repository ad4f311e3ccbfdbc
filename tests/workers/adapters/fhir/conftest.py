from contextlib import closing
from itertools import count

import pytest

from tests.support import fhir
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.consumer import IntakeStage
from tocsin.pipeline.intake.files import read_inputs


@pytest.fixture
def read_files(tmp_path):
    """Parse each argument, which is a resource or a file's bytes, as one file of one directory."""
    indexes = count()

    def parse_contents(*contents, **settings):
        paths = [tmp_path / f"file-{next(indexes)}" for _ in contents]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else fhir.encode(content))
        return list(read_inputs(paths, SenderRegistry(Settings(**fhir.SETTINGS | settings))))

    return parse_contents


@pytest.fixture
def read_facts(read_files):
    def parse_facts(*contents, **settings):
        inputs = read_files(*contents, **settings)
        assert [item.reason for item in inputs if item.outcome == "quarantined"] == []
        return [fact for item in inputs for fact in item.facts]

    return parse_facts


@pytest.fixture
def harness(create_harness):
    return create_harness(**fhir.SETTINGS)


@pytest.fixture
def consume_records():
    """Publish each resource as a record of the embedded bus, consume them in one batch, and run the other stages."""

    def run_intake(harness, *records, topic="tocsin.hl7"):
        bus = DatabaseBus(harness.database)
        payloads = [record if isinstance(record, bytes) else fhir.encode(record) for record in records]
        bus.publish([ProducerRecord(topic, None, payload) for payload in payloads])
        with closing(IntakeStage(harness.settings, harness.database, harness.context.audit_log, bus)) as intake:
            assert intake.process_batch()
        harness.replay.clock.advance_to(harness.database.clock.now())
        harness.replay.run_until_idle()
        return harness

    return run_intake
