import pytest

from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tocsin.common.errors import UnavailableError
from tocsin.runtime.factory import create_external_destinations, create_relay_stages
from tocsin.store import tables


@pytest.fixture
def create_live_harness(create_harness):
    def create_with_destinations(url=None, mode="live", **destinations):
        findings = ALWAYS_PNEUMOTHORAX | {
            "pneumothorax": {"threshold": 1e-4, "calibrated": True},
            "edema": {"threshold": 1e-4},
        }
        return create_harness(url, mode=mode, destinations=destinations, findings=findings)

    return create_with_destinations


@pytest.fixture
def start_relay():
    """Create a relay for a harness's only destination. The result runs one batch, and returns any outage's message."""
    relays = []

    def create_relay(harness):
        (relay,) = create_relay_stages(harness.context, create_external_destinations(harness.context)).values()
        relays.append(relay)

        def run_batch():
            with harness.database.write() as transaction:
                transaction.execute(tables.outbox.update().values(due=None))
            try:
                relay.process_batch()
            except UnavailableError as error:
                return str(error)
            return None

        return run_batch

    yield create_relay
    for relay in relays:
        relay.close()
