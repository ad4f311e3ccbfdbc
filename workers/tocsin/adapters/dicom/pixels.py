"""Converts stored pixel values to display values: modality LUT, then VOI, then at most one inversion."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from tocsin.adapters.dicom.downsampling import decode_stored_values
from tocsin.adapters.dicom.elements import get_text
from tocsin.adapters.dicom.transforms import Values, apply_modality_transform, iterate_voi_outputs

_SYNTAX_BY_ENCODING: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
# In order of preference, with lossy compression last. JPEG Extended is absent because it carries 12-bit data, for which
# pydicom's only decoder is under the GPL.
_SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGBaseline8Bit,
)
_MAX_LUT_SIZE = 2**16
_MAX_SATURATED_FRACTION = 0.5
"""Of the image's centre. Above this, the input check starts to refuse chest X-rays."""
_SAMPLE_SIDE_PX = 64


def has_conflicting_polarity(dataset: Dataset) -> bool:
    """MONOCHROME1 goes with INVERSE and MONOCHROME2 with IDENTITY. In another pairing, either tag may be wrong."""
    tags = get_text(dataset, "PhotometricInterpretation"), get_text(dataset, "PresentationLUTShape").upper()
    return tags in (("MONOCHROME1", "IDENTITY"), ("MONOCHROME2", "INVERSE"))


def _sample_centre(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a grid of pixels without the margins, where a good window clips the background and the collimation."""
    rows, columns = (np.linspace(0.2 * length, 0.8 * length, _SAMPLE_SIDE_PX).astype(int) for length in pixels.shape)
    return np.ravel(pixels[np.ix_(rows, columns)])


def _find_saturated(values: Values) -> NDArray[np.bool_]:
    """Return a mask of the values that are black or white at 8 bits."""
    tolerance = (values.max() - values.min()) / 255
    return np.asarray((values <= values.min() + tolerance) | (values >= values.max() - tolerance))


def _compute_display_values(stored: NDArray[Any], sample_indices: NDArray[Any], dataset: Dataset) -> Values:
    """Use the first VOI LUT or window that does not saturate most of `stored[sample_indices]`, or else none."""
    values = apply_modality_transform(stored, dataset)
    # A value that is saturated without a VOI transform is no evidence against one.
    was_saturated = _find_saturated(values)
    for output in iterate_voi_outputs(values, dataset):
        saturated_fraction = (_find_saturated(output) & ~was_saturated)[sample_indices].mean()
        if output.max() > output.min() and saturated_fraction <= _MAX_SATURATED_FRACTION:
            return output
    return values


def _apply_transforms(stored: NDArray[Any], dataset: Dataset, sign: int) -> NDArray[np.float32]:
    min_value, max_value = stored.min().item(), stored.max().item()
    if stored.dtype.kind == "f" or max_value - min_value >= _MAX_LUT_SIZE:
        sample_indices = _sample_centre(np.arange(stored.size).reshape(stored.shape))
        display_values = sign * _compute_display_values(stored.ravel(), sample_indices, dataset)
        return display_values.astype(np.float32).reshape(stored.shape)
    # The transforms run once for each possible value instead of once for each of millions of pixels.
    values, sample_indices = np.arange(min_value, max_value + 1), _sample_centre(stored).astype(np.int64) - min_value
    lookup_table = np.zeros(_MAX_LUT_SIZE, dtype=np.float32)
    lookup_table[values % _MAX_LUT_SIZE] = sign * _compute_display_values(values, sample_indices, dataset)
    return lookup_table.take(stored.astype(np.uint16, copy=False))


def read_grayscale(file: IO[bytes], min_side: int | None = None, *, invert: bool = False) -> NDArray[Any]:
    """Return display values (bone is bright), downsampled while the shorter side remains at least `min_side`.

    The polarity is that of PhotometricInterpretation, or with `invert` the opposite. Padding is black.

    Propagates the exceptions of pydicom's decoders. A deflated file is inflated without a limit, so check `file` with
    `read_dataset` first.
    """
    dataset = dcmread(file, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[dataset.original_encoding]
    stored, padding = decode_stored_values(dataset, min_side)
    interpretation = get_text(dataset, "PhotometricInterpretation")
    if interpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return np.asarray(stored[..., :3].mean(axis=-1, dtype=np.float32))
    grayscale = _apply_transforms(stored, dataset, -1 if (interpretation == "MONOCHROME1") != invert else 1)
    if padding is not None:
        grayscale[padding] = grayscale.min()
    return grayscale


def list_decodable_syntaxes() -> list[uid.UID]:
    return [syntax for syntax in _SYNTAXES if get_decoder(syntax).is_available]


def list_undecodable_syntaxes() -> list[str]:
    """Return the names of the supported syntaxes whose decoder is not installed."""
    return [syntax.name for syntax in _SYNTAXES if not get_decoder(syntax).is_available]
