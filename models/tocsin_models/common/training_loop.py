"""Seeding, progress display and checkpointing, shared by the training loops."""

import hashlib
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch
from rich.progress import track

from tocsin_models.common.progress import STDERR


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def compute_fingerprint(*values: object) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else repr(value).encode())
    return digest.hexdigest()[:16]


class TrainingRun:
    """Writes a checkpoint after every epoch. Each epoch has its own seed, so resuming does not change the result."""

    def __init__(self, checkpoint_path: Path, identity: str, seed: int, **components: Stateful) -> None:
        """`identity` is a hash of the data and options. A checkpoint with another identity is overwritten."""
        self._checkpoint_path, self._identity, self._seed, self._components = (
            checkpoint_path,
            identity,
            seed,
            components,
        )
        self._completed_epochs = 0
        self.best_metric: float | None = None
        checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True) if checkpoint_path.exists() else {}
        if checkpoint.get("identity") == identity:
            self._completed_epochs, self.best_metric = checkpoint["done"], checkpoint["best"]
            for name, component in components.items():
                component.load_state_dict(checkpoint["parts"][name])
            STDERR.print(f"resuming after epoch {self._completed_epochs}")

    def update_best_metric(self, metric: float) -> bool:
        """Record `metric` and return True if it is the best so far. The later epoch wins a tie."""
        is_best = self.best_metric is None or metric >= self.best_metric
        if is_best:
            self.best_metric = metric
        return is_best

    def iterate_epochs(self, epoch_count: int) -> Iterator[tuple[int, random.Random]]:
        for epoch in track(
            range(self._completed_epochs + 1, epoch_count + 1), "Training", console=STDERR, transient=True
        ):
            rng = random.Random(f"{self._seed} {epoch}")
            torch.manual_seed(rng.getrandbits(32))
            yield epoch, rng
            states = {name: component.state_dict() for name, component in self._components.items()}
            self._checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = self._checkpoint_path.with_suffix(".partial")
            torch.save(
                {"identity": self._identity, "done": epoch, "best": self.best_metric, "parts": states}, temporary_path
            )
            temporary_path.replace(self._checkpoint_path)
        self._checkpoint_path.unlink(missing_ok=True)
