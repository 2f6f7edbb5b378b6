"""Traces a tagger's torch model into an ONNX graph.

Every graph takes `ids`, one row of tokens, and `wanted`, the places of some of them. It gives `probabilities`
for those, as [token, label]. A reader's graph also takes each layer's *memory*: the keys and values of the
tokens that come before, which are none for a context. It gives the memory of the tokens that it has read.
"""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from sopo.engines.deberta_lookup import read_after
from sopo.engines.encoding import Vocabulary
from sopo.engines.exported.outline import RAW_WEIGHTS, Outline
from sopo.engines.loading import quietly
from sopo.engines.tagging import is_reader

_OPSET = 20  # the first with GELU as one operator
_BY_HEAD = "sopo_by_head"


def _attend_by_head(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **settings: Any
) -> tuple[Tensor, None]:
    """Computes a plain tagger's attention one head at a time. All at once, a long row takes gigabytes."""
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    repeats = query.shape[1] // key.shape[1]  # the heads that share their keys
    bias = None if mask is None else mask[0, 0]
    seen = []
    for head in range(query.shape[1]):
        scores = (query[0, head] * scale) @ key[0, head // repeats].T
        if bias is not None:
            scores = scores + bias
        seen.append(scores.softmax(-1) @ value[0, head // repeats])
    return torch.stack(seen, dim=1)[None], None


AttentionInterface.register(_BY_HEAD, _attend_by_head)
AttentionMaskInterface.register(_BY_HEAD, eager_mask)


class _Traced(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, wanted: Tensor, memories: list[Tensor]) -> list[Tensor]:
        if is_reader(self.model):
            logits, memories = read_after(self.model, ids, wanted, memories)
        else:
            logits = self.model(input_ids=ids[None]).logits[0].index_select(0, wanted)
        return [logits.softmax(-1), *memories]


def trace(model: Any, vocabulary: Vocabulary) -> tuple[Outline, dict[str, Tensor]]:
    """Returns the outline of an fp32 model on the CPU, and the weights that fill it. It changes the model."""
    _halve_embeddings(model)
    with quietly():  # An older architecture keeps its own attention, and says so.
        model.set_attn_implementation(_BY_HEAD)
    graph = _graph_of(model.eval())
    onnx.helper.set_model_props(graph, {"window": str(vocabulary.window)})
    weights = _take_weights(graph, model)
    tokenizer = json.loads(vocabulary.tokenizer.to_str())
    del tokenizer["model"]
    kinds = {name: str(weight.numpy().dtype) for name, weight in weights.items()}
    return Outline(graph.SerializeToString(), kinds, tokenizer), weights


def _halve_embeddings(model: Any) -> None:
    """Stores the words' vectors in fp16 if that loses nothing. They are half of DeBERTa's weights."""
    table = model.get_input_embeddings()
    if torch.equal(table.weight.half().float(), table.weight):
        table.half()
        table.register_forward_hook(lambda _table, _ids, vectors: vectors.float())


def _graph_of(model: Any) -> Any:
    layers = range(model.config.num_hidden_layers if is_reader(model) else 0)
    memories = [torch.zeros(5, 2 * model.config.hidden_size) for _ in layers]
    any_length = {0: torch.export.Dim.DYNAMIC}
    with _quiet_exporter():
        program: Any = torch.onnx.export(
            _Traced(model).eval(),
            (torch.ones(7, dtype=torch.long), torch.arange(3), memories),
            dynamic_shapes=(any_length, any_length, [any_length for _ in layers]),
            input_names=["ids", "wanted", *(f"memory_{layer}" for layer in layers)],
            output_names=["probabilities", *(f"new_memory_{layer}" for layer in layers)],
            opset_version=_OPSET,
            verbose=False,
        )
    ClearMetadataAndDocStringPass()(program.model)  # They hold stack traces, with this machine's paths.
    for weight in list(program.model.graph.initializers.values()):
        weight.name = weight.name.removeprefix("model.")  # as the model itself names it
    return program.model_proto


def _take_weights(graph: Any, model: Any) -> dict[str, Tensor]:
    """Removes the model's weights from the graph, and returns them by their names in the model."""
    known = model.state_dict()
    weights, offset = {}, 0
    for tensor in graph.graph.initializer:
        if tensor.name in known:
            weights[tensor.name] = known[tensor.name]
            size = len(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, RAW_WEIGHTS, offset, size)
            offset += size
            tensor.ClearField("raw_data")
    return weights


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Silences the exporter, which warns of its own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
