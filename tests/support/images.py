"""Builds DICOM files for tests from the chest X-ray in the pydicom-data package."""

import io
from functools import cache

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread
from pydicom.data import get_testdata_file
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian, generate_uid

from tests.support.hl7 import get_time
from tocsin_models.imaging.preprocessing import Geometry

GEOMETRY = Geometry(252, stretch_first=False)


def get_sample_path(name):
    return get_testdata_file(name, download=False)


@cache
def load_chest_pixels():
    """Return 12-bit MONOCHROME2 pixels."""
    stored = dcmread(get_sample_path("RG1_UNCR.dcm")).pixel_array[::5, ::5]
    return (4095 - stored // 8).astype(np.uint16)


def build_dataset(pixels=None, minutes=0, **tags):
    pixels = load_chest_pixels() if pixels is None else pixels
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    bits = 8 * pixels.itemsize
    defaults = {
        "SOPClassUID": ComputedRadiographyImageStorage,
        "SOPInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "StudyInstanceUID": generate_uid(),
        "Modality": "CR",
        "BodyPartExamined": "CHEST",
        "ViewPosition": "PA",
        "PatientID": "1",
        "IssuerOfPatientID": "GH",
        "PatientName": "TEST^ONE",
        "PatientAge": "071Y",
        "StudyDate": f"{get_time(minutes):%Y%m%d}",
        "StudyTime": f"{get_time(minutes):%H%M%S}",
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": pixels.tobytes(),
    }
    for keyword, value in (defaults | tags).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def encode_dataset(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def build_dicom(pixels=None, minutes=0, **tags):
    return encode_dataset(build_dataset(pixels, minutes, **tags))


def build_lut_sequence(entries, bits=16, first_input=0, encoding="<u2"):
    """`encoding` is the dtype of OW data, or "US" for a list of numbers."""
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first_input % 2**16, bits])
    if encoding == "US":
        item.add_new("LUTData", "US", [int(entry) for entry in entries])
    else:
        item.add_new("LUTData", "OW", np.asarray(entries, encoding).tobytes())
    return [item]


def build_effusion_pixels(side):
    """Return the chest X-ray with a simulated pleural effusion at the lung base on `side`."""
    pixels = load_chest_pixels().astype(float)
    y, x = np.meshgrid(*(np.linspace(0, 1, length) for length in pixels.shape), indexing="ij")
    x = x if side == "left" else 1 - x
    level = 0.52 - 1.2 * (x - 0.65) ** 2
    mask = 1 / (1 + np.exp((level - y) * 40)) / (1 + np.exp((0.52 - x) * 40)) / (1 + np.exp((x - 0.95) * 60))
    return np.maximum(pixels, pixels + mask * (np.quantile(pixels, 0.9) - pixels) * 0.9).astype(np.uint16)


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()
