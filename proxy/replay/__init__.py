"""Runs a saved reply through the core, offline. The doctor makes its findings the same way."""
