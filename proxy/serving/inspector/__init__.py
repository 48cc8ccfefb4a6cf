"""The page at `/_ssefix/`. `history.py` keeps the recent requests, and `routes.py` serves them."""
