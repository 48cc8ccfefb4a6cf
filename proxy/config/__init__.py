"""Reads and checks the config. What leaves this package is valid; what is not raises a `ConfigError`."""
