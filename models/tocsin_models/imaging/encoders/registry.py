"""Selects the encoder for `models.imaging`. The published models' modules are imported only when used."""

import json
from pathlib import Path

import torch

from tocsin_models.common.config import BUNDLED_IMAGE_MODEL, ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.hub import resolve_file
from tocsin_models.imaging.encoders.base import Encoder
from tocsin_models.imaging.encoders.bundled import HEADS_FILE, BundledEncoder


def load_encoder(sources: ModelSources) -> Encoder:
    # With TF32, cuDNN would round float32 to the mantissa of float16.
    torch.backends.cudnn.allow_tf32 = False
    source = sources.imaging
    path = BUNDLED_IMAGE_MODEL if source == "bundled" else Path(source)
    if (path / HEADS_FILE).exists():
        return BundledEncoder.load(path, sources)

    from tocsin_models.imaging.encoders import biovil, chexzero, clip

    if path.is_file() or (path / chexzero.WEIGHTS_FILE).exists():
        return chexzero.ChexzeroEncoder(path if path.is_file() else path / chexzero.WEIGHTS_FILE)
    model_type = (
        biovil.MODEL_TYPE
        if source == biovil.NAME
        else json.loads(resolve_file(source, "config.json").read_bytes()).get("model_type")
    )
    if model_type in clip.MODEL_TYPES:
        return clip.ClipEncoder(source)
    if model_type in (biovil.MODEL_TYPE, "bert"):
        return biovil.BiovilEncoder(source)
    raise ModelInputError(
        f"{source} is a {model_type} model, and not BioViL-T, CLIP, SigLIP or one that Tocsin trained"
    )
