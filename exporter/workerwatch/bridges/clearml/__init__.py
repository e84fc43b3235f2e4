"""Reads an existing ClearML server. `readings` also serves the registry's side of ClearML's protocol."""
