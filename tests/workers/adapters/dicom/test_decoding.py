import io
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom.uid import ImplicitVRLittleEndian, JPEG2000Lossless, JPEGLSLossless, RLELossless

from tests.support.crashing import crash_on_poison
from tests.support.images import (
    GEOMETRY,
    build_dataset,
    build_dicom,
    build_lut_sequence,
    encode_dataset,
    encode_png,
    get_sample_path,
    load_chest_pixels,
)
from tocsin.adapters.dicom import decoder_pool
from tocsin.adapters.dicom.decoder_pool import DecoderPool, read_image
from tocsin.adapters.dicom.downsampling import decode_reduced_jpeg_2000
from tocsin.adapters.dicom.header import extract_header
from tocsin.adapters.dicom.pixels import list_undecodable_syntaxes, read_grayscale
from tocsin.config.settings import Limits
from tocsin_models.imaging.preprocessing import Orientation, prepare_image


@pytest.fixture
def decode(tmp_path):
    def decode_bytes(content, **limits):
        path = tmp_path / "image"
        path.write_bytes(content)
        return read_image(path, Limits(**limits), GEOMETRY)

    return decode_bytes


def compute_max_difference(first, second):
    assert first.error is None and second.error is None
    return np.abs(first.prepared.pixels.astype(int) - second.prepared.pixels).max()


def build_compressed(syntax):
    source = build_dataset()
    source.compress(syntax)
    return encode_dataset(source)


def build_without_file_meta():
    source, buffer = build_dataset(), io.BytesIO()
    source.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    del source.file_meta
    source.save_as(buffer, implicit_vr=True, little_endian=True)
    return buffer.getvalue()


def build_inverted_pixels():
    return 4095 - load_chest_pixels()


EQUIVALENT_ENCODINGS = {
    "MONOCHROME1": lambda: build_dicom(build_inverted_pixels(), PhotometricInterpretation="MONOCHROME1"),
    "inverted once": lambda: build_dicom(
        build_inverted_pixels(), PhotometricInterpretation="MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "8 bits": lambda: build_dicom((load_chest_pixels() // 16).astype(np.uint8)),
    "16 bits": lambda: build_dicom(load_chest_pixels() * 16),
    "signed": lambda: build_dicom(load_chest_pixels().astype(np.int16) - 2000),
    "negative slope": lambda: build_dicom(build_inverted_pixels(), RescaleSlope=-1, RescaleIntercept=10),
    "empty rescale": lambda: build_dicom(RescaleSlope="", RescaleIntercept=""),
    "modality LUT": lambda: build_dicom(
        build_inverted_pixels(), ModalityLUTSequence=build_lut_sequence(range(4095, -1, -1))
    ),
    "LUT before window": lambda: build_dicom(
        build_inverted_pixels(), VOILUTSequence=build_lut_sequence(range(4095, -1, -1)), WindowCenter=9, WindowWidth=9
    ),
    "first of two windows": lambda: build_dicom(WindowCenter=[2048, 100], WindowWidth=[4096, 50]),
    "zero width": lambda: build_dicom(WindowCenter=0, WindowWidth=0),
    "empty window": lambda: build_dicom(WindowCenter="", WindowWidth=""),
    "window off the scale": lambda: build_dicom(WindowCenter=60000, WindowWidth=100),
    "RLE": lambda: build_compressed(RLELossless),
    "JPEG-LS": lambda: build_compressed(JPEGLSLossless),
    "JPEG 2000": lambda: build_compressed(JPEG2000Lossless),
    "no file header": build_without_file_meta,
    "mirrored": lambda: build_dicom(load_chest_pixels()[:, ::-1], PatientOrientation=["R", "F"]),
    "upside down": lambda: build_dicom(load_chest_pixels()[::-1, ::-1], PatientOrientation=["R", "H"]),
    "on its side": lambda: build_dicom(np.rot90(load_chest_pixels()), PatientOrientation=["F", "R"]),
    "16-bit PNG": lambda: encode_png(load_chest_pixels() * 16),
    "colour PNG": lambda: encode_png(np.dstack([(load_chest_pixels() // 16).astype(np.uint8)] * 3)),
}


@pytest.mark.parametrize("encoding", EQUIVALENT_ENCODINGS)
def test_equivalent_encodings_give_the_same_model_input(decode, encoding):
    assert compute_max_difference(decode(build_dicom()), decode(EQUIVALENT_ENCODINGS[encoding]())) <= 2


@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID"])
def test_window_is_applied_after_rescale(decode, function):
    stored = load_chest_pixels().astype(float) + 1000
    expected_pixels = (
        np.clip(stored, 2500, 4500) if function == "LINEAR" else 4000 / (1 + np.exp(-4 * (stored - 3500) / 2000))
    )
    windowed = build_dicom(
        RescaleSlope=1, RescaleIntercept=1000, WindowCenter=3500, WindowWidth=2000, VOILUTFunction=function
    )
    assert compute_max_difference(decode(windowed), decode(build_dicom(expected_pixels.astype(np.uint16)))) <= 2


def test_monochrome1_sample_has_bright_spine_and_dark_lungs(decode):
    uncompressed, lossless = (
        decode(Path(get_sample_path(name)).read_bytes()) for name in ("RG1_UNCR.dcm", "RG1_J2KR.dcm")
    )
    assert (
        uncompressed.prepared.pixels[150:200, 115:135].mean() > uncompressed.prepared.pixels[80:130, 50:90].mean() + 50
    )
    assert compute_max_difference(uncompressed, lossless) == 0


@pytest.mark.parametrize("name", ["RG1_UNCR.dcm", "RG1_J2KR.dcm"])
def test_truncated_file_is_not_scored_but_its_header_is_read(decode, name):
    content = Path(get_sample_path(name)).read_bytes()
    truncated = decode(content[: len(content) // 2])
    assert truncated.prepared is None and "cut short" in truncated.error and truncated.header.patient_id == "9RG1"


@pytest.mark.parametrize("limit", ["image_pixels", "image_bytes"])
@pytest.mark.parametrize("build_content", [build_dicom, lambda: encode_png(load_chest_pixels())])
def test_error_names_the_exceeded_limit(decode, limit, build_content):
    assert f"limits.{limit}" in decode(build_content(), **{limit: 1000}).error


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"Modality": "CT"}, "radiograph"),
        ({"BodyPartExamined": "EXTREMITY"}, "chest"),
        ({"BodyPartExamined": "", "StudyDescription": "XR Knee left"}, "chest"),
        ({"ViewPosition": "LL"}, "frontal"),
        ({"ViewPosition": "", "SeriesDescription": "Chest LAT"}, "frontal"),
        ({"ViewPosition": "", "PatientOrientation": ["A", "F"]}, "frontal"),
        ({"PatientAge": "017Y"}, "adult"),
        ({"PatientAge": "030M"}, "adult"),
        ({"PatientAge": None, "PatientBirthDate": "20080505"}, "adult"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "raw"),
        ({"NumberOfFrames": 3}, "multi-frame"),
        ({"Rows": None}, "not an image"),
    ],
)
def test_only_adult_frontal_chest_x_rays_are_in_scope(tags, reason):
    assert reason in extract_header(build_dataset(**tags)).out_of_scope


@pytest.mark.parametrize(
    ("tags", "flags"),
    [
        ({"BodyPartExamined": "THORAX", "ImageType": ["DERIVED", "PRIMARY"], "PatientBirthDate": "20080504"}, ()),
        ({"BodyPartExamined": "", "StudyDescription": "Chest PA and lateral"}, ()),
        ({"BodyPartExamined": ""}, ("body_part_unknown",)),
        (
            {"ViewPosition": "", "SeriesDescription": "PA and LAT", "PatientAge": "000Y"},
            ("age_unknown", "view_unknown"),
        ),
    ],
)
def test_empty_tag_is_flagged_not_rejected(tags, flags):
    header = extract_header(build_dataset(**tags))
    assert (header.out_of_scope, header.flags) == (None, flags)


@pytest.mark.parametrize(
    "name",
    ["MR_small_bigendian", "MR_small_implicit", "MR_small_RLE", "MR_small_jpeg_ls_lossless", "MR_small_jp2klossless"],
)
def test_lossless_copies_from_other_toolkits_give_equal_pixels(name):
    uncompressed, copy = (
        read_grayscale(io.BytesIO(Path(get_sample_path(f"{file}.dcm")).read_bytes())) for file in ("MR_small", name)
    )
    assert np.array_equal(uncompressed, copy)


@pytest.mark.parametrize(
    "name",
    [
        "JPEG-LL",
        "image_dfl",
        "vlut_04",
        "mlut_18",
        "693_UNCR",
        "J2K_pixelrep_mismatch",
        "examples_overlay",
        "OT-PAL-8-face",
    ],
)
def test_other_published_encodings_decode(name):
    grayscale = read_grayscale(io.BytesIO(Path(get_sample_path(f"{name}.dcm")).read_bytes()))
    assert grayscale.ndim == 2 and len(np.unique(grayscale)) > 16 and list_undecodable_syntaxes() == []


def test_only_out_of_scope_public_images_have_errors(shared_data):
    errors = {
        path.stem: read_image(path, Limits(), GEOMETRY).error
        for path in (shared_data / "imaging" / "dicom").glob("*/*.dcm")
    }
    assert {name for name, error in errors.items() if error} == {
        "wg04_RG3_JLSL_lower_leg",
        "udacity_test5",
        "00026355_000_explicit_le_12bit_mono1",  # an 11-year-old
    }


def test_acquisition_time_falls_back_to_study_time_with_offset():
    assert (
        extract_header(build_dataset(AcquisitionDate="20260504", TimezoneOffsetFromUTC="-0400")).acquired
        == "20260504080000-0400"
    )


def test_decoder_crash_fails_only_the_image_that_caused_it(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder_pool, "_decode_with_timeout", crash_on_poison)
    paths = [tmp_path / name for name in ("a", "poison", "b")]
    for path in paths:
        path.write_bytes(build_dicom())
    with closing(DecoderPool(Limits(), 2)) as pool:
        assert [result.error for result in pool.read_images(paths, GEOMETRY)] == [
            None,
            "the image crashed or hung its decoder",
            None,
        ]


@pytest.mark.parametrize(("shape", "level_count"), [((2561, 2243), 2), ((1204, 1303), 1)])
def test_downsampling_is_equal_across_lossless_syntaxes_and_keeps_the_original_frame(tmp_path, shape, level_count):
    large_pixels = np.asarray(Image.fromarray(load_chest_pixels().astype(np.float32)).resize(shape[::-1])).clip(0, 4095)
    stored = build_dataset(
        4095 - large_pixels.astype(np.uint16), BitsStored=12, HighBit=11, PhotometricInterpretation="MONOCHROME1"
    )
    (tmp_path / "uncompressed").write_bytes(encode_dataset(stored))
    stored.compress(JPEG2000Lossless)
    (tmp_path / "compressed").write_bytes(encode_dataset(stored))
    assert decode_reduced_jpeg_2000(stored, level_count).shape == tuple(-(-side >> level_count) for side in shape)
    uncompressed, compressed = (
        read_image(tmp_path / name, Limits(), GEOMETRY).prepared for name in ("uncompressed", "compressed")
    )
    full_size = prepare_image(large_pixels, GEOMETRY)
    assert np.array_equal(uncompressed.pixels, compressed.pixels) and compressed.frame == full_size.frame
    assert np.abs(compressed.pixels.astype(int) - full_size.pixels).mean() < 1


@pytest.mark.parametrize(
    "turn", [Orientation(), Orientation(mirror=True), Orientation(transpose=True, flip_vertical=True)]
)
@pytest.mark.parametrize("shape", [(1204, 1300), (2403, 2302)])
def test_downsampling_does_not_shift_the_image(turn, shape):
    rows, columns = np.indices(shape)
    waves = (2000 + 900 * (np.sin(rows / 19) + np.sin(columns / 23))).astype(np.uint16)
    downsampled = read_grayscale(io.BytesIO(encode_dataset(build_dataset(waves, BitsStored=12, HighBit=11))), 560)
    from_downsampled, full_size = (
        prepare_image(downsampled, GEOMETRY, turn, shape[::-1]),
        prepare_image(waves, GEOMETRY, turn),
    )
    assert len(downsampled) < shape[0] and np.abs(from_downsampled.pixels.astype(int) - full_size.pixels).mean() < 0.3
