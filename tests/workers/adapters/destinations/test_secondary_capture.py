import json
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import ComprehensiveSRStorage, SecondaryCaptureImageStorage
from pynetdicom import AE, evt

from tests.support.images import build_dicom, load_chest_pixels
from tests.support.peers import find_executable, run_in_network_namespace
from tests.workers.adapters.destinations.test_sr import build_sr_settings
from tocsin.adapters.destinations.sr import SrSender
from tocsin.store.outbox import load_deliverable_rows

pytestmark = pytest.mark.usefixtures("backbones")
TAGS = {"StudyInstanceUID": "1.2.3", "SOPInstanceUID": "1.2.3.4", "AccessionNumber": "ACC1"}


def test_orthanc_stores_each_heat_map_once_in_the_source_study(create_live_harness, tmp_path):
    paths = {"StorageDirectory": str(tmp_path / "archive"), "IndexDirectory": str(tmp_path)}
    (tmp_path / "orthanc.json").write_text(json.dumps(paths | {"HttpServerEnabled": False}))
    with run_in_network_namespace([find_executable("Orthanc", "orthanc"), tmp_path / "orthanc.json"], 4242) as port:
        harness = create_live_harness(pacs=build_sr_settings(port)).send_inputs(build_dicom(**TAGS))
        with harness.database.read() as transaction:
            rows = load_deliverable_rows(transaction, "pacs", 1)
        SrSender(harness.settings.destinations["pacs"]).deliver(rows)
        assert harness.run_relays() == {} == harness.undelivered_counts
    datasets = {path: dcmread(path) for path in filter(Path.is_file, (tmp_path / "archive").rglob("*"))}
    captures = {
        path: dataset for path, dataset in datasets.items() if dataset.SOPClassUID == SecondaryCaptureImageStorage
    }
    (event,) = harness.get_events("study")
    assert len(captures) == len(event["positive"]) == len(datasets) - 1
    (path,) = (path for path, capture in captures.items() if capture.DerivationDescription.startswith("Pneumothorax"))
    capture = captures[path]
    assert (capture.PatientID, capture.IssuerOfPatientID, capture.StudyInstanceUID) == ("1", "GH", "1.2.3")
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == "1.2.3.4"

    (alert,) = (event for event in harness.get_events("alert.") if event["condition"] == "pneumothorax")
    x, y = alert["evidence"][0]["heat_map"]["peak"]
    red, _, blue = capture.pixel_array[y, x + (capture.Columns - load_chest_pixels().shape[1]) // 2].astype(int)
    assert red > blue + 40 and np.median(np.ptp(capture.pixel_array, axis=2)) == 0

    assert harness.send_inputs(path.read_bytes()).get_events("study") == [event]


@pytest.mark.parametrize(
    ("mode", "heat_maps", "accepts_captures", "expected_modalities"),
    [("live", True, False, ["SR"]), ("live", False, True, ["SR"]), ("shadow", True, True, [])],
)
def test_no_heat_map_is_sent_if_it_is_refused_disabled_or_in_shadow_mode(
    create_live_harness, mode, heat_maps, accepts_captures, expected_modalities
):
    archive, modalities = AE(), []
    for sop_class in (ComprehensiveSRStorage, SecondaryCaptureImageStorage)[: 1 + accepts_captures]:
        archive.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_STORE, lambda event: modalities.append(event.dataset.Modality) or 0)]
    server = archive.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        harness = create_live_harness(mode=mode, pacs=build_sr_settings(server.server_address[1], heat_maps=heat_maps))
        assert harness.send_inputs(build_dicom()).run_relays() == {} == harness.undelivered_counts
    finally:
        archive.shutdown()
    assert modalities == expected_modalities
