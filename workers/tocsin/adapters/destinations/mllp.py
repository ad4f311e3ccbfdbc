"""Sends ORU messages over MLLP, and waits for the acknowledgement of each."""

import socket
import time
from collections.abc import Sequence

from tocsin.adapters.destinations.base import EventRejectedError, UnbatchedDestination
from tocsin.adapters.destinations.oru import build_oru_message, compute_control_id
from tocsin.adapters.hl7.framing import END_BYTE, frame_message, split_messages
from tocsin.adapters.hl7.tokenizer import Message
from tocsin.common.errors import InvalidInputError, RequestFailedError, UnavailableError
from tocsin.common.logging import format_network_error
from tocsin.config.connections import OruDestination
from tocsin.store.outbox import OutboxRow
from tocsin_schemas.events import AlertEvent, StudyEvent

_MAX_REPLY_BYTES = 2**20
_NEGATIVE_CODES = ("AE", "AR", "CE", "CR")


class OruSender(UnbatchedDestination):
    def __init__(self, settings: OruDestination) -> None:
        self._settings = settings
        self._tls_context = settings.tls.create_context(server=False) if settings.tls else None
        self._socket: socket.socket | None = None
        self._receive_buffer = b""

    def _connect(self) -> socket.socket:
        host, port = self._settings.host, self._settings.port
        try:
            connection = socket.create_connection((host, port), self._settings.timeout_s)
            return self._tls_context.wrap_socket(connection, server_hostname=host) if self._tls_context else connection
        except OSError as error:
            raise UnavailableError(f"the receiver cannot be reached ({format_network_error(error)})") from None

    def _read_acknowledgement(self, connection: socket.socket, deadline: float) -> tuple[str, str]:
        """Return MSA-1 and MSA-2 of the next reply."""
        while END_BYTE not in self._receive_buffer:
            if (remaining_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(remaining_s)
            chunk = connection.recv(2**16)
            if not chunk or len(self._receive_buffer) > _MAX_REPLY_BYTES:
                raise ConnectionError
            self._receive_buffer += chunk
        reply, _, self._receive_buffer = self._receive_buffer.partition(END_BYTE)
        message = Message(split_messages(reply + END_BYTE)[0].payload.decode("latin-1"))
        return message.get_value(message.find_segment("MSA"), 1), message.get_value(message.find_segment("MSA"), 2)

    def _exchange_message(self, connection: socket.socket, frame: bytes, control_id: str) -> str:
        """Return MSA-1. Replies with another MSA-2 are late or duplicate acknowledgements of earlier messages."""
        connection.settimeout(self._settings.timeout_s)
        connection.sendall(frame)
        deadline = time.monotonic() + self._settings.timeout_s
        while True:
            code, acknowledged_id = self._read_acknowledgement(connection, deadline)
            # A receiver that cannot parse a message cannot repeat its control id.
            if acknowledged_id == control_id or (not acknowledged_id and code in _NEGATIVE_CODES):
                return code

    def _send_frame(self, frame: bytes, control_id: str) -> str:
        """Return MSA-1. Many receivers close after each ACK or when idle, so a reused connection gets one retry."""
        is_reused = self._socket is not None
        self._socket = self._socket or self._connect()
        try:
            return self._exchange_message(self._socket, frame, control_id)
        except (OSError, InvalidInputError) as error:
            self.close()
            if not is_reused or isinstance(error, TimeoutError | InvalidInputError):
                cause = format_network_error(error)
                raise RequestFailedError(f"received no ACK with this message's control id in MSA-2 ({cause})") from None
        return self._send_frame(frame, control_id)

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        (row,) = group
        event = row.decode_event()
        assert isinstance(event, AlertEvent | StudyEvent)
        frame = frame_message(build_oru_message(event, row.decode_metadata(), self._settings).encode())
        code = self._send_frame(frame, compute_control_id(event.id))
        if code in ("AA", "CA"):
            return
        # The resend has the same control id, so no further reply to this attempt may be read as its answer.
        self.close()
        # Only AE concerns the content. The others also mean that the receiver is down, or rejects every message.
        error_type = RequestFailedError if code in ("AR", "CE", "CR") else EventRejectedError
        raise error_type(f"the receiver answered {code if code in _NEGATIVE_CODES else 'with an unknown code'}")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._receive_buffer = None, b""
