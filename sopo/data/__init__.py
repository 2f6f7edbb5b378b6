"""Readers that yield Examples."""
