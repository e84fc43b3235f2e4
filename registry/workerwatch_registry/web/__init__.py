"""HTTP: the native API, /metrics and the status page, behind one guard."""
