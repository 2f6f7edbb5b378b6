"""What a trained model's folder says of its origin, and where it loads."""

import json
import shutil

import pytest
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification, AutoTokenizer

from sopo.training.run.source_files import restore_config
from tests.support.examples import load, row, save
from tests.support.models import write_model, write_tagger
from tests.support.runs import flags

pytestmark = pytest.mark.slow

FORMS = {
    "verdicts": (write_model, "demo-verdicts", {"rope_theta": 1e6}),
    "tags": (write_tagger, "tagger-laptop", {"global_rope_theta": 1e6, "local_rope_theta": 1e3}),
}


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module", params=FORMS)
def folder(request, tmp_path_factory):
    """With `source/`, as transformers 4 writes it, and a run from it on `rows.jsonl`, which has no split."""
    from sopo.cli import main

    write, config, rotation = FORMS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    write(source := folder / "source")
    shape = {name: value for name, value in read(source / "config.json").items() if name != "rope_parameters"}
    (source / "config.json").write_text(json.dumps(shape | rotation | {"torch_dtype": "bfloat16"}))
    tokenizer = read(source / "tokenizer_config.json") | {"tokenizer_class": "PreTrainedTokenizerFast"}
    (source / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    data = save(folder / "rows.jsonl", [row(n, context=f"context {n}") for n in range(20)])
    given = {
        "student.model": source,
        "data.source": data,
        "sft.epochs": 0,
        "sft.steps": 1,
        "eval.base": False,
    }
    assert main(["sft", config, *flags(given), "--out", str(folder / "run")]) == 0
    return folder


def test_it_keeps_the_settings_and_tokenizer_files_that_its_source_loads_by(folder):
    source, model = folder / "source", folder / "run/model"
    rotation = {name: value for name, value in read(source / "config.json").items() if "rope_theta" in name}
    assert rotation and rotation.items() <= read(model / "config.json").items()
    assert read(model / "config.json")["torch_dtype"] == "float32"
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (model / name).read_bytes() == (source / name).read_bytes()


def test_a_copy_names_no_local_folder_and_loads_in_stock_transformers(folder, tmp_path):
    """The copy has what the documented `hf upload` sends."""
    copy = shutil.copytree(folder / "run/model", tmp_path / "copy", ignore=shutil.ignore_patterns("adapter"))
    assert [path.name for path in copy.iterdir() if bytes(folder) in path.read_bytes()] == []
    is_tagger = read(copy / "sopo.json")["answer"] == "tags"
    kind = AutoModelForTokenClassification if is_tagger else AutoModelForCausalLM
    model, report = kind.from_pretrained(copy, output_loading_info=True)
    assert not any(report.values())
    inputs = AutoTokenizer.from_pretrained(copy)("It is green.", return_tensors="pt")
    assert model(inputs.input_ids).logits.isfinite().all()


def test_a_text_model_takes_the_text_settings_of_a_source_with_several_parts(tmp_path):
    text = {"model_type": "text", "num_hidden_layers": 8, "rope_theta": 1e6}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "both", "text_config": text}))
    (saved := tmp_path / "saved").mkdir()
    (saved / "config.json").write_text(json.dumps({"model_type": "text", "num_hidden_layers": 2}))
    restore_config(str(tmp_path), saved)
    assert read(saved / "config.json") == text | {"num_hidden_layers": 2}


def test_only_sources_that_it_never_saw_can_test_it(sopo, folder, tmp_path):
    def evaluate(data, out, *more):
        return sopo("eval", "--model", folder / "run/model", "--data", data, "--out", tmp_path / out, *more)

    held_out = {line["id"] for line in load(folder / "run/eval/sft/predictions.jsonl")}
    assert evaluate(folder / "rows.jsonl", "own")[0] == 0
    scored = {line["id"] for line in load(tmp_path / "own/predictions.jsonl")}
    trained = [each for each in load(folder / "rows.jsonl") if str(each["id"]) not in scored]
    sizes = read(folder / "run/run.json")["rows"]
    assert held_out <= scored and len(trained) == sizes["coldstart"] + sizes["validation"]
    code, _, errors = evaluate(save(tmp_path / "trained.jsonl", trained), "trained")
    assert (code, "trained on the sources of all" in errors) == (2, True)
    assert evaluate(tmp_path / "trained.jsonl", "asked", "--split=train", "--limit=1")[0] == 0
