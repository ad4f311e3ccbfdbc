"""What the C-STORE listener negotiates and keeps, with DCMTK and Orthanc as senders."""

import json
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from prometheus_client import REGISTRY
from pydicom import dcmread, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES

from tests.support.images import GEOMETRY, build_dicom
from tests.support.peers import find_executable, run_in_network_namespace
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.adapters.dicom.decoder_pool import read_image
from tocsin.adapters.dicom.listener import StoreServer
from tocsin.config.settings import Limits, Settings


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "inbox"


@pytest.fixture
def port(harness, inbox):
    settings = Settings(listeners={"dicom": {"port": 0}}, images={"inbox": inbox})
    with closing(StoreServer(settings, DatabaseBus(harness.database))) as server:
        yield server.port


def run_dcmtk(name, *arguments):
    return subprocess.run([find_executable(name, "dcmtk"), *map(str, arguments)], capture_output=True, timeout=60)


def negotiate_syntaxes(port, *proposals):
    entity = AE()
    for syntaxes in proposals:
        entity.add_requested_context(uid.ComputedRadiographyImageStorage, syntaxes)
    association = entity.associate("127.0.0.1", port, ae_title="TOCSIN")
    accepted_syntaxes = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    return accepted_syntaxes


def test_only_decodable_syntaxes_are_accepted_and_lossless_ones_are_preferred(port):
    accepted_syntaxes = negotiate_syntaxes(port, *ALL_TRANSFER_SYNTAXES)
    assert {uid.JPEGLosslessSV1, uid.JPEG2000, uid.HTJ2KLossless, uid.ExplicitVRBigEndian} <= set(accepted_syntaxes)
    assert {uid.JPEGExtended12Bit, uid.MPEG2MPML, uid.JPEG2000MC, uid.JPIPHTJ2KReferenced}.isdisjoint(accepted_syntaxes)
    assert negotiate_syntaxes(port, [uid.JPEGBaseline8Bit, uid.JPEGLSLossless]) == [uid.JPEGLSLossless]


@pytest.mark.parametrize(
    ("encoder", "encoder_option", "proposal_option", "stored_syntax"),
    [
        ("dcmcjpeg", "+e1", "-xs", uid.JPEGLosslessSV1),
        ("dcmcjpls", "+el", "-xt", uid.JPEGLSLossless),
        ("dcmcrle", "-q", "-xr", uid.RLELossless),
        ("dcmcjpeg", "+eb", "-xy", uid.JPEGBaseline8Bit),
    ],
)
def test_image_compressed_by_dcmtk_is_stored_and_decodes(
    port, inbox, tmp_path, encoder, encoder_option, proposal_option, stored_syntax
):
    (tmp_path / "source").write_bytes(build_dicom(BitsStored=12, HighBit=11))
    run_dcmtk(encoder, encoder_option, tmp_path / "source", tmp_path / "sent").check_returncode()
    run_dcmtk("storescu", "-aec", "TOCSIN", proposal_option, "127.0.0.1", port, tmp_path / "sent").check_returncode()
    (path,) = inbox.glob("*/*.dcm")
    assert dcmread(path).file_meta.TransferSyntaxUID == stored_syntax
    assert read_image(path, Limits(), GEOMETRY).error is None


def test_sender_transcodes_12_bit_jpeg_or_is_refused_visibly(port, inbox, tmp_path):
    labels = {"listener": "dicom", "reason": "transfer_syntax_not_supported"}
    refusal_count = REGISTRY.get_sample_value("tocsin_refusals_total", labels) or 0
    (tmp_path / "source").write_bytes(build_dicom(BitsStored=12, HighBit=11))
    run_dcmtk("dcmcjpeg", "+ee", tmp_path / "source", tmp_path / "sent").check_returncode()
    assert negotiate_syntaxes(port, [uid.JPEGExtended12Bit]) == []
    run_dcmtk("dcmsend", "-aec", "TOCSIN", "--decompress-lossy", "127.0.0.1", port, tmp_path / "sent")
    (path,) = inbox.glob("*/*.dcm")
    assert read_image(path, Limits(), GEOMETRY).error is None
    assert REGISTRY.get_sample_value("tocsin_refusals_total", labels) == refusal_count + 1


def test_other_modalities_are_acknowledged_and_discarded(harness, port, inbox, tmp_path):
    objects = [
        (uid.CTImageStorage, "CT"),
        (uid.MRImageStorage, "MR"),
        (uid.SecondaryCaptureImageStorage, "CT"),
        (uid.XRayRadiationDoseSRStorage, "SR"),
        (uid.SecondaryCaptureImageStorage, "DX"),
        (uid.DigitalXRayImageStorageForPresentation, "DX"),
    ]
    paths = [tmp_path / f"{index}.dcm" for index in range(len(objects))]
    for path, (sop_class, modality) in zip(paths, objects, strict=True):
        path.write_bytes(build_dicom(SOPClassUID=sop_class, Modality=modality))
    result = run_dcmtk("storescu", "-v", "-R", "-aec", "TOCSIN", "127.0.0.1", port, *paths)
    assert (result.stdout + result.stderr).count(b"Response (Success)") == len(objects)
    assert [dcmread(path).Modality for path in inbox.glob("*/*.dcm")] == ["DX", "DX"]
    assert len(DatabaseBus(harness.database).subscribe(["tocsin.studies"], "test").poll(100, 0)) == 2


def test_orthanc_forwards_a_mixed_batch_and_transcodes_12_bit_jpeg(harness, inbox, tmp_path):
    settings = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "DicomServerEnabled": False,
        "AuthenticationEnabled": False,
        "DicomModalities": {"tocsin": ["TOCSIN", "127.0.0.1", 11112]},
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    (tmp_path / "source").write_bytes(build_dicom(BitsStored=12, HighBit=11))
    run_dcmtk("dcmcjpeg", "+ee", tmp_path / "source", tmp_path / "compressed").check_returncode()
    contents = [build_dicom(SOPClassUID=uid.CTImageStorage, Modality="CT"), (tmp_path / "compressed").read_bytes()]
    command = [
        *(sys.executable, "-m", "tests.support.listener_with_sender", harness.database_url, inbox),
        *(find_executable("Orthanc", "orthanc"), tmp_path / "orthanc.json"),
    ]
    with (
        run_in_network_namespace(command, 8042) as http_port,
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False, timeout=60) as orthanc,
    ):
        instance_ids = [orthanc.post("/instances", content=content).json()["ID"] for content in contents]
        job = orthanc.post("/modalities/tocsin/store", json=instance_ids).raise_for_status().json()
    assert (job["InstancesCount"], job["FailedInstancesCount"]) == (2, 0)
    (path,) = inbox.glob("*/*.dcm")
    assert read_image(path, Limits(), GEOMETRY).error is None
