"""Batches of Globus Compute tasks as workers. The public fronts are `bridge globus` and `bridges.harvester`."""
