"""The alert rules, and the files that set up Prometheus, Alertmanager and Grafana."""
