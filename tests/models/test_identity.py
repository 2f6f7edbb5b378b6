import json
import shutil

import pytest

from sopo.models.card import ModelCard
from sopo.models.identity import identities
from sopo.models.origin import Origin
from sopo.models.predictors import language_model
from sopo.models.spec import ModelSpec
from tests.support.examples import load, row, save


@pytest.fixture(params=["detect", "eval"])
def job(request, sopo, tmp_path):
    data = save(tmp_path / "rows.jsonl", [row(1)])
    words = ["detect", data] if request.param == "detect" else ["eval", "--data", data]
    return lambda model: sopo(*words, "--model", model, "--out", tmp_path / "out")


@pytest.fixture
def model(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    ModelCard(prompt="{{ context }}", thinking=False, max_tokens=4, answer="verdicts").write(folder)
    return folder


def as_release_85b9f50_left_it(out, model):
    """Without the record, and with the folder known by its name and its weights' time."""
    name, times = identities(str(model))[-1]
    if out.is_dir():
        record = json.loads((out / "eval.json").read_text()) | {"model": name, "weights": times}
        earlier = {key: value for key, value in record.items() if not key.startswith("made_")}
        (out / "eval.json").write_text(json.dumps(earlier))
    else:
        (line,) = load(out)
        by_time, text = line.pop("made_by")["known_as"][-1], line["fingerprint"].partition("-")[2]
        del line["made_from"]
        save(out, [line | {"fingerprint": f"{by_time}-{text}"}])


@pytest.mark.parametrize(
    ("by_an_earlier_release", "changed"),
    [(True, "model.safetensors"), (False, "config.json"), (False, "chat_template.jinja")],
)
def test_a_copy_is_the_same_model_until_it_changes(
    job, model, monkeypatch, tmp_path, by_an_earlier_release, changed
):
    assert job(model)[0] == 0
    if by_an_earlier_release:
        as_release_85b9f50_left_it(tmp_path / "out", model)
    monkeypatch.setattr(language_model, "open_sampler", lambda _: pytest.fail("the work was done again"))
    assert job(model)[0] == 0
    copy = shutil.copytree(model, model.with_name("copy"), copy_function=shutil.copyfile)
    assert job(copy)[0] == 0
    with (copy / changed).open("ab") as file:
        file.write(b" ")
    code, _, errors = job(copy)
    assert (code, "choose a new --out" in errors) == (2, True)


def test_weights_in_torch_format_count_too(tmp_path):
    found = []
    for content in (b"old", b"new"):
        (tmp_path / content.decode()).mkdir()
        (tmp_path / content.decode() / "pytorch_model.bin").write_bytes(content)
        found.append(identities(str(tmp_path / content.decode())))
    assert found[0][0] != found[1][0] and found[0][0].name == ""
    assert found[0][1] == (str(tmp_path / "old"), [])  # as earlier releases knew it


def test_a_change_to_any_file_of_a_model_or_of_its_base_changes_its_record(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    names = [
        "model-1.safetensors",
        "model-2.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin",
    ]
    names += ["config.json", "generation_config.json", "tokenizer.json", "spm.model", "chat_template.jinja"]
    files = [*(base / name for name in names), adapter / "adapter_model.safetensors"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(file.name)
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))

    def model():
        return Origin.of(ModelSpec(model=str(adapter)), {}).model

    seen = [model()]
    for file in files:
        file.write_text("changed")
        seen.append(model())
    ModelCard(prompt="", thinking=False, max_tokens=0, layers=2).write(adapter)
    seen.append(model())
    assert len(set(seen)) == len(seen)
    (adapter / "README.md").write_text("Notes.")
    assert model() == seen[-1]


def test_a_hub_model_is_known_by_its_revision(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, origins = tmp_path / "models--someone--model", []
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
        (repository / "refs" / "main").write_text(commit)
        assert identities("someone/model", from_hub=True)[0].weights == [commit]
        origins.append(Origin.of(ModelSpec(model="someone/model"), {}))
    assert origins[0].changes(origins[1]) == ["the model changed"]
    served = Origin.of(ModelSpec(model="someone/model", base_url="http://127.0.0.1:1/v1"), {})
    assert served.model == "someone/model"
