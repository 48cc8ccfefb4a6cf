"""One request from start to end: its state machine, what to ask next, and what is learnt."""
