"""Finds a tagger's weights, and opens it as a plain tagger or as a reader."""

from sopo.core.errors import InputError
from sopo.core.files import parse_object, read_text
from sopo.core.prompts import Prompt
from sopo.engines.deberta import can_read
from sopo.engines.encoder import Encoder, Weights, has_token_head
from sopo.engines.learning import lora
from sopo.models.card import find_file, read_card
from sopo.models.predictor import Predictor
from sopo.models.predictors.reader import Reader
from sopo.models.predictors.reader_input import ReaderInput
from sopo.models.predictors.tag_input import TagInput
from sopo.models.predictors.tagger import Tagger
from sopo.models.spec import ModelSpec

TaggerInput = TagInput | ReaderInput


def find_weights(model: str) -> Weights:
    """Return where a tagger's weights are: in a whole model, or in an adapter and its base."""
    path = find_file(model, lora.SETTINGS, from_hub=True)
    card = read_card(model, from_hub=True)
    if path is None:
        return Weights(model, is_reader=card.reader if card else _starts_a_reader(model))
    if find_file(model, "config.json", from_hub=True):
        raise InputError(f"{model} holds both a whole model and an adapter; give each a folder of its own")
    if not find_file(model, lora.WEIGHTS, from_hub=True):
        raise InputError(f"{model} has no {lora.WEIGHTS}")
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


def input_of(prompt: Prompt, weights: Weights) -> TaggerInput:
    return ReaderInput(prompt, weights) if weights.is_reader else TagInput(prompt, weights)


def tagger_of(model_input: TaggerInput, encoder: Encoder, threshold: float) -> Predictor:
    if isinstance(model_input, ReaderInput):
        return Reader(model_input, encoder, threshold)
    return Tagger(model_input, encoder, threshold)


def open_tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> Predictor:
    weights = find_weights(spec.model)
    return tagger_of(input_of(prompt, weights), Encoder(weights.load(spec.precision)), threshold)
