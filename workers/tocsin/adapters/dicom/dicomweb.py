"""Fetches a study's radiographs from a DICOMweb server (QIDO-RS, then WADO-RS)."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from tocsin.adapters.dicom.header import RADIOGRAPH_MODALITIES
from tocsin.adapters.dicom.multipart import extract_first_part
from tocsin.adapters.http_client import create_http_client
from tocsin.adapters.http_errors import (
    PeerUnreachableError,
    ResponseTimeoutError,
    build_status_error,
    translate_http_errors,
)
from tocsin.common.errors import InvalidInputError, RequestFailedError, TocsinError, UnavailableError
from tocsin.common.retry import RetryPolicy
from tocsin.config.connections import HttpPeer
from tocsin_schemas.events import StudyReference

_UID = r"[0-9]+(?:\.[0-9]+)*"
_RESOURCE = re.compile(rf"(?:/studies/({_UID})(?:/series/({_UID})(?:/instances/({_UID}))?)?)?/?")
_SERIES_UID_TAG, _INSTANCE_UID_TAG, _MODALITY_TAG = "0020000E", "00080018", "00080060"
_MAX_INSTANCES = 5000
_ENVELOPE_BYTES = 4096
_PEER_NAME = "the DICOMweb server"
_SERVER_BACKOFF_S = 5
_SUSPENSION_RETRY = RetryPolicy((0, 300))
_MAX_REFUSALS = 3
# About 2.5 minutes of the work queue's retries, since an archive may fail a study while it is still storing it.
_MAX_SERVER_ERRORS = 10
_MAX_TRACKED_STUDIES = 10_000
# These concern the credentials or the server's load, never one study.
_TRANSIENT_CLIENT_ERRORS = (401, 407, 408, 429)
_INSTANCE_MEDIA_TYPE = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class StudyDownloadError(TocsinError):
    """The server keeps failing one study and serves others. This is no outage, so the study is dead-lettered."""


class _RequestRefusedError(RequestFailedError):
    """A 4xx status, which may apply to one study or to every request."""


@dataclass
class _StudyFailures:
    attributed_count: int = 0
    """The number of failures between which the server served another study."""
    download_count: int | None = None
    """The server's download count at the latest attributed failure."""
    suspension_count: int = 0
    """The number of failures that suspended all requests."""
    retry_time: float = 0.0
    reason: str = ""

    @property
    def is_exhausted(self) -> bool:
        return self.attributed_count >= _MAX_SERVER_ERRORS


def _get_tag_value(attributes: dict[str, Any], tag: str) -> str:
    return str(next(iter(attributes.get(tag, {}).get("Value") or ()), ""))


class DicomWebClient:
    def __init__(self, peer: HttpPeer, max_bytes: int) -> None:
        self._root = str(peer.url).rstrip("/")
        self._client = create_http_client(peer)
        self._max_bytes = max_bytes
        self._retry_at, self._suspension_reason = 0.0, ""
        self._download_count = 0
        self._latest_instance_path = self._probe_path = ""
        self._failures: dict[str, _StudyFailures] = {}

    def has_location(self, location: str) -> bool:
        """Whether `location` is the root, or a study, series or instance under it. Requests use only its UIDs."""
        return location.startswith(self._root) and bool(_RESOURCE.fullmatch(location, len(self._root)))

    def _get_resource(self, path: str, accept: str, **query: int | str) -> tuple[bytes, str]:
        try:
            with (
                translate_http_errors(_PEER_NAME),
                self._client.stream("GET", self._root + path, headers={"Accept": accept}, params=query) as response,
            ):
                return self._read_body(response), response.headers.get("Content-Type", "")
        except UnavailableError as error:
            # Circuit breaker: otherwise each pending study would wait out the timeout of an unresponsive server.
            is_unresponsive = isinstance(error, PeerUnreachableError | ResponseTimeoutError)
            self._retry_at = time.monotonic() + (_SERVER_BACKOFF_S if is_unresponsive else error.retry_after_s)
            self._suspension_reason = str(error)
            raise

    @property
    def _is_suspended(self) -> bool:
        return time.monotonic() < self._retry_at

    def _read_body(self, response: httpx.Response) -> bytes:
        if response.status_code in (204, 404, 410):
            raise FileNotFoundError
        if response.status_code in _TRANSIENT_CLIENT_ERRORS:
            raise build_status_error(UnavailableError, _PEER_NAME, response)
        if not response.is_success:
            error_type = _RequestRefusedError if response.is_client_error else RequestFailedError
            raise build_status_error(error_type, _PEER_NAME, response)
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > self._max_bytes + _ENVELOPE_BYTES:
                raise InvalidInputError(f"the file is over {self._max_bytes} bytes long (limits.image_bytes)")
        return bytes(body)

    def _search_instances(self, scope: str) -> dict[tuple[str, str], str]:
        """Return the modality by series and instance UID. Servers may limit a page, so page until nothing is new."""
        modalities: dict[tuple[str, str], str] = {}
        while len(modalities) < _MAX_INSTANCES:
            previous_count = len(modalities)
            try:
                body, _ = self._get_resource(
                    f"{scope}/instances", "application/dicom+json", includefield=_MODALITY_TAG, offset=previous_count
                )
                for attributes in json.loads(body):
                    uids = _get_tag_value(attributes, _SERIES_UID_TAG), _get_tag_value(attributes, _INSTANCE_UID_TAG)
                    modalities[uids] = _get_tag_value(attributes, _MODALITY_TAG)
            except FileNotFoundError:
                break
            except (ValueError, AttributeError, TypeError):
                raise RequestFailedError("the DICOMweb server's answer to a search is not DICOM JSON") from None
            if len(modalities) == previous_count:
                break
        return modalities

    def _retrieve_instance(self, study: str, series: str, instance: str) -> bytes:
        if not all(re.fullmatch(_UID, uid) for uid in (series, instance)):
            raise InvalidInputError("the DICOMweb server lists an image whose UID is not valid")
        path = f"/studies/{study}/series/{series}/instances/{instance}"
        body, content_type = self._get_resource(path, _INSTANCE_MEDIA_TYPE)
        self._latest_instance_path = path
        return extract_first_part(body, content_type)

    def fetch_instances(self, reference: StudyReference) -> Iterator[bytes]:
        """Yield the content of each instance. Raises FileNotFoundError if the server does not have the study yet.

        While the server serves other studies, raises InvalidInputError after `_MAX_REFUSALS` 4xx statuses, and
        StudyDownloadError after `_MAX_SERVER_ERRORS` other failures.
        """
        url_match = _RESOURCE.fullmatch(reference.location, len(self._root))
        assert url_match
        reference_uids = (reference.study_uid, reference.series_uid, reference.sop_uid)
        study, series, instance = (
            url_uid or reference_uid for url_uid, reference_uid in zip(url_match.groups(), reference_uids, strict=True)
        )
        if not study:
            raise InvalidInputError("a reference to a DICOMweb server needs a study_uid")
        failures = self._failures.get(study, _StudyFailures())
        if self._is_suspended:
            if failures.is_exhausted:
                raise StudyDownloadError(failures.reason)
            raise UnavailableError(self._suspension_reason)
        if time.monotonic() < failures.retry_time and not failures.is_exhausted:
            raise UnavailableError("the DICOMweb server failed repeatedly on this study")
        try:
            yield from self._download_instances(study, series, instance)
        except RequestFailedError as error:
            self._record_failure(study, error)
            raise
        self._download_count += 1
        self._probe_path = self._latest_instance_path
        self._failures.pop(study, None)

    def _probe_server(self) -> bool:
        """Whether the latest downloaded study can still be retrieved. A search can succeed with the storage down."""
        if self._probe_path and not self._is_suspended:
            with suppress(UnavailableError, FileNotFoundError, InvalidInputError):
                self._get_resource(self._probe_path, _INSTANCE_MEDIA_TYPE)
                return True
        return False

    def _record_failure(self, study: str, error: RequestFailedError) -> None:
        failures = self._failures.setdefault(study, _StudyFailures())
        if len(self._failures) > _MAX_TRACKED_STUDIES:
            del self._failures[next(iter(self._failures))]
        if self._is_suspended:
            # A study that always suspends all requests would starve those queued behind it.
            failures.suspension_count += 1
            failures.retry_time = time.monotonic() + _SUSPENSION_RETRY.get_delay_s(failures.suspension_count)
        is_refusal = isinstance(error, _RequestRefusedError)
        if failures.download_count != self._download_count or (not is_refusal and self._probe_server()):
            failures.download_count = self._download_count
            failures.attributed_count += 1
        failures.reason = f"{error} for this study, and serves other studies"
        if is_refusal and failures.attributed_count >= _MAX_REFUSALS:
            raise InvalidInputError(failures.reason) from None
        if failures.is_exhausted:
            raise StudyDownloadError(failures.reason) from None

    def _download_instances(self, study: str, series: str | None, instance: str | None) -> Iterator[bytes]:
        if series and instance:
            yield self._retrieve_instance(study, series, instance)
            return
        modalities = self._search_instances(f"/studies/{study}/series/{series}" if series else f"/studies/{study}")
        requested = [uids for uids in sorted(modalities) if instance in (None, uids[1])]
        if not requested:
            raise FileNotFoundError
        # If no instance is a radiograph, one instance is enough to report why the study is not scored.
        for listed_series, listed_instance in [
            uids for uids in requested if modalities[uids] in RADIOGRAPH_MODALITIES
        ] or requested[:1]:
            yield self._retrieve_instance(study, listed_series or series or "", listed_instance)
