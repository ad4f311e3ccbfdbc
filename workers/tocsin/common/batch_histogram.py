"""A Prometheus histogram that observes many values in one call, since `Histogram.observe` takes two locks for each."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from prometheus_client import REGISTRY
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class BatchHistogram(Collector):
    def __init__(self, name: str, documentation: str, label_name: str, buckets: Sequence[float]) -> None:
        self._name, self._documentation, self._label_name = name, documentation, label_name
        self._upper_bounds = [*buckets, np.inf]
        self._series: dict[str, tuple[NDArray[np.int64], float]] = {}
        """The cumulative bucket counts and the sum, by label value."""
        self._lock = threading.Lock()
        REGISTRY.register(self)

    def observe_values(self, label_value: str, values: Sequence[float]) -> None:
        counts = np.searchsorted(np.sort(values), self._upper_bounds, side="right")
        with self._lock:
            previous_counts, previous_sum = self._series.get(label_value, (0, 0.0))
            self._series[label_value] = previous_counts + counts, previous_sum + sum(values)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=[self._label_name])
        for label_value, (counts, total) in self._series.copy().items():
            buckets = zip(map(floatToGoString, self._upper_bounds), counts.tolist(), strict=True)
            family.add_metric([label_value], list(buckets), total)
        yield family
