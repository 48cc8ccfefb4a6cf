"""The small commands: `check`, `rules` and `demo`."""
