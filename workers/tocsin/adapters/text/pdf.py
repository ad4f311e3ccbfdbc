"""PDF to plain text. It runs in a subprocess, because a corrupt file can crash or hang PDFium."""

import faulthandler
import re
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import TYPE_CHECKING

from tocsin.common.subprocesses import create_process_pool, initialize_subprocess
from tocsin.domain.patients.facts import UnreadReason

if TYPE_CHECKING:
    from pypdfium2 import PdfPage

MAX_PAGE_COUNT = 200
_TIMEOUT_S = 5
_MAX_MEMORY_BYTES = 2**30
# A scanned page often has a printed header or a fax stamp.
_MAX_STAMP_CHARACTERS = 200
_MIN_SCAN_COVERAGE = 0.4
_UNMAPPED_GLYPH = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_MAX_UNMAPPED_FRACTION = 0.2

_PdfText = tuple[str, UnreadReason | None]


def _is_scanned(page: "PdfPage", text: str) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    if len(text) > _MAX_STAMP_CHARACTERS:
        return False
    bounds = [image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE])]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(area > _MIN_SCAN_COVERAGE * page.get_width() * page.get_height() or (bounds and not text))


def _read_pages(content: bytes, max_characters: int) -> _PdfText:
    from pypdfium2 import PdfDocument

    texts, character_count, reason = [], 0, None
    with PdfDocument(content) as document:
        if len(document) > MAX_PAGE_COUNT:
            return "", UnreadReason.TOO_LARGE
        for page in document:
            # PDFium replaces a hyphen at the end of a line, and the line break, with one of these.
            text = re.sub(r"[\x02\ufffe]", "-\n", page.get_textpage().get_text_range()).strip()
            if (character_count := character_count + len(text)) > max_characters:
                return "", UnreadReason.TOO_LARGE
            if len(_UNMAPPED_GLYPH.findall(text)) > _MAX_UNMAPPED_FRACTION * len(text):
                text, reason = "", UnreadReason.DAMAGED
            elif _is_scanned(page, text):
                reason = UnreadReason.SCANNED
            texts.append(text)
            page.close()
    text = "\n\n".join(filter(None, texts))
    return text, reason or (None if text else UnreadReason.SCANNED)


def _read_with_timeout(content: bytes, max_characters: int, timeout_s: float) -> _PdfText:
    from pypdfium2 import PdfiumError
    from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY

    faulthandler.dump_traceback_later(timeout_s, exit=True)
    try:
        return _read_pages(content, max_characters)
    except PdfiumError as error:
        is_encrypted = error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY)
        return "", UnreadReason.ENCRYPTED if is_encrypted else UnreadReason.DAMAGED
    except MemoryError:
        return "", UnreadReason.TOO_LARGE
    finally:
        faulthandler.cancel_dump_traceback_later()


def _initialize_reader() -> None:
    initialize_subprocess()
    if sys.platform == "linux":
        import resource

        # A small compressed stream can inflate to gigabytes.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))


class _PdfReader:
    """Starts its subprocess on first use, and again after a crash."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None

    def _start(self) -> ProcessPoolExecutor:
        self._pool = create_process_pool(1, _initialize_reader)
        return self._pool

    def convert(self, content: bytes, max_characters: int) -> _PdfText:
        """Return the text, and the reason if any page was not read. Blocks for up to `_TIMEOUT_S` after startup."""
        task = partial(_read_with_timeout, content, max_characters, _TIMEOUT_S)
        with self._lock:
            try:
                future = (self._pool or self._start()).submit(task)
            except BrokenProcessPool:
                future = self._start().submit(task)
            try:
                return future.result()
            except BrokenProcessPool:
                self._pool = None
                return "", UnreadReason.DAMAGED


convert_pdf = _PdfReader().convert
