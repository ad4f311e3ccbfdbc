import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.tables import write_csv
from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.dataset import read_images


def test_csv_table_with_image_files_reads_as_its_parquet_equivalent(tmp_path):
    box = {"label": "Mass", "x": 10.0, "y": 20.0, "w": 30.0, "h": 40.0}
    rows = [
        {"image": b"first", "labels": ["Mass", "Edema"], "report": None, "boxes": [box], "patient_id": "007"},
        {"image": b"second", "labels": [], "report": None, "boxes": [], "patient_id": "7"},
        {"image": b"third", "labels": None, "report": "Clear,\nno mass.", "boxes": [], "patient_id": None},
    ]
    rows = [row | {"split": "train", "width": 100, "height": 200} for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    csv_path = write_csv(tmp_path / "a.csv", rows)
    assert read_images([csv_path], "train") == read_images([tmp_path / "a.parquet"], "train")
    (tmp_path / "1.png").unlink()
    with pytest.raises(ModelInputError, match="row 3: image is not the path of a readable file"):
        read_images([csv_path], "train")
