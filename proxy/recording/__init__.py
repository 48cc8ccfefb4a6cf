"""Saved exchanges, and their way through the core offline. Nothing here imports from `serving`."""
