"""Reading /metrics with prometheus-client's parser, and the checks that no tool makes."""

from prometheus_client.parser import text_string_to_metric_families


class Page:
    """A parsed scrape. Names are written without `workerwatch_`."""

    def __init__(self, text):
        self.text = text
        families = list(text_string_to_metric_families(text))
        names = [family.name for family in families]
        assert len(names) == len(set(names)), "a metric's lines are not together"
        self.samples = [sample for family in families for sample in family.samples]
        self.series = {(sample.name, frozenset(sample.labels.items())) for sample in self.samples}
        assert len(self.series) == len(self.samples), "a series is there twice"

    def find(self, name=None, /, **labels):
        """The samples of a metric, or of all, that have these labels."""
        return [
            sample
            for sample in self.samples
            if (name is None or sample.name == f"workerwatch_{name}") and labels.items() <= sample.labels.items()
        ]

    def value(self, name, /, **labels):
        """The one matching value, or None when there is no such series."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.find(name, **labels))
