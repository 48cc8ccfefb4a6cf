"""`make bench`. It needs Linux, for /proc.

docs/performance.md has the method and the current results.
"""
