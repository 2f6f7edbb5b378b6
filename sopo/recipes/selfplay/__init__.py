"""Hallucination self-play; see docs/selfplay.md."""
