"""ssefix. Its interface is the command line, the config and the HTTP routes; every module here is internal."""
