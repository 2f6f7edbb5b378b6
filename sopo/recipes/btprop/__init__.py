"""Belief trees; see docs/btprop.md."""
