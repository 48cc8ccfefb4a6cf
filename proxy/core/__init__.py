"""Every decision about a request. Nothing in this package does I/O or reads a clock."""
