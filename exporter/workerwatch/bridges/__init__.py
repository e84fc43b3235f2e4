"""Sources that report the workers of other systems."""
