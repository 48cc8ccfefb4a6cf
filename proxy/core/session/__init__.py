"""One request from start to end. Begin at `session.py`.

The session owns the state and the time. It asks `planner.py` what to call next, runs replies
through `repairer.py`, and hands the result to `outbox.py`. None of those calls back. At the end,
`learning.py` updates the memory, and `advice.py` words what the operator should know.
"""
