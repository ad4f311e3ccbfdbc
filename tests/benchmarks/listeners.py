"""MLLP and C-STORE throughput, from 20 concurrent senders that each wait for every acknowledgement."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from deploy.local.service import HOST, Service, ServiceUnavailableError, find_free_port
from deploy.local.stack import Stack, write_settings
from tests.benchmarks.rows import DATA_DIRECTORY, Row, compare_throughput, measure_duration_s, measure_interleaved
from tests.benchmarks.trials import load_vitals_feed
from tocsin.adapters.bus.kafka import KafkaBus
from tocsin.adapters.hl7.framing import frame_message
from tocsin.config.settings import load_settings

_SENDER_COUNT = 20
_COMMANDS = (["-m", "tocsin", "run", "--lane=listeners", "--config"], ["-m", "tests.benchmarks.peers.receivers"])


async def _send_messages(port: int, payloads: Sequence[bytes]) -> None:
    reader, writer = await asyncio.open_connection(HOST, port)
    for payload in payloads:
        writer.write(frame_message(payload))
        assert b"MSA|AA" in await reader.readuntil(b"\x1c\r")
    writer.close()


def _measure_mllp_throughput(port: int, message_count: int) -> float:
    payloads = [vitals.payload for vitals in load_vitals_feed(500)[:message_count]]

    async def run_senders() -> None:
        await asyncio.gather(
            *(_send_messages(port, payloads[sender::_SENDER_COUNT]) for sender in range(_SENDER_COUNT))
        )

    return message_count / measure_duration_s(lambda: asyncio.run(run_senders()))


def _measure_c_store_throughput(port: int, image_count: int) -> float:
    """Send 2 MB images with DCMTK's storescu, which uses little CPU."""
    if not (storescu := shutil.which("storescu", path="/usr/bin:/usr/local/bin")):
        raise ServiceUnavailableError("this benchmark needs DCMTK: apt-get install dcmtk")
    image_path: Path = min((DATA_DIRECTORY / "imaging" / "dicom" / "rewrapped").glob("*explicit_le*"))
    command = [storescu, "-aec", "TOCSIN", "--required", "--max-pdu", "131072", HOST, str(port)]
    command += [str(image_path)] * (image_count // _SENDER_COUNT)

    def run_senders() -> None:
        senders = [subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) for _ in range(_SENDER_COUNT)]
        assert not any([sender.wait() for sender in senders])  # noqa: C419

    return image_count / measure_duration_s(run_senders)


def run_benchmark(stack: Stack) -> Iterator[Row]:
    write_settings(config_path := stack.root_directory / "listeners.toml", *stack.services, isolated=True)
    ports, settings = [(find_free_port(), find_free_port()) for _ in _COMMANDS], load_settings(config_path)
    with ExitStack() as servers:
        servers.enter_context(closing(KafkaBus(settings))).ensure_topics({settings.topics.hl7, settings.topics.studies})
        for command, (mllp_port, dicom_port) in zip(_COMMANDS, ports, strict=True):
            environment = {
                "TOCSIN_LISTENERS__MLLP__PORT": str(mllp_port),
                "TOCSIN_LISTENERS__DICOM__PORT": str(dicom_port),
            }
            server = subprocess.Popen(
                [sys.executable, *command, config_path], env=os.environ | environment, stderr=subprocess.DEVNULL
            )
            servers.enter_context(server)
            servers.callback(server.kill)
            while server.poll() is None and not all(
                Service(stack.root_directory, port).is_ready() for port in (mllp_port, dicom_port)
            ):
                time.sleep(0.1)
        for count in (1_000, 10_000):
            throughput, baseline_throughput = measure_interleaved(
                3, *(partial(_measure_mllp_throughput, mllp_port, count) for mllp_port, _ in ports)
            )
            yield compare_throughput(
                f"MLLP, {count:,} messages, acknowledgements/s, against python-hl7", throughput, baseline_throughput
            )
        for count in (40, 400):
            throughput, baseline_throughput = measure_interleaved(
                3, *(partial(_measure_c_store_throughput, dicom_port, count) for _, dicom_port in ports)
            )
            yield compare_throughput(
                f"C-STORE, {count} chest X-rays, images/s, against pynetdicom", throughput, baseline_throughput
            )
