"""The rules of a worker's life, as pure functions of a record, an update and the time."""
