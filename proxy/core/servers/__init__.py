"""How a server is recognised, and how it is asked."""
