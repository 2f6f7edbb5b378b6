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

    def fill(
        self, weight_of: Callable[[str], NDArray[Any]], vocabulary: JsonObject, folder: Path, int8: bool
    ) -> None:
        """Writes the whole tagger into `folder`. Whatever depends only on the weights is computed now."""
        try:
            tokenizer = self.tokenizer | {"model": vocabulary}
            write_text(folder / TOKENIZER, json.dumps(tokenizer, ensure_ascii=False))
            (folder / _GRAPH).write_bytes(self.graph)
            with (folder / RAW_WEIGHTS).open("wb") as file:
                for name, kind in self.weights.items():
                    file.write(weight_of(name).astype(kind, order="C", copy=False).data)
            if int8:
                _in_eight_bits(folder / _GRAPH, folder / GRAPH)
            else:
                _optimise(folder / _GRAPH, folder / GRAPH)
        except (OSError, Fail) as error:  # as on a full disk
            remove_folder(folder)
            raise OSError(f"cannot write {folder / GRAPH}: {error}") from None
        for name in (_GRAPH, RAW_WEIGHTS):
            (folder / name).unlink()


def _in_eight_bits(source: Path, target: Path) -> None:
    from sopo.engines.exported.eight_bits import use_eight_bits  # Only this needs the package onnx.

    exact = source.with_name("exact.onnx")
    _optimise(source, exact)  # What depends only on the weights is computed before they are rounded.
    use_eight_bits(exact)
    _optimise(exact, target)
    for path in exact.parent.glob(f"{exact.name}*"):
        path.unlink()


def _optimise(source: Path, target: Path) -> None:
    options = session_options(packs_weights=False)
    # This level adds no operator that is particular to a device.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    data = f"{target.name}.data"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data)
    onnxruntime.InferenceSession(source, options, [CPU])  # Making a session writes the files.
