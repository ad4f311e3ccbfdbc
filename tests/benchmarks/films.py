"""Throughput on full-size chest X-rays, from file to model input and from file to scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import dcmread
from pydicom.data import get_testdata_file
from pydicom.uid import JPEG2000Lossless

from deploy.local.stack import Stack
from tests.benchmarks.peers.biovil import BioVilBaseline
from tests.benchmarks.rows import Row, compare_throughput, measure_duration_s, measure_interleaved
from tocsin.adapters.dicom.decoder_pool import DecodedImage, DecoderPool
from tocsin.cli.image_files import ImageFileReader
from tocsin.config.settings import ImageSettings, Limits, Settings
from tocsin.domain.policy.rules import Finding
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.preprocessing import Geometry

FINDINGS = {f"finding {index}": Finding() for index in range(14)}
_BIOVIL_GEOMETRY = Geometry(448, "crop", 512)


def get_full_size_path(name: str) -> Path:
    """Return a chest X-ray of 1,841 by 1,955 pixels at 15 bits, from the DICOM committee's test images."""
    return Path(str(get_testdata_file(f"RG1_{name}.dcm", download=False)))


def measure_throughput(process_files: Callable[[Sequence[Path]], object], path: Path, image_count: int) -> float:
    return image_count / measure_duration_s(lambda: process_files([path] * image_count))


def measure_scoring(
    name: str,
    settings: Settings,
    baseline: BioVilBaseline,
    image_counts: Sequence[int],
    target: float,
    findings: Mapping[str, Finding] = FINDINGS,
) -> Iterator[Row]:
    """Yield throughput rows. Loading the model and embedding the prompts is excluded on both sides."""
    with closing(ImageFileReader(findings, settings, max(image_counts))) as file_reader:

        def score_files(paths: Sequence[Path]) -> None:
            for image in file_reader.read_files(paths):
                assert (
                    image.scorer
                    and image.embedding
                    and len(image.scorer.compute_scores(image.embedding)) == len(findings)
                )

        score_files([get_full_size_path("J2KR")] * max(image_counts))
        for kind, label in (("UNCR", "uncompressed"), ("J2KR", "lossless JPEG 2000")):
            for image_count in image_counts:
                throughput, baseline_throughput = measure_interleaved(
                    3,
                    *(
                        partial(measure_throughput, function, get_full_size_path(kind), image_count)
                        for function in (score_files, baseline.score_images)
                    ),
                )
                yield compare_throughput(
                    f"{name}, {image_count} {label}, films/s, against hi-ml-multimodal",
                    throughput,
                    baseline_throughput,
                    target,
                )


def _write_enlarged_image(directory: Path) -> Path:
    """Write a 2,500 by 3,000 copy, a modern detector's size, with noise so that it compresses like a real image."""
    image = dcmread(get_full_size_path("UNCR"))
    pixels = np.asarray(Image.fromarray(image.pixel_array.astype(np.float32)).resize((2500, 3000)))
    pixels = (pixels + np.random.default_rng(0).normal(0, 40, pixels.shape)).clip(0, 2**15 - 1).astype(np.uint16)
    image.Rows, image.Columns = pixels.shape
    image.compress(JPEG2000Lossless, pixels)
    image.save_as(directory / "enlarged.dcm")
    return directory / "enlarged.dcm"


def _decode_with_pydicom(paths: Sequence[Path]) -> list[Image.Image]:
    return [Image.fromarray(dcmread(path).pixel_array).resize((448, 448), Image.Resampling.BILINEAR) for path in paths]


def run_benchmark(stack: Stack) -> Iterator[Row]:
    with closing(DecoderPool(Limits(), ImageSettings().decoders)) as decoders:

        def decode_with_tocsin(paths: Sequence[Path]) -> None:
            assert all(
                isinstance(image, DecodedImage) and image.prepared
                for image in decoders.read_images(paths, _BIOVIL_GEOMETRY)
            )

        decode_with_tocsin([get_full_size_path("J2KR")] * 4)
        for size, path in {
            "1,841 x 1,955": get_full_size_path("J2KR"),
            "2,500 x 3,000": _write_enlarged_image(stack.root_directory),
        }.items():
            throughput, baseline_throughput = measure_interleaved(
                5,
                *(
                    partial(measure_throughput, function, path, 1)
                    for function in (decode_with_tocsin, _decode_with_pydicom)
                ),
            )
            name = f"lossless JPEG 2000 of {size} to model input, films/s, against pydicom"
            yield compare_throughput(name, throughput, baseline_throughput, 3)
    baseline = BioVilBaseline(stack.root_directory / "biovil", len(FINDINGS))
    bundled_findings = Settings().policy.findings
    yield from measure_scoring(
        "DICOM to 7 scores by the bundled model", Settings(), baseline, (20,), 1, bundled_findings
    )
    settings = Settings(models=ModelSources(imaging=str(stack.root_directory / "biovil")))
    yield from measure_scoring("DICOM to 14 scores by BioViL-T", settings, baseline, (4, 40), 3)
