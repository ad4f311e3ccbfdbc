"""Zstandard compression of column values, which are too short to compress well without a dictionary.

The dictionaries were trained on simulated patients. Stored rows depend on them, so a file is never changed or removed.
Each call handles a batch, because it releases the GIL and reacquiring that takes milliseconds.
"""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import zstandard
from sqlalchemy import ColumnElement, LargeBinary

MAX_COMPRESSED_BYTES = 32_768
"""A longer value is stored as it is, so that SQL can still measure and cut it. PostgreSQL compresses those itself."""
_LEVEL = 1


class CompressedBinary(LargeBinary):
    """`Transaction.insert` compresses its values, and the fetch methods return them as they were given."""

    def __init__(self, dictionary_name: str) -> None:
        super().__init__()
        self.dictionary_name = dictionary_name


@cache
def _load_dictionary(name: str) -> zstandard.ZstdCompressionDict:
    dictionary = zstandard.ZstdCompressionDict(
        (Path(__file__).with_name("dictionaries") / f"{name}.zdict").read_bytes()
    )
    dictionary.precompute_compress(_LEVEL)
    return dictionary


def compress_values(values: Sequence[Any], dictionary_name: str) -> list[Any]:
    results = list(values)
    if indexes := [index for index, value in enumerate(values) if value and len(value) <= MAX_COMPRESSED_BYTES]:
        compressor = zstandard.ZstdCompressor(_LEVEL, _load_dictionary(dictionary_name))
        frames = compressor.multi_compress_to_buffer([values[index] for index in indexes])
        for position, index in enumerate(indexes):
            # Compression can add a few bytes, and a longer value is never read as a frame.
            if len(frame := frames[position].tobytes()) <= MAX_COMPRESSED_BYTES:
                results[index] = frame
    return results


def _is_own_frame(value: object, dictionary_id: int) -> bool:
    """False for a value that was stored as it is, even if a sender had compressed that with Zstandard."""
    if not (isinstance(value, bytes) and value.startswith(zstandard.FRAME_HEADER)) or len(value) > MAX_COMPRESSED_BYTES:
        return False
    try:
        parameters = zstandard.get_frame_parameters(value)
    except zstandard.ZstdError:
        return False
    return parameters.dict_id == dictionary_id and 0 < parameters.content_size <= MAX_COMPRESSED_BYTES


def decompress_values(values: Sequence[Any], dictionary_name: str) -> list[Any]:
    """A damaged frame is returned as it is, so that only the decoding of its own row fails."""
    results, dictionary = list(values), _load_dictionary(dictionary_name)
    dictionary_id = dictionary.dict_id()
    if indexes := [index for index, value in enumerate(values) if _is_own_frame(value, dictionary_id)]:
        try:
            contents = zstandard.ZstdDecompressor(dictionary).multi_decompress_to_buffer(
                [values[index] for index in indexes]
            )
        except zstandard.ZstdError:
            return results if len(values) == 1 else [decompress_values([value], dictionary_name)[0] for value in values]
        for position, index in enumerate(indexes):
            results[index] = contents[position].tobytes()
    return results


def find_dictionary_names(columns: Sequence[ColumnElement[Any]]) -> dict[int, str]:
    """Map the index of each compressed column to its dictionary."""
    types = (column.type for column in columns)
    return {index: kind.dictionary_name for index, kind in enumerate(types) if isinstance(kind, CompressedBinary)}


def compress_rows(rows: Sequence[Sequence[Any]], dictionary_names: dict[int, str]) -> Sequence[Sequence[Any]]:
    if not dictionary_names:
        return rows
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for index, name in dictionary_names.items():
        columns[index] = compress_values(columns[index], name)
    return list(zip(*columns, strict=True))


@cache
def _create_row_class(field_names: tuple[str, ...]) -> Any:
    return namedtuple("Row", field_names, rename=True)


def decompress_rows(rows: Sequence[Any], dictionary_names: dict[int, str]) -> Sequence[Any]:
    """`rows` are SQLAlchemy's. The results are named tuples with the same fields."""
    if not (rows and dictionary_names):
        return rows
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for index, name in dictionary_names.items():
        columns[index] = decompress_values(columns[index], name)
    return list(map(_create_row_class(rows[0]._fields), *columns))
