"""What the proxy tells its operator: the log, the metrics and the recordings."""
