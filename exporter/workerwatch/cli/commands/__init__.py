"""One module for each command, named for it and exposing it as `command`."""
