"""Image scores as a DICOM Comprehensive SR (TID 1500, Measurement Report), sent by C-STORE with the heat maps."""

from collections.abc import Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import (
    ComprehensiveSRStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
)
from pynetdicom import AE
from pynetdicom.association import Association

from tocsin.adapters.connection_probe import probe_connection
from tocsin.adapters.destinations.base import EventRejectedError, UnbatchedDestination
from tocsin.adapters.destinations.secondary_capture import build_secondary_captures
from tocsin.adapters.destinations.source_image import (
    build_source_image,
    can_reference_image,
    copy_identifiers,
    derive_uid,
)
from tocsin.adapters.dicom.header import OWN_MANUFACTURER
from tocsin.common.errors import RequestFailedError, UnavailableError
from tocsin.common.logging import format_network_error, log
from tocsin.config.connections import SrDestination
from tocsin.domain.records import DeliveryMetadata
from tocsin.store.outbox import OutboxRow
from tocsin_schemas.events import StudyEvent

_SERIES_NUMBER = 9900
_SCORE_CODE = Code("score", "99TOCSIN", "Model score")
_CHEST_RADIOGRAPH = Code("399208008", "SCT", "Plain chest X-ray")
_NO_UNITS = Code("1", "UCUM", "no units")
# C-STORE success, and the warning statuses with which the instance is still stored.
_STORED_STATUSES = (0x0000, 0x0001, 0xB000, 0xB006, 0xB007)
_DUPLICATE_INSTANCE_STATUS = 0x0111
_OUT_OF_RESOURCES_STATUSES = range(0xA700, 0xA800)


def build_structured_report(event: StudyEvent, metadata: DeliveryMetadata) -> Dataset:
    source_image, can_reference = build_source_image(event, metadata.dicom), can_reference_image(metadata.dicom)
    reference = sr.SourceImageForMeasurementGroup(source_image.SOPClassUID, source_image.SOPInstanceUID)
    algorithm = sr.AlgorithmIdentification(OWN_MANUFACTURER, event.model_version or "")
    groups = [
        sr.MeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(derive_uid(event.id, name), name),
            finding_type=Code(name, "99TOCSIN", name.replace("_", " ")),
            measurements=[sr.Measurement(_SCORE_CODE, score, _NO_UNITS, algorithm_id=algorithm)],
            source_images=[reference] if can_reference else None,
        )
        for name, score in event.findings.items()
    ]
    device = sr.DeviceObserverIdentifyingAttributes(derive_uid(OWN_MANUFACTURER), name=OWN_MANUFACTURER)
    observer = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
    report = sr.ComprehensiveSR(
        evidence=[source_image],
        content=sr.MeasurementReport(observer, _CHEST_RADIOGRAPH, groups),
        series_instance_uid=derive_uid("series", event.patient, event.study_uid),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=derive_uid(event.id),
        instance_number=1,
        manufacturer=OWN_MANUFACTURER,
        is_complete=True,
        record_evidence=False,
        series_description="Tocsin scores (preliminary)",
        specific_character_set="ISO_IR 192",
    )
    if not can_reference:
        report.pop("CurrentRequestedProcedureEvidenceSequence", None)
    copy_identifiers(report, metadata.dicom)
    return report


def _store_dataset(association: Association, dataset: Dataset) -> None:
    try:
        status = association.send_c_store(dataset).get("Status")
    except RuntimeError:
        status = None
    if status is None or status in _OUT_OF_RESOURCES_STATUSES:
        raise RequestFailedError("the archive sent no C-STORE response, or is out of resources (status 0xA7xx)")
    # A retry sends the instances that were stored before the failure again.
    if status not in (*_STORED_STATUSES, _DUPLICATE_INSTANCE_STATUS):
        raise EventRejectedError(f"the archive answered with status 0x{status:04X}")


class SrSender(UnbatchedDestination):
    def __init__(self, settings: SrDestination) -> None:
        self._settings = settings
        self._tls_args = (settings.tls.create_context(server=False), settings.host) if settings.tls else None
        self._entity = entity = AE(settings.calling_ae_title)
        for sop_class in (ComprehensiveSRStorage, SecondaryCaptureImageStorage)[: 1 + settings.heat_maps]:
            entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        entity.connection_timeout = entity.acse_timeout = settings.timeout_s
        entity.dimse_timeout = entity.network_timeout = settings.timeout_s

    def deliver(self, group: Sequence[OutboxRow]) -> None:
        (row,) = group
        event, settings = row.decode_event(), self._settings
        assert isinstance(event, StudyEvent)
        metadata = row.decode_metadata()
        report = build_structured_report(event, metadata)
        captures = build_secondary_captures(event, metadata) if settings.heat_maps else []
        try:
            association = self._entity.associate(
                settings.host, settings.port, ae_title=settings.ae_title, tls_args=self._tls_args
            )
        except OSError as error:
            raise UnavailableError(f"the archive cannot be reached ({format_network_error(error)})") from None
        accepted_classes = {context.abstract_syntax for context in association.accepted_contexts}
        try:
            if not association.is_established or ComprehensiveSRStorage not in accepted_classes:
                if self._tls_args and not association.is_established:
                    # pynetdicom does not report why a handshake failed.
                    probe_connection(settings.host, settings.port, self._tls_args[0], settings.timeout_s)
                raise UnavailableError(
                    "the archive cannot be reached, or accepts no Comprehensive SR from this AE title"
                )
            if captures and SecondaryCaptureImageStorage not in accepted_classes:
                log.warning("the archive accepts no Secondary Capture, so it gets no heat map; set heat_maps = false")
                captures = []
            for dataset in (report, *captures):
                _store_dataset(association, dataset)
        finally:
            association.release()
