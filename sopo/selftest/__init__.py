"""Checks of this machine that need no network, weights, data or teacher."""
