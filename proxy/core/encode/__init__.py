"""From chunks to the bytes that a client gets."""
