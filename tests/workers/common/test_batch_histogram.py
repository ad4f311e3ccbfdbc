from prometheus_client import REGISTRY, Histogram

from tocsin.common.batch_histogram import BatchHistogram


def test_samples_equal_those_of_the_library_histogram():
    buckets, batches = (0.1, 0.3), [("sepsis", [0.3, 0.05, 0.9]), ("mortality", [0.2]), ("sepsis", [0.1, 0.25])]
    expected = Histogram("test_batch", "", ["head"], buckets=buckets, registry=None)
    histogram = BatchHistogram("test_batch", "", "head", buckets)
    REGISTRY.unregister(histogram)
    for head, values in batches:
        histogram.observe_values(head, values)
        for value in values:
            expected.labels(head).observe(value)

    def list_samples(collector):
        (family,) = collector.collect()
        return [(name, labels, round(value, 9)) for name, labels, value, *_ in family.samples if "created" not in name]

    assert list_samples(histogram) == list_samples(expected)
