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

_GRAPH = "outline.onnx"
_PARTS = "outline.json"
FILES = (_GRAPH, _PARTS)
RAW_WEIGHTS = "weights"  # The file in which the graph expects its weights, one after another.


@dataclass(frozen=True)
class Outline:
    graph: bytes
    weights: dict[str, str]  # The name and the numpy type of each weight, in the order of that file.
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
        try:
            tokenizer = self.tokenizer | {"model": vocabulary}
            write_text(folder / TOKENIZER, json.dumps(tokenizer, ensure_ascii=False))
            (folder / _GRAPH).write_bytes(self.graph)
            with (folder / RAW_WEIGHTS).open("wb") as file:
                for name, kind in self.weights.items():
                    file.write(weight_of(name).astype(kind, order="C", copy=False).data)
            _optimise(folder / _GRAPH, folder / GRAPH)
        except (OSError, Fail) as error:  # as on a full disk
            remove_folder(folder)
            raise OSError(f"cannot write {folder / GRAPH}: {error}") from None
        for name in (_GRAPH, RAW_WEIGHTS):
            (folder / name).unlink()


def _optimise(source: Path, target: Path) -> None:
    options = session_options()
    # This level keeps to standard ONNX, so the result runs on any device.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    data = f"{target.name}.data"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data)
    onnxruntime.InferenceSession(source, options, [CPU])  # Making a session writes the files.
