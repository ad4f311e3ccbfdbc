"""The MLLP listener. A message is acknowledged only after it is published to the bus."""

import asyncio
import socket
import ssl
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from tocsin.adapters.bus.base import Bus, ProducerRecord, RecordsTooLargeError
from tocsin.adapters.hl7.acknowledgement import ORIGINAL_MODE, AckMode, Acknowledgements, read_ack_mode
from tocsin.adapters.hl7.framing import END_BYTE, START_BYTE, RawMessage, split_messages
from tocsin.adapters.hl7.parser import read_message_type, tokenize_message
from tocsin.adapters.hl7.tokenizer import Message
from tocsin.common.errors import InvalidInputError, UnavailableError
from tocsin.common.logging import format_error, format_network_error, log
from tocsin.common.metrics import FAILURES, LISTENER_REJECTIONS
from tocsin.common.retry import RetryPolicy
from tocsin.config.connections import create_listening_socket
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings

_FRAME_READ_TIMEOUT_S = 60
_HANDSHAKE_TIMEOUT_S = 10
_HEADER_BYTES = 4096
_MAX_UNSENT_REPLY_BYTES = 2**18
_PUBLISH_RETRY = RetryPolicy((0.1, 0.5, 1, 2))


class _Frame(NamedTuple):
    content: bytes
    is_truncated: bool = False
    is_too_long: bool = False


def _is_wide_charset(content: bytes | bytearray) -> bool:
    return b"\0" in content[:4].partition(END_BYTE)[0]


async def read_frames(reader: asyncio.StreamReader, max_bytes: int) -> AsyncIterator[_Frame]:
    """Yield each MLLP frame. One that exceeds `max_bytes` has `is_too_long` set, and may retain only its header.

    Raises InvalidInputError for bytes outside a frame, other than whitespace and NUL.
    """
    content: bytearray | None = None
    is_too_long = False
    while True:
        try:
            async with asyncio.timeout(None if content is None else _FRAME_READ_TIMEOUT_S):
                chunk = await reader.read(2**16)
        except OSError:
            chunk = b""
        if not chunk:
            if content and not is_too_long:
                yield _Frame(bytes(content), is_truncated=True)
            return
        while chunk:
            if content is None:
                unframed_bytes, start, chunk = chunk.partition(START_BYTE)
                if unframed_bytes.strip(b"\r\n\t \x00"):
                    raise InvalidInputError("the sender does not speak MLLP: bytes came outside a frame")
                content, is_too_long = bytearray() if start else None, False
                continue
            search_start = max(0, len(content) - 1)
            content += chunk
            # In UTF-16 the end byte also occurs inside characters, so there it ends a frame only if CR follows.
            end = content.find(END_BYTE + b"\r" * _is_wide_charset(content), search_start)
            chunk = bytes(content[end + 1 :]) if end >= 0 else b""
            is_too_long |= (end if end >= 0 else len(content) - content.endswith(END_BYTE)) > max_bytes
            if end >= 0:
                yield _Frame(bytes(content[:end]), is_too_long=is_too_long)
                content = None
            elif is_too_long:
                del content[_HEADER_BYTES:-1]


class _GroupCommit:
    """Batches the records that all connections submit during one `Bus.publish` call into the next call."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._lock = asyncio.Lock()
        self._pending: list[tuple[list[ProducerRecord], asyncio.Future[None]]] = []

    async def publish(self, records: list[ProducerRecord]) -> None:
        write_result = asyncio.get_running_loop().create_future()
        self._pending.append((records, write_result))
        async with self._lock:
            if not write_result.done():
                group, self._pending = self._pending, []
                try:
                    await asyncio.to_thread(self._bus.publish, [record for batch, _ in group for record in batch])
                except RecordsTooLargeError as error:
                    start = 0
                    for frame_records, future in group:
                        if indexes := [index for index in range(len(frame_records)) if start + index in error.indexes]:
                            future.set_exception(RecordsTooLargeError(indexes))
                        else:
                            future.set_result(None)
                        start += len(frame_records)
                except Exception as error:
                    for _, future in group:
                        future.set_exception(UnavailableError(format_error(error)))
                else:
                    for _, future in group:
                        future.set_result(None)
        await write_result


def _record_refusal(reason: str, address: str, **fields: str) -> None:
    LISTENER_REJECTIONS.labels("mllp", reason).inc()
    log.warning("the MLLP listener refused a sender", reason=reason, address=address, **fields)


class FrameResult(NamedTuple):
    records: list[ProducerRecord]
    replies: Acknowledgements
    is_unacknowledged: bool
    """Whether the sender of any record expects no acknowledgement of its success."""


class FrameHandler:
    """Maps a frame to the records to publish, and to the acknowledgements to send once they are published."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._listener, self._registry = settings, settings.listeners.mllp, SenderRegistry(settings)
        self._original_mode_sources = {
            name for name, source in settings.sources.items() if source.acknowledgements == "original"
        }

    def _parse_header(self, raw_message: RawMessage) -> Message | None:
        """Parse the MSH segment alone, so that a NAK for an unparsable message can include its control id."""
        charset = raw_message.wide_charset or "latin-1"
        prefix = raw_message.payload[:_HEADER_BYTES].decode(charset, errors="replace")
        line = prefix.replace("\n", "\r").partition("\r")[0]
        with suppress(InvalidInputError):
            return Message(line.removeprefix(START_BYTE.decode()), charset)
        return None

    def _get_ack_mode(self, header: Message | None, source: str) -> AckMode:
        return read_ack_mode(header) if header and source not in self._original_mode_sources else ORIGINAL_MODE

    def handle_frame(self, frame: _Frame, address: str, size_error: RecordsTooLargeError | None = None) -> FrameResult:
        """`size_error` is the error from publishing the records that an earlier call returned for `frame`."""
        records: list[ProducerRecord] = []
        replies, is_unacknowledged = Acknowledgements(), False
        # Restore the frame bytes, so that `split_messages` detects a message truncated by the next start byte.
        is_wide = _is_wide_charset(frame.content) and not frame.is_truncated
        content = frame.content if is_wide else START_BYTE + frame.content + END_BYTE * (not frame.is_truncated)
        for raw_message in split_messages(content, self._registry.wide_charsets):
            header = self._parse_header(raw_message)
            source = header.get_value(header.header, 3) if header else ""
            mode = self._get_ack_mode(header, source)
            if frame.is_too_long:
                _record_refusal("too_long", address)
                reason = f"the message is over {self._settings.limits.message_bytes} bytes long (limits.message_bytes)"
                replies.add(header, mode, "R", reason)
                break
            if self._listener.senders is not None and source not in self._listener.senders:
                _record_refusal("sender_not_allowed", address)
                replies.add(header, mode, "R", "MSH-3 is not among listeners.mllp.senders")
                continue
            # Keyed by MSH-3, so that one sender's messages share a partition and stay in order.
            records.append(ProducerRecord(self._settings.topics.hl7, source.encode()[:200], raw_message.payload))
            is_unacknowledged |= not mode.acknowledges_success
            if size_error and len(records) - 1 in size_error.indexes:
                _record_refusal("too_long", address)
                replies.add(header, mode, "R", str(size_error))
                continue
            try:
                if read_message_type(tokenize_message(raw_message, self._registry))[0] != "ACK":
                    replies.add(header, mode, "A")
            except InvalidInputError as error:
                if not (raw_message.is_truncated or frame.is_truncated):
                    replies.add(header, mode, "E", f"kept in quarantine: {error}")
        return FrameResult(records, replies, is_unacknowledged)


class MllpServer:
    def __init__(self, settings: Settings, bus: Bus) -> None:
        self._settings = settings
        self._listener = settings.listeners.mllp
        self._frame_handler = FrameHandler(settings)
        self._publish = _GroupCommit(bus).publish
        self._tls = self._listener.tls.create_context(server=True) if self._listener.tls else None
        self._connection_count = 0
        self._socket = create_listening_socket(self._listener.host, self._listener.port, "listeners.mllp")
        self.port: int = self._socket.getsockname()[1]
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stop_event = asyncio.Event()
        self._thread = threading.Thread(target=self._run_event_loop, name="mllp", daemon=True)
        self._thread.start()

    def _run_event_loop(self) -> None:
        with self._runner:
            self._runner.run(self._serve_until_stopped())

    async def _serve_until_stopped(self) -> None:
        server = await asyncio.start_server(self._handle_connection, sock=self._socket)
        await self._stop_event.wait()
        server.close()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = (writer.get_extra_info("peername") or ("0.0.0.0",))[0]
        self._connection_count += 1
        try:
            if not self._listener.is_address_allowed(address):
                _record_refusal("address_not_allowed", address)
            elif self._connection_count > self._settings.limits.connections:
                _record_refusal("too_many_connections", address)
            elif await self._start_tls(writer, address):
                await self._serve_frames(reader, writer, address)
        except InvalidInputError as error:
            _record_refusal("not_mllp", address)
            replies = Acknowledgements()
            replies.add(None, ORIGINAL_MODE, "R", str(error))
            writer.write(replies.encode_frames())
        except UnavailableError as error:
            # Close without a NAK: interface engines dead-letter a rejected message, but resend an unacknowledged one.
            log.warning("the MLLP listener could not store a message; connection closed", cause=format_error(error))
            LISTENER_REJECTIONS.labels("mllp", "cannot_store").inc()
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            self._connection_count -= 1
            writer.close()

    async def _start_tls(self, writer: asyncio.StreamWriter, address: str) -> bool:
        """Return False if the handshake fails. `start_server(ssl=...)` would not report why."""
        try:
            if self._tls:
                await writer.start_tls(self._tls, ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_S)
        except ssl.SSLError as error:
            _record_refusal("tls", address, cause=format_network_error(error))
            return False
        return True

    async def _serve_frames(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, address: str) -> None:
        """Never wait for the sender to read: one that reads nothing would block both sides once the buffers fill."""
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        has_warned = False
        async for frame in read_frames(reader, self._settings.limits.message_bytes):
            is_reading = writer.transport.get_write_buffer_size() < _MAX_UNSENT_REPLY_BYTES
            reply = await self._process_frame(frame, address, is_sender_reading=is_reading)
            if is_reading:
                writer.write(reply)
            elif not has_warned:
                has_warned = True
                log.warning("an MLLP sender does not read its acknowledgements, so they are discarded", address=address)

    async def _process_frame(self, frame: _Frame, address: str, *, is_sender_reading: bool) -> bytes:
        if not frame.content.strip():
            return b""  # Some interface engines send empty frames as keepalives.
        records, replies, is_unacknowledged = self._frame_handler.handle_frame(frame, address)
        if records:
            publish = self._publish_with_retries if is_unacknowledged or not is_sender_reading else self._publish
            try:
                await publish(records)
            except RecordsTooLargeError as error:
                replies = self._frame_handler.handle_frame(frame, address, error).replies
        return replies.encode_frames()

    async def _publish_with_retries(self, records: list[ProducerRecord]) -> None:
        """A sender that expects no acknowledgement never resends, so TCP backpressure replaces the disconnect."""
        for failure_count in count(1):
            try:
                await self._publish(records)
                return
            except UnavailableError as error:
                FAILURES.labels("mllp").inc()
                if failure_count == 1:
                    log.warning("the MLLP listener could not store a message; retrying", cause=format_error(error))
            await asyncio.sleep(_PUBLISH_RETRY.get_delay_s(failure_count))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join(timeout=30)
