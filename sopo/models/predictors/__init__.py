"""Detectors that write no text: taggers, entailment models, rules and functions."""
