"""The source of the Grafana dashboards. `python -m grafana` writes their JSON."""

import warnings

# On import the SDK recommends its second schema, which only the newest Grafana reads. Ours are classic on purpose.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
    from grafana_foundation_sdk.builders import bargauge, dashboard  # noqa: F401 - between them, all that warn
