"""Study references for image files."""

import hashlib
from pathlib import Path

from tocsin_schemas.events import StudyReference


def build_study_reference(path: Path, source: str = "", digest: str | None = None) -> bytes:
    if digest is None:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    reference = StudyReference(location=path.resolve().as_uri(), sha256=digest, source=source)
    return reference.model_dump_json(exclude_none=True).encode()
