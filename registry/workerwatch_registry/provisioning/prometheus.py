"""Prometheus's own configuration."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import SplitResult

RULE_FILE = "workerwatch.rules.yml"


@dataclass(frozen=True, kw_only=True)
class Scrape:
    """What to scrape. Paths are as Prometheus sees them; `shard` is None where one server takes every shard."""

    replicas: Sequence[SplitResult]
    alertmanager: SplitResult
    key: str = ""
    secret_file: str = ""
    ca_file: str = ""
    detail: str = "standard"
    shards: int = 1
    shard: int | None = None


def _flow(value: object) -> str:
    """JSON is YAML too, and keeps any text as it is."""
    return json.dumps(value, ensure_ascii=False)


def _job(scrape: Scrape) -> Iterator[str]:
    first = scrape.replicas[0]
    if first.scheme != "http":
        yield f"scheme: {first.scheme}"
    if first.path:
        yield f"metrics_path: {_flow(first.path + '/metrics')}"
    if scrape.key:
        yield f"basic_auth: {_flow({'username': scrape.key, 'password_file': scrape.secret_file})}"
    if scrape.ca_file:
        yield f"tls_config: {_flow({'ca_file': scrape.ca_file})}"
    parameters = {"detail": (scrape.detail, "standard"), "shards": (str(scrape.shards), "1")}
    if changed := {name: [value] for name, (value, default) in parameters.items() if value != default}:
        yield f"params: {_flow(changed)}"
    yield "# Every replica by its own address, not through a load balancer."
    yield "static_configs:"
    for shard in range(scrape.shards) if scrape.shard is None else [scrape.shard]:
        yield f"  - targets: {_flow([replica.netloc for replica in scrape.replicas])}"
        if scrape.shards > 1:
            yield f"    labels: {_flow({'__param_shard': str(shard), 'shard': str(shard)})}"


def config_file(scrape: Scrape) -> str:
    """A whole prometheus.yml. The job sets its own interval, so it can be copied into another."""
    job = "".join(f"    {line}\n" for line in _job(scrape))
    # So that one server's blindness inhibits only its own alerts.
    own = "" if scrape.shard is None else f'global:\n  external_labels: {{shard: "{scrape.shard}"}}\n\n'
    return f"""\
{own}rule_files:
  - {RULE_FILE}

alerting:
  alertmanagers:
    - scheme: {scrape.alertmanager.scheme}
      path_prefix: {_flow(scrape.alertmanager.path or "/")}
      static_configs:
        - targets: {_flow([scrape.alertmanager.netloc])}

scrape_configs:
  - job_name: workerwatch
    # Grafana's data source assumes this interval, and the registry's --counter-lead is two of them.
    scrape_interval: 15s
    scrape_timeout: 10s
{job}"""
