"""Runs a model on labelled rows, and scores anyone's predictions."""
