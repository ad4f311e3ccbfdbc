"""LUTs, windows and padding, each compared with the display values that the standard gives."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmwrite, uid

from tests.support.images import build_dataset, build_dicom, build_lut_sequence, encode_dataset, load_chest_pixels
from tests.support.peers import find_executable
from tocsin.adapters.dicom.pixels import read_grayscale

CURVE = (np.arange(4096) / 4095) ** 2


def scale_to_255(values):
    return (values - values.min()) / np.ptp(values) * 255.0


def assert_displayed_as(content, expected, tolerance=0.01):
    np.testing.assert_allclose(
        scale_to_255(read_grayscale(io.BytesIO(content))), scale_to_255(expected), atol=tolerance
    )


def encode_in_syntax(dataset, syntax):
    dataset.file_meta.TransferSyntaxUID = syntax
    dcmwrite(buffer := io.BytesIO(), dataset, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("bits", "encoding"), [(8, "US"), (8, "<u2"), (8, "u1"), (9, "<u2"), (10, "US"), (12, "<u2"), (15, "<u2")]
)
def test_lut_of_any_depth_and_encoding_is_applied(keyword, syntax, bits, encoding):
    entries = np.rint(CURVE * (2**bits - 1))
    dataset = build_dataset(**{keyword: build_lut_sequence(entries, bits, encoding=encoding)})
    assert_displayed_as(encode_in_syntax(dataset, syntax), entries[load_chest_pixels()])


def test_big_endian_lut_is_applied():
    entries, pixels = np.rint(CURVE * 4095), load_chest_pixels()
    dataset = build_dataset(pixels.astype(">u2"), VOILUTSequence=build_lut_sequence(entries, 12, encoding=">u2"))
    assert_displayed_as(encode_in_syntax(dataset, uid.ExplicitVRBigEndian), entries[pixels])


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
def test_negative_first_input_may_be_written_unsigned(keyword):
    entries, pixels = np.rint(CURVE * 4095), load_chest_pixels()
    content = build_dicom(pixels.astype(np.int16) - 2048, **{keyword: build_lut_sequence(entries, 12, -2048)})
    assert_displayed_as(content, entries[pixels])


def test_lut_with_65536_entries_is_applied():
    entries, pixels = np.repeat(np.rint(CURVE * 255), 16), load_chest_pixels() * 16
    assert_displayed_as(build_dicom(pixels, VOILUTSequence=build_lut_sequence(entries, 8)), entries[pixels])


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
@pytest.mark.parametrize("missing_keyword", ["LUTData", "LUTDescriptor"])
def test_malformed_lut_is_skipped(keyword, missing_keyword):
    (item,) = build_lut_sequence(CURVE * 4095)
    delattr(item, missing_keyword)
    assert_displayed_as(build_dicom(**{keyword: [item]}), load_chest_pixels())


@pytest.mark.parametrize(
    ("tags", "option"),
    [
        ({"VOILUTSequence": build_lut_sequence(CURVE * 255, 8)}, "+Wl"),
        ({"VOILUTSequence": build_lut_sequence(CURVE * 255, 8, encoding="u1")}, "+Wl"),
        (
            {"ModalityLUTSequence": build_lut_sequence(CURVE * 4095, 12), "WindowCenter": 1800, "WindowWidth": 3000},
            "+Wi",
        ),
        ({"RescaleSlope": -1, "RescaleIntercept": 4095, "WindowCenter": 1800, "WindowWidth": 3000}, "+Wi"),
        ({"WindowCenter": 2400, "WindowWidth": 2000, "VOILUTFunction": "SIGMOID"}, "+Wi"),
    ],
)
def test_display_values_match_dcmtk(tmp_path, tags, option):
    (tmp_path / "image.dcm").write_bytes(content := build_dicom(BitsStored=12, HighBit=11, **tags))
    subprocess.run(
        [find_executable("dcm2pnm", "dcmtk"), option, "1", "image.dcm", "image.pgm"], cwd=tmp_path, check=True
    )
    assert_displayed_as(content, np.asarray(Image.open(tmp_path / "image.pgm")), tolerance=1.5)


@pytest.mark.parametrize(
    "tags",
    [
        {"WindowCenter": 600, "WindowWidth": 1200},
        {"WindowCenter": 4000, "WindowWidth": 1000},
        {"WindowCenter": 2500, "WindowWidth": 1},
        {"WindowCenter": 2500, "WindowWidth": 40, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": build_lut_sequence(range(1024), 10)},
    ],
)
def test_saturating_transform_is_skipped(tags):
    assert_displayed_as(build_dicom(**tags), load_chest_pixels())


def test_first_window_that_does_not_saturate_is_applied():
    content = build_dicom(WindowCenter=[600, 2500], WindowWidth=[1200, 2000], VOILUTFunction="LINEAR_EXACT")
    assert_displayed_as(content, load_chest_pixels().clip(1500, 3500))


def test_window_that_clips_only_a_wide_background_is_applied():
    pixels = np.pad(load_chest_pixels() + 500, 120, "linear_ramp", end_values=0)
    pixels[:120], pixels[-120:], pixels[:, :120], pixels[:, -120:] = 10, 20, 30, 40
    content = build_dicom(pixels, WindowCenter=2750, WindowWidth=3500, VOILUTFunction="LINEAR_EXACT")
    assert_displayed_as(content, pixels.clip(1000, 4500))


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("dtype", "fill_value", "elements"),
    [
        (np.uint16, 65535, [("PixelPaddingValue", "US", 65535)]),
        (np.uint16, 65535, [("PixelPaddingValue", "SS", -1)]),
        (np.uint16, 0, [("PixelPaddingValue", "US", 0)]),
        (np.int16, -2000, [("PixelPaddingValue", "SS", -2000)]),
        (np.int16, -2000, [("PixelPaddingValue", "US", 63536)]),
        (np.uint16, 60010, [("PixelPaddingValue", "US", 65535), ("PixelPaddingRangeLimit", "US", 60000)]),
    ],
)
def test_padding_is_black_and_takes_none_of_the_grey_range(interpretation, dtype, fill_value, elements):
    chest = load_chest_pixels()
    stored = (4095 - chest if interpretation == "MONOCHROME1" else chest).astype(dtype) + 5000
    dataset = build_dataset(np.pad(stored, 30, constant_values=fill_value), PhotometricInterpretation=interpretation)
    for element in elements:
        dataset.add_new(*element)
    assert_displayed_as(encode_dataset(dataset), np.pad(chest, 30, constant_values=chest.min()))


def test_saturated_anatomy_with_the_padding_value_stays_white():
    chest = load_chest_pixels().clip(0, 2800)
    chest[0, 0] = chest[-1, -1] = chest.min()
    dataset = build_dataset(np.pad(chest, 30, constant_values=2800))
    dataset.add_new("PixelPaddingValue", "US", 2800)
    assert (chest == 2800).any()
    assert_displayed_as(encode_dataset(dataset), np.pad(chest, 30, constant_values=chest.min()))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_padding_does_not_leak_into_a_downsampled_image(is_compressed):
    chest = load_chest_pixels()
    dataset = build_dataset(np.pad(chest, ((0, 0), (32, 31)), constant_values=65535))
    dataset.add_new("PixelPaddingValue", "US", 65535)
    if is_compressed:
        dataset.compress(uid.JPEG2000Lossless)
    downsampled = read_grayscale(io.BytesIO(encode_dataset(dataset)), 150)
    assert len(downsampled) < len(chest) and downsampled.max() < 1.1 * chest.max()
    assert (downsampled[:, :16] == downsampled.min()).all()
