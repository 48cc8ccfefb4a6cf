"""The handlers of requests, and what they need to check, route and relay one."""
