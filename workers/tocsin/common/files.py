"""Expands directories among a command's arguments."""

import os
from collections.abc import Sequence
from pathlib import Path

from tocsin.common.errors import SetupError

_IGNORED_FILE_NAMES = ("thumbs.db", "desktop.ini", "dicomdir")


def _raise_read_error(error: OSError) -> None:
    raise SetupError(f"cannot read {error.filename}: {error.strerror}")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by its files, recursively and sorted by path."""
    files = []
    for path in paths:
        if not path.exists():
            raise SetupError(f"no such file or directory: {path}")
        if not path.is_dir():
            files.append(path)
            continue
        directory_files = []
        for directory, subdirectories, names in os.walk(path, onerror=_raise_read_error):
            subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__MACOSX"))]
            directory_files += [
                Path(directory, name)
                for name in names
                if not name.startswith(".") and name.lower() not in _IGNORED_FILE_NAMES
            ]
        files += sorted(directory_files)
    return files
