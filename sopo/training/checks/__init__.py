"""What can be known before any weights load."""
