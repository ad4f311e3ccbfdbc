"""Wall time and peak memory of the commands that convert data and evaluate or apply models, at 1x and 10x."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from deploy.local.stack import Stack
from tests.benchmarks.rows import DATA_DIRECTORY, Row, run_tocsin
from tocsin_models.imaging.dataset import read_images

_NIH_IMAGES_PER_SCALE, _NIH_SIDE_PX = 20, 1024
_STORED_IMAGES_PER_SCALE, _NOTES_PER_SCALE = 2, 20
_NOTES_PATH = DATA_DIRECTORY / "text" / "mtsamples.parquet"


def _write_nih_download(directory: Path, image_count: int) -> None:
    directory.mkdir(parents=True)
    lines = ["Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position"]
    for index, image in enumerate(read_images([DATA_DIRECTORY / "imaging" / "nih_val.parquet"], "val")[:image_count]):
        name = f"{index:08}_000.png"
        Image.fromarray(image.decode_pixels()).resize((_NIH_SIDE_PX, _NIH_SIDE_PX)).save(directory / name)
        lines.append(f"{name},No Finding,0,{index},50,F,PA")
    (directory / "Data_Entry_2017_v2020.csv").write_text("\n".join(lines))
    (directory / "test_list.txt").write_text("00000000_000.png\n")


def _write_labelled_notes(path: Path, note_count: int) -> None:
    """The labels are arbitrary, because only the time is measured."""
    texts = pq.read_table(_NOTES_PATH)["text"].to_pylist()[:note_count]
    rows = [
        {"patient_id": str(index), "condition": "pneumothorax", "text": text, "expected": index % 2}
        for index, text in enumerate(texts)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def _store_images(directory: Path, image_count: int) -> None:
    """Ingest the images, and then configure a finding that they have no score for."""
    (directory / "images").mkdir()
    for path in sorted((DATA_DIRECTORY / "imaging" / "dicom" / "rewrapped").iterdir())[:image_count]:
        shutil.copy(path, directory / "images")
    run_tocsin(["ingest", "images"], cwd=directory)
    (directory / "rescore.toml").write_text("findings.emphysema.threshold = 0.9\n")


def run_benchmark(stack: Stack) -> Iterator[Row]:
    for scale in (1, 10):
        directory = stack.root_directory / f"model-commands-{scale}"
        _write_nih_download(directory / "nih", scale * _NIH_IMAGES_PER_SCALE)
        _write_labelled_notes(directory / "notes.parquet", scale * _NOTES_PER_SCALE)
        _store_images(directory, scale * _STORED_IMAGES_PER_SCALE)
        stays_path = DATA_DIRECTORY / "icu" / "sepsis2019_hourly.parquet"
        arguments_by_command: dict[str, list[Path | str]] = {
            "dataset nih": ["nih", "--out=nih.parquet"],
            "films search": ["effusion"],
            "films rescore": ["--config=rescore.toml"],
            "eval alerts": [stays_path, "--split=val", f"--stays={10 * scale}"],
            "eval complications": ["notes.parquet"],
            "calibrate complications": ["notes.parquet", "--out=complications.toml"],
            "eval summary-safety": [_NOTES_PATH, "--split=development", f"--records={2 * scale}"],
        }
        for command, arguments in arguments_by_command.items():
            result = run_tocsin([*command.split(), *arguments, "--json"], cwd=directory)
            yield from result.build_rows(f"{scale}x: tocsin {command}")
