"""Experiments over runs: sweeps, comparisons and reports."""
