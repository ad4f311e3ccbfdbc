import io
import tarfile

import numpy as np
import pytest

from tests.support.commands import run_cli_json
from tests.support.images import encode_png, load_chest_pixels
from tocsin.common.errors import SetupError
from tocsin.tools.datasets.download import list_download_files
from tocsin.tools.datasets.nih import read_nih_dataset
from tocsin.tools.datasets.table import assign_split, write_table
from tocsin_models.imaging.dataset import read_images

LABELS = """Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position
00000001_000.png,Infiltration|Pleural_Thickening,0,1,57,M,AP
00000001_001.png,No Finding,1,1,58,M,PA
00000002_000.png,Mass,0,2,40,F,PA
00000003_000.png,Mass,0,3,40,F,PA
00000004_000.png,Mass,0,4,40,F,PA
"""
BOXES = "Image Index,Finding Label,Bbox [x,y,w,h],,,\n00000001_000.png,Infiltrate,256,512,128.0,256\n"
REPORT = """<eCitation><uId id="CXR7"/><MedlineCitation><Article><Abstract>
<AbstractText Label="INDICATION">Cough</AbstractText><AbstractText Label="FINDINGS"/>
<AbstractText Label="IMPRESSION">Curved spine.</AbstractText></Abstract></Article></MedlineCitation>
<MeSH><major>Scoliosis/mild</major><automatic>spine</automatic></MeSH>
<parentImage id="CXR7_IM-1"/><parentImage id="CXR7_IM-2"/></eCitation>"""


def write_archive(path, contents_by_name):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_nih_download(directory, encoding="utf-8"):
    image = encode_png((load_chest_pixels() // 16).astype(np.uint8))
    for name, text in (
        ("Data_Entry_2017_v2020.csv", LABELS),
        ("BBox_List_2017.csv", BOXES),
        ("test_list.txt", "00000001_000.png\n"),
    ):
        (directory / name).write_text(text, encoding, newline="\r\n")
    members = {
        "images/00000001_000.png": image,
        "images/00000001_001.png": image,
        "images/00000003_000.png": image[:99],
    }
    write_archive(directory / "images_001.tar.gz", members)
    (directory / "images").mkdir()
    for name in ("00000001_001.png", "00000002_000.png"):
        (directory / "images" / name).write_bytes(image)


def convert_nih(directory):
    files = list_download_files([directory])
    return write_table(read_nih_dataset(files), files, directory / "nih.parquet", 128)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_nih_download_becomes_a_table_that_is_split_by_patient(tmp_path, encoding):
    write_nih_download(tmp_path, encoding)
    counts = convert_nih(tmp_path)
    assert (counts["test"], counts["train"] + counts["val"], counts["unreadable"], counts["missing"]) == (2, 1, 1, 1)
    abnormal, normal = sorted(read_images([tmp_path / "nih.parquet"], "test"), key=lambda image: image.name)
    assert (abnormal.findings, abnormal.view, normal.findings) == ({"infiltration", "pleural thickening"}, "AP", set())
    assert abnormal.boxes == (("infiltration", pytest.approx((0.25, 0.5, 0.375, 0.75))),)
    assert min(abnormal.decode_pixels().shape) == 128


def test_a_truncated_archive_is_named_and_leaves_no_table(tmp_path):
    write_nih_download(tmp_path)
    archive = tmp_path / "images_001.tar.gz"
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(SetupError, match=r"images_001\.tar\.gz is not a complete tar archive"):
        convert_nih(tmp_path)
    assert list(tmp_path.glob("nih*")) == []


def test_the_open_i_archives_give_frontal_images_with_reports_and_no_training_labels(tmp_path):
    pixels = (load_chest_pixels() // 16).astype(np.uint8)
    write_archive(tmp_path / "NLMCXR_reports.tgz", {"ecgen-radiology/7.xml": REPORT.encode()})
    write_archive(
        tmp_path / "NLMCXR_png.tgz", {"./CXR7_IM-1.png": encode_png(pixels), "./CXR7_IM-2.png": encode_png(pixels.T)}
    )
    table, split = tmp_path / "openi.parquet", assign_split("openi-7")
    (counts,) = run_cli_json("dataset", "openi", tmp_path, "--out", table)
    assert (counts[split], counts["not_frontal"], counts["missing"]) == (1, 1, 0)
    (image,) = read_images([table], split)
    assert (image.report, image.findings) == ("IMPRESSION: Curved spine.", None)
    assert read_images([table], split, "mesh_headings")[0].findings == {"scoliosis"}
