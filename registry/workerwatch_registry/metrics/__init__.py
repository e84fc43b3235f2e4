"""/metrics: one catalogue, rendered once per change and joined at scrape time."""
