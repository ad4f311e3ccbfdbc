"""The C-STORE listener. It acknowledges a radiograph only after it is on disk and its reference is on the bus."""

import io
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from pynetdicom import AE, AllStoragePresentationContexts, _config, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from tocsin.adapters.bus.base import Bus, ProducerRecord, RecordsTooLargeError
from tocsin.adapters.dicom.header import read_dataset
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.adapters.dicom.pixels import list_decodable_syntaxes
from tocsin.adapters.dicom.references import build_study_reference
from tocsin.adapters.dicom.scope import RADIOGRAPH_CLASSES, is_radiograph
from tocsin.common.errors import InvalidInputError, UnavailableError
from tocsin.common.logging import format_error, log
from tocsin.common.metrics import IMAGES, LISTENER_REJECTIONS
from tocsin.config.connections import build_listen_error
from tocsin.config.settings import Settings

_SUCCESS, _PROCESSING_FAILURE, _OUT_OF_RESOURCES = 0x0000, 0x0110, 0xA700
_HANDSHAKE_TIMEOUT_S = 10
_MAX_PDU_BYTES = 2**20
_COMMAND_BYTES = 2**16

_config.LOG_HANDLER_LEVEL = "none"


class _SharedContexts(list[PresentationContext]):
    """Skips pynetdicom's deep copy of 170 read-only contexts per association, which costs more than a C-STORE."""

    def __deepcopy__(self, _: object) -> list[PresentationContext]:
        return list(self)


class _Server(ThreadedAssociationServer):
    is_address_allowed: Callable[[str], bool]
    tls: ssl.SSLContext | None
    daemon_threads = True

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (is_allowed := self.is_address_allowed(client_address[0])):
            _record_refusal("address_not_allowed", client_address[0])
        return is_allowed

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            # pynetdicom's own TLS handshake runs in the accept thread, where one idle peer would block all others.
            request.settimeout(_HANDSHAKE_TIMEOUT_S)
            request = self.tls.wrap_socket(request, server_side=True)
            request.settimeout(None)
        super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        _record_refusal("handshake_failed", client_address[0])


def _record_refusal(reason: str, address: str) -> None:
    LISTENER_REJECTIONS.labels("dicom", reason).inc()
    log.warning("the DICOM listener refused a sender", reason=reason, address=address)


def _report_refused_syntaxes(event: evt.Event) -> None:
    """Record a sender that offers a radiograph only in refused transfer syntaxes, since it can send no such image."""
    refused_classes = {context.abstract_syntax for context in event.assoc.rejected_contexts}
    refused_classes -= {context.abstract_syntax for context in event.assoc.accepted_contexts}
    if not refused_classes.isdisjoint(RADIOGRAPH_CLASSES):
        _record_refusal("transfer_syntax_not_supported", event.assoc.requestor.address)


def _may_be_radiograph(content: bytes, max_bytes: int) -> bool:
    try:
        return is_radiograph(read_dataset(io.BytesIO(content), max_bytes))
    except InvalidInputError:
        return True  # The imaging stage quarantines it, with the reason.


class StoreServer:
    def __init__(self, settings: Settings, bus: Bus) -> None:
        self._settings = settings
        self._bus = bus
        self._image_sources = ImageSources(settings)
        self._received_bytes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        listener = settings.listeners.dicom
        self._entity = entity = AE(listener.ae_title)
        entity.maximum_associations = settings.limits.connections
        entity.maximum_pdu_size = _MAX_PDU_BYTES
        entity.require_called_aet = True
        if listener.senders is not None:
            # pynetdicom treats an empty list as "allow every AE title".
            entity.require_calling_aet = list(listener.senders) or ["NOBODY AT ALL"]
        entity.add_supported_context(Verification)
        transfer_syntaxes: list[str] = [*list_decodable_syntaxes()]
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(str(context.abstract_syntax), transfer_syntaxes)
        handlers: list[Any] = [
            (evt.EVT_C_STORE, self._handle_store),
            (evt.EVT_DATA_RECV, self._enforce_size_limit),
            (evt.EVT_ACCEPTED, _report_refused_syntaxes),
            (evt.EVT_REJECTED, lambda event: _record_refusal("association_rejected", event.assoc.requestor.address)),
        ]
        tls = listener.tls.create_context(server=True) if listener.tls else None
        try:
            self._server = entity.make_server(
                (listener.host, listener.port),
                contexts=_SharedContexts(entity.supported_contexts),
                evt_handlers=handlers,
                server_class=_Server,
            )
        except OSError as error:
            raise build_listen_error(listener.host, listener.port, "listeners.dicom", error) from None
        assert isinstance(self._server, _Server)
        self._server.is_address_allowed, self._server.tls = listener.is_address_allowed, tls
        self.port: int = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, name="dicom", daemon=True).start()

    def _enforce_size_limit(self, event: evt.Event) -> None:
        """Abort an association whose object exceeds `limits.image_bytes`: pynetdicom buffers each object in memory."""
        max_bytes = self._settings.limits.image_bytes
        previous_bytes = self._received_bytes.get(event.assoc, 0)
        self._received_bytes[event.assoc] = total_bytes = previous_bytes + len(event.data)
        if previous_bytes <= 1.01 * max_bytes + _COMMAND_BYTES < total_bytes:
            _record_refusal("too_long", event.assoc.requestor.address)
            event.assoc.abort(block=False)

    def _handle_store(self, event: evt.Event) -> int:
        self._received_bytes[event.assoc] = 0
        source, content = event.assoc.requestor.ae_title.strip(), event.encoded_dataset()
        if not _may_be_radiograph(content, self._settings.limits.image_bytes):
            # After a failure status, a router retries the object, and the chest X-rays in its queue wait behind it.
            IMAGES.labels("discarded").inc()
            return _SUCCESS
        try:
            path = self._image_sources.save_to_inbox(content)
            reference = build_study_reference(path, source, digest=path.stem)
            self._bus.publish([ProducerRecord(self._settings.topics.studies, source.encode(), reference)])
        except RecordsTooLargeError:
            # Senders retry after "out of resources", which cannot succeed here.
            _record_refusal("too_long", event.assoc.requestor.address)
            return _PROCESSING_FAILURE
        except (OSError, UnavailableError) as error:
            log.warning("the DICOM listener could not store an image", cause=format_error(error))
            LISTENER_REJECTIONS.labels("dicom", "cannot_store").inc()
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def close(self) -> None:
        # AssociationServer.shutdown works only for a server that AE.start_server created.
        socketserver.BaseServer.shutdown(self._server)
        self._server.server_close()
        self._entity.shutdown()
