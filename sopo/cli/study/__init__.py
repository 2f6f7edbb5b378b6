"""The commands that study runs."""
