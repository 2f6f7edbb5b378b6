"""Whether a generator's gain in factuality is real. Formulas: docs/recipes.md."""
