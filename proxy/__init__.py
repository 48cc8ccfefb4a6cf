"""The inside of ssefix. Every module here is internal; the package `ssefix` is the public API."""
