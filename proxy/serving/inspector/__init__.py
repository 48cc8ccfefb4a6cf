"""The page at `/_ssefix/`, which shows recent requests. `history.py` keeps them, and `routes.py` serves them."""
