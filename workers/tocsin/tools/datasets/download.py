"""Finds the files of a download, whether its archives are extracted or not."""

import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from tocsin.common.errors import SetupError

_ARCHIVE_SUFFIXES = (".tgz", ".tar.gz", ".tar")
_MAX_FILE_BYTES = 64 * 2**20


def list_download_files(paths: Sequence[Path]) -> list[Path]:
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    # macOS writes a "._" file of metadata beside each file.
    return [file for file in dict.fromkeys(files) if file.is_file() and not file.name.startswith("._")]


def _check_size(name: str, byte_count: int) -> None:
    if byte_count > _MAX_FILE_BYTES:
        raise SetupError(f"{name} has {byte_count} bytes, and the limit is {_MAX_FILE_BYTES}")


def _iterate_members(path: Path, is_selected: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path, "r|*") as archive:
            while member := archive.next():
                name = PurePosixPath(member.name).name
                if member.isfile() and not name.startswith("._") and is_selected(name):
                    _check_size(f"{name} in {path}", member.size)
                    file = archive.extractfile(member)
                    assert file
                    yield name, file.read()
                # TarFile keeps the header of every member that it has passed.
                archive.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, EOFError, zlib.error):
        raise SetupError(f"{path} is not a complete tar archive; download it again") from None


def iterate_contents(files: Sequence[Path], is_selected: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """Yield the base name and the content of each selected file or archive member. A repeated name is skipped."""
    seen_names: set[str] = set()

    def is_unseen_and_selected(name: str) -> bool:
        if name in seen_names or not is_selected(name):
            return False
        seen_names.add(name)
        return True

    for file in files:
        if file.name.lower().endswith(_ARCHIVE_SUFFIXES):
            yield from _iterate_members(file, is_unseen_and_selected)
        elif is_unseen_and_selected(file.name):
            _check_size(str(file), file.stat().st_size)
            yield file.name, file.read_bytes()
