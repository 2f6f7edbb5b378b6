"""Hallucination self-play; see docs/recipes.md."""
