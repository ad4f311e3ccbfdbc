"""Fetches and decodes a study's images, and records on the study why it must be retried or quarantined."""

import errno
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tocsin.adapters.dicom.decoder_pool import DecodedImage, DecoderPool, read_image
from tocsin.adapters.dicom.image_sources import ImageSources
from tocsin.common.clock import Clock
from tocsin.common.errors import InvalidInputError, UnavailableError
from tocsin.common.logging import format_error
from tocsin.config.settings import ImageSettings, Limits
from tocsin.pipeline.imaging.study import Study
from tocsin_models.imaging.preprocessing import Geometry

_INVALID_PATH_ERRNOS = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)

StudyFiles = tuple[Study, list[Path]]


class StudyLoader:
    def __init__(self, sources: ImageSources, settings: ImageSettings, limits: Limits, queue_clock: Clock) -> None:
        self._sources = sources
        self._file_timeout_s = settings.wait_s
        self._limits = limits
        self._queue_clock = queue_clock
        self._decoders = DecoderPool(limits, settings.decoders)

    def fetch_files(self, study: Study) -> list[Path]:
        """Return local paths. If there are none to read, set the retry or quarantine reason of `study`."""
        try:
            return self._sources.fetch_files(study.reference)
        except InvalidInputError as error:
            study.quarantine_reason = str(error)
        except FileNotFoundError:
            self._retry_or_quarantine(study, "the image is not at its location")
        except (OSError, UnavailableError) as error:
            if isinstance(error, OSError) and error.errno in _INVALID_PATH_ERRNOS:
                raise
            study.retry_reason = f"the image store cannot be read ({format_error(error)})"
        return []

    def decode_images(self, study_files: Sequence[StudyFiles], geometry: Geometry) -> None:
        """Set the `images` of each study, with pixels prepared for `geometry`."""
        results = iter(self._decoders.read_images([path for _, paths in study_files for path in paths], geometry))
        for study, paths in study_files:
            self._attach_images(study, [next(results) for _ in paths])

    def read_headers(self, study: Study, paths: Sequence[Path]) -> None:
        """Set `study.images` without decoding pixels."""
        self._attach_images(study, [self._read_header(path) for path in paths])

    def _read_header(self, path: Path) -> DecodedImage | OSError:
        try:
            return read_image(path, self._limits, None)
        except OSError as error:
            return error

    def _attach_images(self, study: Study, results: Sequence[DecodedImage | OSError]) -> None:
        images = [image for image in results if isinstance(image, DecodedImage)]
        expected_sha256 = (study.reference.sha256 or "").lower()
        study.images = []
        if len(images) < len(results):
            study.retry_reason = "the image store cannot be read"
        elif expected_sha256 and len(images) == 1 and images[0].sha256 not in (expected_sha256, ""):
            # The sender may still be writing the file.
            self._retry_or_quarantine(study, "the image does not have the SHA-256 that its reference gives")
        elif images and not any(image.header for image in images):
            study.quarantine_reason = images[0].error or "a PNG or JPEG names no patient; send DICOM"
        else:
            study.images = [
                replace(image, prepared=None) if image.header.is_own_output else image
                for image in images
                if image.header
            ]

    def _retry_or_quarantine(self, study: Study, reason: str) -> None:
        if self._queue_clock.now() - study.item.queued_at < self._file_timeout_s:
            study.retry_reason = reason
        else:
            study.quarantine_reason = reason

    def close(self) -> None:
        self._decoders.close()
