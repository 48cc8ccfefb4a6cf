"""Every command but `serve`, and what they share for the terminal."""
