"""python-hl7's MLLP server and pynetdicom's storage SCP. Each acknowledges after Kafka has acknowledged."""

import asyncio
import os
import socket
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from hl7.mllp import start_hl7_server
from kafka import KafkaProducer
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, _config, evt

from tocsin.config.settings import load_settings

settings = load_settings(Path(sys.argv[1]))
producer = KafkaProducer(bootstrap_servers=settings.kafka.servers, acks="all")


async def handle_connection(reader: Any, writer: Any) -> None:
    loop = asyncio.get_running_loop()
    with suppress(asyncio.IncompleteReadError):
        while True:
            message, acknowledged = await reader.readmessage(), asyncio.Event()
            send_future = producer.send(settings.topics.hl7, str(message).encode())
            send_future.add_callback(lambda _, acknowledged=acknowledged: loop.call_soon_threadsafe(acknowledged.set))
            await acknowledged.wait()
            writer.writemessage(message.create_ack())
            await writer.drain()


def handle_c_store(event: evt.Event) -> int:
    with (path := settings.images.inbox / f"{uuid.uuid4()}.dcm").open("wb") as file:
        file.write(event.encoded_dataset())
        file.flush()
        os.fsync(file.fileno())
    producer.send(settings.topics.studies, str(path).encode()).get()
    return 0


async def serve_mllp() -> None:
    await (await start_hl7_server(handle_connection, "127.0.0.1", settings.listeners.mllp.port)).serve_forever()


settings.images.inbox.mkdir(exist_ok=True)
_config.LOG_HANDLER_LEVEL = "none"
application_entity = AE("TOCSIN")
application_entity.maximum_associations, application_entity.maximum_pdu_size = 64, 0
for context in AllStoragePresentationContexts:
    application_entity.add_supported_context(str(context.abstract_syntax), ALL_TRANSFER_SYNTAXES)
server = application_entity.start_server(
    ("127.0.0.1", settings.listeners.dicom.port), False, evt_handlers=[(evt.EVT_C_STORE, handle_c_store)]
)
assert server and server.socket
server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
asyncio.run(serve_mllp())
