"""Resolves study references to local files. A location outside the configured sources is rejected."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tocsin.adapters.dicom.dicomweb import DicomWebClient
from tocsin.common.errors import InvalidInputError
from tocsin.config.settings import Settings
from tocsin_schemas.events import StudyReference

_MAX_FILES = 5000


def _fsync_directory(directory: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class ImageSources:
    def __init__(self, settings: Settings, extra_directories: Sequence[Path] = ()) -> None:
        images = settings.images
        self._inbox = images.inbox.resolve()
        self._synced_directories: set[Path] = set()
        self._roots = {self._inbox, *(path.resolve() for path in (*images.folders, *extra_directories))}
        self._servers = [DicomWebClient(peer, settings.limits.image_bytes) for peer in images.dicomweb]

    def is_allowed_path(self, path: Path) -> bool:
        resolved = path.resolve()
        return not self._roots.isdisjoint((resolved, *resolved.parents))

    def _resolve_allowed_path(self, path: Path) -> Path:
        if not self.is_allowed_path(path):
            raise InvalidInputError("the location is outside the configured image stores (images.folders)")
        return path.resolve()

    def fetch_files(self, reference: StudyReference) -> list[Path]:
        """Return the files that `reference` names. DICOMweb instances are downloaded to the inbox.

        Raises FileNotFoundError if there are none yet, and InvalidInputError if the location is not allowed.
        """
        for server in self._servers:
            if server.has_location(reference.location):
                return [self.save_to_inbox(content) for content in server.fetch_instances(reference)]
        return self.list_local_files(reference)

    def list_local_files(self, reference: StudyReference) -> list[Path]:
        """Like `fetch_files`, but a DICOMweb location is not allowed."""
        try:
            url = urlsplit(reference.location)
            if url.scheme in ("http", "https"):
                raise InvalidInputError("the location is outside the configured image stores (images.dicomweb)")
            is_file_url = url.scheme == "file" and url.netloc in ("", "localhost")
            path = self._resolve_allowed_path(Path(url2pathname(url.path) if is_file_url else reference.location))
        except ValueError:
            raise InvalidInputError("the location is not a valid path or URL") from None
        if path.is_file():
            return [path]
        files = sorted(file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
        if not files:
            raise FileNotFoundError
        if len(files) > _MAX_FILES:
            raise InvalidInputError(f"the directory has more than {_MAX_FILES} files; point at one study")
        return [self._resolve_allowed_path(file) for file in files]

    def save_to_inbox(self, content: bytes) -> Path:
        """Write `content` atomically to the inbox, named by its SHA-256. The file and its directory are fsynced."""
        digest = hashlib.sha256(content).hexdigest()
        shard_directory = self._inbox / digest[:2]
        self._inbox.mkdir(mode=0o700, parents=True, exist_ok=True)
        shard_directory.mkdir(mode=0o700, exist_ok=True)
        descriptor, temporary_path = tempfile.mkstemp(dir=shard_directory, prefix=".")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            path = Path(temporary_path).replace(shard_directory / f"{digest}.dcm")
        finally:
            Path(temporary_path).unlink(missing_ok=True)
        _fsync_directory(shard_directory)
        if shard_directory not in self._synced_directories:
            _fsync_directory(self._inbox)
            self._synced_directories.add(shard_directory)
        return path
