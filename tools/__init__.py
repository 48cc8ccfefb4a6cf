"""Scripts for working on ssefix."""
