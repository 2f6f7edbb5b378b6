import shutil

import pytest

from sopo.models import identity, language_model
from sopo.models.card import ModelCard
from sopo.models.identity import identities
from tests.support.examples import row, save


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


@pytest.mark.parametrize(
    ("by_an_earlier_release", "changed"),
    [(True, "model.safetensors"), (False, "config.json"), (False, "chat_template.jinja")],
)
def test_a_copy_is_the_same_model_until_it_changes(job, model, monkeypatch, by_an_earlier_release, changed):
    with monkeypatch.context() as patch:
        for module in ("sopo.detect.checker", "sopo.eval.evaluate") * by_an_earlier_release:
            patch.setattr(f"{module}.identities", lambda name: identity.identities(name)[1:])
        assert job(model)[0] == 0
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
