"""The model at work on a store: committing updates, following the feed, and acting on silence."""
