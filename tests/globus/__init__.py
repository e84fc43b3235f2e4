"""Globus Compute batches and the Harvester plugin."""
