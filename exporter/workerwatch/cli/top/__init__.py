"""The parts of `workerwatch top`."""
