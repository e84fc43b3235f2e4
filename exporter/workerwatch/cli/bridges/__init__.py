"""One module for each `workerwatch bridge` subcommand, exposing it as `command`."""
