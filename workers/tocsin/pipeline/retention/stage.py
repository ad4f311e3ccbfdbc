"""The retention stage: runs a retention pass every `_PURGE_INTERVAL_S`, one step per batch."""

import time

from tocsin.pipeline.retention.purger import Purger
from tocsin.pipeline.stage import Stage
from tocsin.store.dead_letters import RETENTION_STAGE

_PURGE_INTERVAL_S = 6 * 3600


class RetentionStage(Stage):
    name = RETENTION_STAGE

    def __init__(self, purger: Purger) -> None:
        self._purger = purger
        self._steps = purger.purge_expired_data()
        self._next_pass_at = 0.0

    def process_batch(self) -> bool:
        if time.monotonic() < self._next_pass_at:
            return False
        try:
            if next(self._steps, None):
                return True
        except Exception:
            # A generator that raised is finished, so the retry needs a new pass.
            self._steps = self._purger.purge_expired_data()
            raise
        self._steps, self._next_pass_at = self._purger.purge_expired_data(), time.monotonic() + _PURGE_INTERVAL_S
        return False
