"""A simulated fleet that talks to a registry as real workers, bridges and pilot managers do."""
