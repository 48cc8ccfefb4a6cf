"""The repairs themselves: bytes or chunks in, chunks out. Nothing in this package does I/O or reads a clock."""
