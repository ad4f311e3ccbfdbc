"""Small deflated files that expand to far more than `limits.image_bytes`."""

import io
import struct
import tracemalloc
import zlib
from contextlib import closing, contextmanager

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom import AE, _config

from tests.support import images
from tests.support.commands import run_cli
from tests.workers.adapters.dicom.test_peers import ingest_references, read_references
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.dicom.decoder_pool import DecoderPool, decode_full_resolution, read_image
from tocsin.adapters.dicom.header import extract_header, read_dataset
from tocsin.adapters.dicom.listener import StoreServer
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Limits, Settings
from tocsin.pipeline.intake.files import read_inputs

MIB = 2**20
EMPTY_ITEM = struct.pack("<HHI", 0xFFFE, 0xE000, 0)


def build_deflated(pixels=None, **tags):
    dataset = images.build_dataset(pixels, **tags)
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    return images.encode_dataset(dataset)


def build_with_element(tag, vr, chunks, length=None):
    """Return a deflated file whose last element has `chunks` as its value, without joining them in memory."""
    content = build_deflated(np.zeros((2, 2), np.uint16), PixelData=None)
    start = 144 + struct.unpack_from("<I", content, 140)[0]
    element = struct.pack("<HH2sHI", *divmod(tag, 2**16), vr, 0, length or sum(map(len, chunks)))
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    parts = [zlib.decompress(content[start:], -zlib.MAX_WBITS), element, *chunks]
    return content[:start] + b"".join(map(deflater.compress, parts)) + deflater.flush()


@contextmanager
def assert_peak_below(max_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def oversized_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("deflated") / "oversized.dcm"
    path.write_bytes(build_with_element(0x7FE00010, b"OW", [bytes(MIB)] * 300))
    return path


def test_every_reader_refuses_an_oversized_file_without_inflating_it_whole(oversized_path):
    with assert_peak_below(80 * MIB):
        for geometry in (None, images.GEOMETRY):
            assert "limits.image_bytes" in read_image(oversized_path, Limits(), geometry).error
        with pytest.raises(InvalidInputError, match=r"limits\.image_bytes"):
            decode_full_resolution(oversized_path.read_bytes(), Limits())
        (entry,) = read_inputs([oversized_path], SenderRegistry(Settings()))
    assert entry.outcome == "quarantined" and "limits.image_bytes" in entry.reason
    with closing(DecoderPool(Limits(), 1)) as pool:
        assert "limits.image_bytes" in pool.read_images([oversized_path], images.GEOMETRY)[0].error


def test_inspect_names_the_limit(oversized_path):
    assert "limits.image_bytes" in run_cli("inspect", oversized_path, "--json").stdout


def test_oversized_file_from_c_store_is_quarantined(oversized_path, harness, monkeypatch):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    settings = Settings(listeners={"dicom": {"port": 0}}, images={"inbox": harness.directory})
    bus, entity = DatabaseBus(harness.database), AE("PACS")
    entity.add_requested_context(images.build_dataset().SOPClassUID, DeflatedExplicitVRLittleEndian)
    with closing(StoreServer(settings, bus)) as server, assert_peak_below(80 * MIB):
        association = entity.associate("127.0.0.1", server.port, ae_title="TOCSIN")
        assert association.send_c_store(oversized_path).Status == 0
        association.release()
    ingest_references(harness, *read_references(harness))
    (reason,) = harness.quarantine_reasons
    assert "when inflated (limits.image_bytes)" in reason


def test_header_of_a_file_within_the_limit_is_read_without_its_pixels(oversized_path):
    with assert_peak_below(80 * MIB):
        assert read_image(oversized_path, Limits(image_bytes=301 * MIB), None).header.patient_id == "1"


def test_deflated_header_matches_pydicom():
    content = build_deflated(SpecificCharacterSet="ISO_IR 192", PatientName="山田^太郎")
    header = extract_header(read_dataset(io.BytesIO(content)))
    assert header == extract_header(dcmread(io.BytesIO(content))) and header.person.name == "山田, 太郎"


@pytest.mark.parametrize(
    ("vr", "chunk", "length", "expected"),
    [(b"SQ", EMPTY_ITEM * (MIB // 8), 2**32 - 1, "too many elements"), (b"OB", bytes(MIB), None, "header is over")],
    ids=["items", "bytes"],
)
def test_oversized_header_is_refused(vr, chunk, length, expected):
    content = build_with_element(0x00540220, vr, [chunk] * 40, length)
    with pytest.raises(InvalidInputError, match=expected):
        read_dataset(io.BytesIO(content))


def test_long_sequence_is_not_parsed_on_access():
    content = build_with_element(0x00540220, b"SQ", [EMPTY_ITEM * (MIB // 8)] * 2)
    with assert_peak_below(20 * MIB):
        assert extract_header(read_dataset(io.BytesIO(content))).view == "PA"
