"""What passes between the parts of the core: requests, chunks, failures and limits."""
