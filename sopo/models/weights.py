"""Finds the weights of a tagger that torch is to load."""

from sopo.core.errors import InputError
from sopo.core.files import parse_object, read_text
from sopo.core.hub import ADAPTER_SETTINGS, ADAPTER_WEIGHTS
from sopo.engines.deberta import can_read
from sopo.engines.encoder import Weights, has_token_head
from sopo.models.card import find_file, is_exported, read_card


def find_weights(model: str) -> Weights:
    """Return where a tagger's weights are: in a whole model, or in an adapter and its base."""
    if is_exported(model):
        raise InputError(f"{model} is an exported tagger, which can only detect; name the model it came from")
    path = find_file(model, ADAPTER_SETTINGS, from_hub=True)
    card = read_card(model, from_hub=True)
    if path is None:
        return Weights(model, is_reader=card.reader if card else _starts_a_reader(model))
    if find_file(model, "config.json", from_hub=True):
        raise InputError(f"{model} holds both a whole model and an adapter; give each a folder of its own")
    if not find_file(model, ADAPTER_WEIGHTS, from_hub=True):
        raise InputError(f"{model} has no {ADAPTER_WEIGHTS}")
    adapter = parse_object(read_text(path), str(path))
    return Weights(
        base=str(adapter.get("base_model_name_or_path")),
        layers=card.layers if card else 0,
        revision=adapter.get("revision"),
        adapter=path.parent,
        is_reader=card.reader if card else False,
    )


def _starts_a_reader(model: str) -> bool:
    """Tell whether a model is an entailment model that can be trained as a reader."""
    config = Weights(model).config()
    labels = [str(label).lower() for label in config.id2label.values()]
    return "entailment" in labels and not has_token_head(config) and can_read(config)
