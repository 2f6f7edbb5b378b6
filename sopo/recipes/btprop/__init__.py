"""Belief trees; see docs/recipes.md."""
