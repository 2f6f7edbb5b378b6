"""Writes the default detector's outline, which is its ONNX graph without the weights.

Run this after a change to its base model or to the code that computes it. A new adapter needs no new outline.
"""

from sopo.config import DEFAULT_DETECTOR
from sopo.engines.exported.tracing import trace
from sopo.models.card import folder_of
from sopo.models.weights import find_weights

if __name__ == "__main__":
    weights = find_weights(DEFAULT_DETECTOR)
    outline, _ = trace(weights.load("fp32"), weights.vocabulary())
    outline.write(folder_of(DEFAULT_DETECTOR))
