"""Sparse matrix operations that SciPy lacks, and directories of memory-mapped arrays."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Matrix = Any
"""A `scipy.sparse.csr_array` of float32."""
Floats = NDArray[np.float32]
_CSR_ATTRIBUTES = ("data", "indices", "indptr", "shape")


def build_matrix(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> Matrix:
    """Build a CSR matrix from coordinates. Values with the same row and column are summed."""
    coordinates = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    return sparse.csr_array((np.full(len(coordinates[0]), values, np.float32), coordinates), shape)


def replace_values(matrix: Matrix, values: Any) -> Matrix:
    return sparse.csr_array((np.asarray(values, np.float32), matrix.indices, matrix.indptr), matrix.shape)


def map_values(matrix: Matrix, function: Callable[[Any], Any]) -> Matrix:
    return replace_values(matrix, function(matrix.data))


def scale_rows(matrix: Matrix, factors: Any) -> Matrix:
    return replace_values(matrix, matrix.data * np.repeat(np.asarray(factors, np.float32), np.diff(matrix.indptr)))


def scale_columns(matrix: Matrix, factors: Any) -> Matrix:
    return replace_values(matrix, matrix.data * factors[matrix.indices])


def normalize_rows(matrix: Matrix) -> Matrix:
    return scale_rows(matrix, 1 / (np.sqrt(map_values(matrix, np.square).sum(1)) + 1e-9))


def keep_top_k(matrix: Matrix, k: int) -> Matrix:
    """Keep the `k` largest values of each row. All values must be between 0 and 1."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    top_entries = np.argsort(2.0 * rows - matrix.data)[np.arange(matrix.nnz) - matrix.indptr[rows] < k]
    return build_matrix(rows[top_entries], matrix.indices[top_entries], matrix.data[top_entries], matrix.shape)


def save_arrays(directory: Path, arrays: Mapping[str, Any]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        components = (
            {f"{name}.{component}": getattr(array, component) for component in _CSR_ATTRIBUTES}
            if sparse.issparse(array)
            else {name: array}
        )
        for stem, component in components.items():
            np.save(directory / f"{stem}.npy", component)


def load_arrays(directory: Path) -> dict[str, Any]:
    arrays = {path.stem: np.asarray(np.load(path, "r")) for path in directory.iterdir() if path.suffix == ".npy"}
    for name in [stem.removesuffix(".indptr") for stem in arrays if stem.endswith(".indptr")]:
        *components, shape = (arrays.pop(f"{name}.{component}") for component in _CSR_ATTRIBUTES)
        arrays[name] = sparse.csr_array(tuple(components), tuple(shape))
    return arrays
