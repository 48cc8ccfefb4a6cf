"""Rules about a stream's shape: its envelope, roles, finishes, usage and the size of deltas."""
