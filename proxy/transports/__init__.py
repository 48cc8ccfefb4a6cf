"""httpx transports that repair in the caller's process.

`blocking.py` and `asynchronous.py` are two drivers of one design. Each is a short loop over a
session, and `adapter.py` has all that they share.
"""
