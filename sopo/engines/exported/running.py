"""Runs an exported tagger in ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from sopo.core.errors import InputError, SopoError
from sopo.engines.encoding import Vocabulary
from sopo.engines.exported import GRAPH, TOKENIZER
from sopo.rl.packing import TrainingRow

Array = NDArray[np.float32]

CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"

onnxruntime.disable_telemetry_events()  # in case the user's program imported it first


def can_use_gpu() -> bool:
    """Whether this is a build of ONNX Runtime for CUDA, such as the package `onnxruntime-gpu`."""
    return _CUDA in onnxruntime.get_available_providers()


def is_int8(folder: Path) -> bool:
    """Whether an exported tagger computes in 8-bit integers, which only a CPU can run."""
    return b"MatMulIntegerToFloat" in (folder / GRAPH).read_bytes()


def session_options(packs_weights: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = _threads()
    if not packs_weights:  # They then stay in their mapped file, so they load at once.
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def _threads() -> int:
    """Returns the user's limit on threads, which ONNX Runtime would ignore, or 0 for one on each core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return int(limit)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed


def _open_session(graph: Path, on_gpu: bool, int8: bool) -> Any:
    options = session_options(packs_weights=int8)  # Packing gains nothing in fp32.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # done at export
    options.enable_mem_pattern = False  # Hardly two rows have the same length.
    if on_gpu:
        onnxruntime.preload_dlls()  # It then finds the CUDA libraries that pip has installed.
    providers = [(_CUDA, {"use_tf32": 0}), CPU] if on_gpu else [CPU]
    return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)


class ExportedEncoder:
    """The Runner of an exported tagger. `tracing` describes the inputs and outputs of its graph."""

    takes_batches = False

    def __init__(self, folder: Path, on_gpu: bool) -> None:
        self._folder = folder
        try:
            self._session = _open_session(folder / GRAPH, on_gpu, is_int8(folder))
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # Neither library has a narrower class for all its errors.
            raise InputError(
                f"cannot load the exported tagger in {folder}: {error}\n"
                "If it is damaged, export it again; one in SOPO's cache is made again once you delete it"
            ) from None
        self.is_on_gpu = _CUDA in self._session.get_providers()
        if on_gpu and not self.is_on_gpu:
            raise SopoError(
                "ONNX Runtime cannot use this machine's GPU. Install the CUDA and cuDNN libraries that it "
                "needs. To use the CPU, set CUDA_VISIBLE_DEVICES=-1"
            )
        window = self._session.get_modelmeta().custom_metadata_map["window"]
        self.vocabulary = Vocabulary(tokenizer, int(window))
        _ids, _wanted, *memories = self._session.get_inputs()
        self.is_reader = bool(memories)
        self._blank = {each.name: np.zeros((0, each.shape[1]), np.float32) for each in memories}
        self._last = threading.local()  # Each thread keeps its last context, whose memory is up to 94 MB.

    def probabilities(self, rows: Sequence[Sequence[int]]) -> list[list[float]]:
        return [self._read(ids, range(len(ids)), {})[:, 1].tolist() for ids in rows]

    def distributions(self, rows: Sequence[TrainingRow]) -> list[list[list[float]]]:
        return [self._read_response(row) for row in rows]

    def _read_response(self, row: TrainingRow) -> list[list[float]]:
        start = row.opening or 0
        wanted = [at - 1 - start for at in row.trained]
        probabilities = self._read(row.ids[start:-1], wanted, self._memory_of(row.ids[:start]))
        return [labels.tolist() for labels in probabilities]

    def _memory_of(self, context: list[int]) -> dict[str, Array]:
        """Returns each layer's keys and values for a context. It is read unless it was this thread's last."""
        last = self._last
        if getattr(last, "context", None) != context:
            last.context = last.memories = None  # This frees their room for the new ones.
            inputs = _inputs(context, wanted=[0]) | self._blank  # The graph must score at least one token.
            last.memories = self._session.run(None, inputs)[1:]
            last.context = context
        return dict(zip(self._blank, last.memories, strict=True))

    def _read(self, ids: Sequence[int], wanted: Sequence[int], memories: dict[str, Array]) -> Array:
        probabilities: Array = self._session.run(["probabilities"], _inputs(ids, wanted) | memories)[0]
        if not np.isfinite(probabilities).all():
            raise SopoError(f"the logits of {self._folder} are not finite")
        return probabilities


def _inputs(ids: Sequence[int], wanted: Sequence[int]) -> dict[str, Any]:
    return {"ids": np.array(ids, np.int64), "wanted": np.array(wanted, np.int64)}
