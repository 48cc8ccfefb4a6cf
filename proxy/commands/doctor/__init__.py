"""`ssefix doctor`: probes a server, names its faults, and works out the config that repairs them."""
