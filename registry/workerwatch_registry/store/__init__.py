"""Versioned records, a change feed, an event log, counters and sample history, in Redis or SQLite."""
