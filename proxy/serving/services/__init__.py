"""What requests share."""
