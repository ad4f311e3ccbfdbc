"""The modality and VOI transforms of PS3.3 C.11.

pydicom's versions wrap the index of an 8-bit LUT, reject a modality LUT of 9 to 15 bits, and invert a window that
follows a negative slope.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from tocsin.adapters.dicom.elements import get_text

Values = NDArray[np.float64]

_MALFORMED_ELEMENT_ERRORS = (ValueError, TypeError, IndexError, AttributeError, OverflowError)
_MAX_LUT_COUNT = 8


def _read_numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return the values of a decimal string, or none if any is malformed. Some locales write a decimal comma."""
    with suppress(ValueError):
        numbers = [float(text.replace(",", ".")) for text in get_text(dataset, keyword).split("\\")]
        return numbers if all(map(math.isfinite, numbers)) else []
    return []


def _read_lut(item: Dataset, is_little_endian: bool, is_input_signed: bool) -> tuple[int, NDArray[Any]]:
    """Return the first input value that the LUT maps, and its entries."""
    # The descriptor is US or SS as a whole, though only its second value can be signed.
    entry_count, first_input = item.LUTDescriptor[0] % 2**16 or 2**16, item.LUTDescriptor[1]
    if is_input_signed and first_input >= 2**15:
        first_input -= 2**16
    if isinstance(item.LUTData, bytes):
        words = np.frombuffer(item.LUTData, "<u2" if is_little_endian else ">u2")
    else:
        words = np.array(item.LUTData, np.int64, ndmin=1)
    # 8-bit entries come either one or two to a word.
    is_packed = item.LUTDescriptor[2] <= 8 and len(words) == (entry_count + 1) // 2
    return first_input, words.astype("<u2").view(np.uint8 if is_packed else "<u2")[:entry_count]


def _iterate_lut_outputs(values: Values, dataset: Dataset, keyword: str, is_input_signed: bool) -> Iterator[Values]:
    """Yield `values` mapped by each well-formed LUT in the sequence `keyword`."""
    is_little_endian = dataset.original_encoding[1] is not False
    with suppress(*_MALFORMED_ELEMENT_ERRORS):
        for item in islice(dataset.get(keyword) or (), _MAX_LUT_COUNT):
            with suppress(*_MALFORMED_ELEMENT_ERRORS):
                first_input, entries = _read_lut(item, is_little_endian, is_input_signed)
                yield entries.take(np.rint(values).astype(np.int64) - first_input, mode="clip").astype(np.float64)


def apply_modality_transform(stored: NDArray[Any], dataset: Dataset) -> Values:
    values, is_signed = stored.astype(np.float64), bool(dataset.get("PixelRepresentation"))
    for mapped in _iterate_lut_outputs(values, dataset, "ModalityLUTSequence", is_signed):
        if mapped.max() > mapped.min():
            return mapped
    slopes, intercepts = _read_numbers(dataset, "RescaleSlope"), _read_numbers(dataset, "RescaleIntercept")
    return values * slopes[0] + intercepts[0] if slopes and slopes[0] and intercepts else values


def _apply_window(values: Values, center: float, width: float, function: str) -> Values:
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - center) / width)) / 2
    if function != "LINEAR_EXACT" and width > 1:
        center, width = center - 0.5, width - 1
    return ((values - center) / width + 0.5).clip(0, 1)


def iterate_voi_outputs(values: Values, dataset: Dataset) -> Iterator[Values]:
    """Yield `values` mapped by each VOI LUT, then by each window. Malformed ones are skipped."""
    is_signed = bool(values.min() < 0 or (dataset.get("PixelRepresentation") and values.max() < 2**15))
    yield from _iterate_lut_outputs(values, dataset, "VOILUTSequence", is_signed)
    function = get_text(dataset, "VOILUTFunction").upper()
    centers, widths = _read_numbers(dataset, "WindowCenter"), _read_numbers(dataset, "WindowWidth")
    for center, width in zip(centers, widths, strict=False):
        if width > 0:
            yield _apply_window(values, center, width, function)
