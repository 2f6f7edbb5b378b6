"""Frozen models, each described by a ModelSpec, and the Predictors that are made of them.

`kinds.recognise` tells what a spec names, and gives a Predictor for it. `loop.answer_rows` asks one about
many rows.
"""
