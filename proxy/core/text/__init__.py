"""Tools for text that know nothing of chat: JSON, scanning, splitting and masking."""
