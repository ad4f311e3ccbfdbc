"""Runs the servers of `deploy/local` for tests."""

import signal
from contextlib import contextmanager

from deploy.local.kafka import Kafka
from deploy.local.postgres import Postgres
from deploy.local.service import ServiceUnavailableError, find_free_port
from tests.support.requirements import skip_or_fail
from tocsin.config.connections import Tls

_TEST_ATTRIBUTES = {
    # Without the optimizing compiler, a short-lived JVM uses less CPU time.
    Kafka: {"java_options": ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")}
}
# The data is discarded, so a clean shutdown is unnecessary.
_TEARDOWN_SIGNALS = {Kafka: signal.SIGKILL, Postgres: signal.SIGQUIT}


@contextmanager
def run_test_service(service_class, tmp_path_factory, certificates=None, **attributes):
    """Start a server that belongs to the test session, so that tests may stop or kill it."""
    service = service_class(tmp_path_factory.mktemp("services"), find_free_port(), certificates and Tls(**certificates))
    vars(service).update(_TEST_ATTRIBUTES.get(service_class, {}) | attributes)
    try:
        try:
            service.start()
            service.wait_until_ready()
        except ServiceUnavailableError as error:
            skip_or_fail(str(error))
        yield service
    finally:
        service.stop(_TEARDOWN_SIGNALS.get(service_class))
        if service_class is Postgres:
            service.remove_data()
