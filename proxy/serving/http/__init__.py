"""HTTP in both directions: the client's connection, and the calls to upstreams."""
