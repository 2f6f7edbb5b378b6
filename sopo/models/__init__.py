"""Frozen models, each described by a ModelSpec, and the predictors made of them."""
