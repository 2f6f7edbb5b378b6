"""Turns the bytes of a file into rows."""
