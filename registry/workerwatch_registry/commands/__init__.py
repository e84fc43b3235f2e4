"""The commands that the registry attaches to `workerwatch`."""
