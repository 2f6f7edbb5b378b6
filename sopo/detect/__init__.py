"""Checking responses with a detector: from Python, from a file, and over HTTP."""
