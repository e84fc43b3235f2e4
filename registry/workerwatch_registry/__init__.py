"""The registry: takes heartbeats, knows who is alive, and tells Prometheus."""
