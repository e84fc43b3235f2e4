"""Rerunnable measurements. `python -m benchmarks` runs those that compare us with our peers."""
