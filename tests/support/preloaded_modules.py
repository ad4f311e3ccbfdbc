"""Imported by the fork server. None of these modules may start a thread or read a TOCSIN_ variable on import."""

import gc
from pkgutil import resolve_name

gc.disable()
for name in (
    "alembic.command",
    "matplotlib.figure",
    "pyarrow.parquet",
    "pytest",
    "sklearn.metrics",
    "tocsin.adapters.dicom.decoder_pool",
    "tocsin.adapters.text.pdf",
    "tocsin.runtime.replay",
    "tocsin.runtime.service",
    "tocsin_models.complications.model",
    "tocsin_models.diagnosis.model",
    "tocsin_models.imaging.model",
    "tocsin_models.risk.model",
    "tocsin_models.summary.model",
    "transformers:BertModel",
    "transformers:Dinov2Model",
):
    resolve_name(name)
gc.freeze()
gc.enable()
