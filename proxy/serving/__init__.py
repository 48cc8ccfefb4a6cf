"""The proxy around the core: sockets, time, access and routing."""
