"""Reads single elements from a data set. A malformed or oversized value reads as absent."""

from typing import Any

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

_MAX_TEXT_LENGTH = 200
_MAX_VALUE_BYTES = 2**16


def get_value(dataset: Dataset, keyword: str) -> Any:
    try:
        # pydicom parses a value on first access, and a long sequence takes 90 times its size in memory.
        element = dataset.get_item(keyword)
        if isinstance(element, RawDataElement) and len(element.value or b"") > _MAX_VALUE_BYTES:
            return None
        return dataset.get(keyword)
    except Exception:  # pydicom converts on access, and a malformed optional tag must not reject the image.
        return None


def get_text(dataset: Dataset, keyword: str) -> str:
    value = get_value(dataset, keyword)
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else "" if value is None else str(value)
    return text.replace("\x00", "").strip()[:_MAX_TEXT_LENGTH]


def get_first_item(dataset: Dataset, keyword: str) -> Dataset:
    items = get_value(dataset, keyword)
    return items[0] if isinstance(items, Sequence) and items else Dataset()
