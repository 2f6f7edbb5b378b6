"""How far a run's rewards can be trusted. Formulas: docs/evaluation.md."""
