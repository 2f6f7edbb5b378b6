"""Writes a tagger as a folder that runs in ONNX Runtime, with neither torch nor transformers."""

import shutil
from pathlib import Path

from sopo.config import DEFAULT_DETECTOR
from sopo.core.errors import InputError
from sopo.core.files import commit, parse_object, partial_path, remove_folder
from sopo.engines.exported.from_adapter import assemble
from sopo.models.card import SOURCES_FILE, ModelCard, find_optional_file, folder_of, read_card
from sopo.models.kinds import recognise
from sopo.models.saved import with_saved_options
from sopo.models.spec import ModelSpec

_COPIED = ("README.md", SOURCES_FILE)  # They give the tagger's language, and the rows that cannot test it.


def export_tagger(model: str, out: Path, is_exact: bool = False) -> None:
    """Export the tagger with its prompt and its threshold. `model` may also be a saved detector.

    A reader gets 8-bit weights unless `is_exact` is set. Other taggers always stay in fp32.
    """
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists; choose another --out")
    spec = with_saved_options(ModelSpec(model=model))
    found = recognise(spec)
    if not found.is_tagger:
        raise InputError(f"{model} is not a token tagger's folder or hub id; only taggers can be exported")
    card = read_card(spec.model, from_hub=True)

    out = out.resolve()
    unfinished = partial_path(out)
    remove_folder(unfinished)
    if spec.model == DEFAULT_DETECTOR:
        assemble(folder_of(spec.model), unfinished, int8=not is_exact)
    else:
        _trace_into(spec.model, unfinished, is_exact)
    ModelCard(
        prompt=found.settings["prompt"],
        threshold=found.settings["threshold"],
        thinking=False,
        max_tokens=0,
        answer="tags",
        reader=bool(card and card.reader),
    ).write(unfinished)
    for name in _COPIED:
        if path := find_optional_file(spec.model, name):
            shutil.copyfile(path, unfinished / name)
    commit(out)


def _trace_into(model: str, folder: Path, is_exact: bool) -> None:
    # These imports are late, because the default detector is exported without torch.
    from sopo.engines.exported.tracing import trace
    from sopo.models.weights import find_weights

    weights = find_weights(model)
    vocabulary = weights.vocabulary()
    outline, tensors = trace(weights.load("fp32"), vocabulary)
    words = parse_object(vocabulary.tokenizer.to_str(), f"the tokenizer of {model}")["model"]
    int8 = weights.is_reader and not is_exact
    outline.fill(lambda name: tensors[name].numpy(), words, folder, int8)
