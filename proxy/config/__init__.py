"""Reads and checks the config. What leaves this package is valid, or raises a `ConfigError`."""
