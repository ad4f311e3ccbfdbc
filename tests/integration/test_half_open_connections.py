"""A connection whose peer has gone without closing it is replaced within seconds, under the default settings."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from tests.support.commands import wait_until
from tests.support.tcp_proxy import TcpProxy
from tocsin.adapters.inference.triton import TritonInference
from tocsin.common.errors import UnavailableError
from tocsin.config.connections import TritonSettings
from tocsin.store.database import Database
from tocsin_schemas.tensors import RISK

# Without these settings, Linux retransmits for about 15 minutes.
TIMEOUT_S = 60


def measure_postgres_recovery_s(postgres):
    with closing(TcpProxy(postgres.port)) as proxy:
        url = postgres.get_url().replace(f":{postgres.port}/", f":{proxy.port}/")
        with closing(Database(url)) as database:
            with pytest.raises(UnavailableError), database.read() as transaction:
                transaction.execute(text("SELECT 1"))
                proxy.silence_connections(discard_packets=True)
                start_time = time.monotonic()
                transaction.execute(text("SELECT 1"))
            with database.read() as transaction:
                assert transaction.fetch_column(text("SELECT 1")) == [1]
    return time.monotonic() - start_time


def measure_triton_recovery_s(triton, discard_packets):
    with closing(TcpProxy(triton.port)) as proxy:
        inference = TritonInference(TritonSettings(url=f"127.0.0.1:{proxy.port}"))
        wait_until(lambda: inference.get_status(RISK) == "ok")
        proxy.silence_connections(discard_packets=discard_packets)
        start_time = time.monotonic()
        wait_until(lambda: inference.get_status(RISK) == "ok", TIMEOUT_S)
        assert proxy.connection_count > 1
    return time.monotonic() - start_time


def test_postgres_and_triton_connections_are_replaced(postgres, triton):
    """The cases run concurrently, because each only waits."""
    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(measure_postgres_recovery_s, postgres),
            executor.submit(measure_triton_recovery_s, triton, discard_packets=True),
            executor.submit(measure_triton_recovery_s, triton, discard_packets=False),
        ]
    recovery_times_s = [future.result() for future in futures]
    print("seconds to recover:", recovery_times_s)
    assert max(recovery_times_s) < TIMEOUT_S
