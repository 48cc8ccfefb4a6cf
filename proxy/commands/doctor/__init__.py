"""`ssefix doctor`: probes a server, names its faults, and finds the config that repairs them."""
