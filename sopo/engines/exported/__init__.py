"""Taggers in ONNX, which run with neither torch nor transformers. Only `tracing` needs those."""

import os

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

GRAPH, TOKENIZER = "tagger.onnx", "tokenizer.json"  # The weights lie beside the graph, in `GRAPH`.data.
