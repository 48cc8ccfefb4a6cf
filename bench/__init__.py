"""`make bench`. docs/performance.md has the method and the current results. It needs Linux, for /proc."""
