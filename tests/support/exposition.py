"""Parses the Prometheus text exposition of a `Metrics` instance."""

from prometheus_client.parser import text_string_to_metric_families


def get_samples(metrics, name, **labels):
    """Return the samples of `dishstream_<name>` whose labels include `labels`."""
    return [
        sample
        for family in text_string_to_metric_families(metrics.render().decode())
        for sample in family.samples
        if sample.name == f"dishstream_{name}" and labels.items() <= sample.labels.items()
    ]


def get_sample_value(metrics, name, **labels):
    [sample] = get_samples(metrics, name, **labels)
    return sample.value
