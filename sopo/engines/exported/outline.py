"""An exported tagger without its weights and its vocabulary, and how it is filled with them.

The default detector ships as an outline and an adapter, so it can be put together where there is no torch.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from sopo.core.files import JsonObject, read_record, remove_folder, write_record, write_text
from sopo.engines.exported import GRAPH, TOKENIZER
from sopo.engines.exported.running import CPU, session_options

FILES = _GRAPH, _PARTS = "outline.onnx", "outline.json"


@dataclass(frozen=True)
class Outline:
    graph: bytes
    weights: dict[str, str]  # The name and the numpy type of each weight that the graph needs.
    tokenizer: JsonObject  # A tokenizer.json without its `model`, which is the vocabulary.

    @classmethod
    def read(cls, folder: Path) -> Self:
        parts = read_record(folder / _PARTS)
        return cls((folder / _GRAPH).read_bytes(), parts["weights"], parts["tokenizer"])

    def write(self, folder: Path) -> None:
        (folder / _GRAPH).write_bytes(self.graph)
        write_record(folder / _PARTS, {"weights": self.weights, "tokenizer": self.tokenizer})

    def fill(self, weight_of: Callable[[str], NDArray[Any]], vocabulary: JsonObject, folder: Path) -> None:
        """Writes the whole tagger into `folder`. Whatever depends only on the weights is computed now."""
        write_text(folder / TOKENIZER, json.dumps(self.tokenizer | {"model": vocabulary}, ensure_ascii=False))
        arrays = [weight_of(name).astype(kind, copy=False) for name, kind in self.weights.items()]
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
        options = session_options()
        options.add_external_initializers(list(self.weights), values)
        # This level keeps to standard ONNX, so the result runs on any device.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / GRAPH)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{GRAPH}.data"
        )
        try:
            onnxruntime.InferenceSession(self.graph, options, [CPU])  # Making a session writes the files.
        except Fail as error:  # as on a full disk
            remove_folder(folder)
            raise OSError(f"cannot write {folder / GRAPH}: {error}") from None
