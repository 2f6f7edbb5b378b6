"""The commands that check responses."""
