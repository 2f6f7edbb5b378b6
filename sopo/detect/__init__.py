"""Checks responses from Python, from files and over HTTP.

Three classes build on each other. A `Predictor` (sopo.models) asks a model once. A `Checker` makes one
verdict of as many such answers as a response needs. `Detector` is the public interface to a Checker, as
`Batch` is for files.
"""
