"""From an upstream's bytes to chunks and errors."""
