"""Probes each model periodically, so that its status is current in a process that has no work for it."""

import time
from contextlib import suppress

from tocsin.adapters.inference.base import NOT_LOADED, Inference, ModelUnavailable
from tocsin.adapters.inference.probes import probe_model
from tocsin_schemas.tensors import MODELS

_HEALTHY_INTERVAL_S = 60
_FAILING_INTERVAL_S = 5


class ModelMonitor:
    name = "model_monitor"

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._probed_at = dict.fromkeys(MODELS, -float("inf"))
        self._checked_at = dict(self._probed_at)

    def process_batch(self) -> bool:
        """Probes at most one model, which bounds the time that a hung server can delay a shutdown."""
        name, now = min(MODELS, key=self._checked_at.__getitem__), time.monotonic()
        if now - self._checked_at[name] < _FAILING_INTERVAL_S:
            return False
        self._checked_at[name] = now
        status = self._inference.get_status(MODELS[name])
        # A probe would load a model into a process that may never need it.
        if status != NOT_LOADED and (status != "ok" or now - self._probed_at[name] >= _HEALTHY_INTERVAL_S):
            self._probed_at[name] = now
            with suppress(ModelUnavailable):
                probe_model(self._inference, MODELS[name])
        return False
